/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Telling schedutil how busy each CPU is. Left alone, it would run every CPU at full speed. Each
 * CPU speaks for itself, since x86 drivers drop a request that is made from another.
 */
#pragma once

#include "alarm.bpf.h"

/* schedutil divides a request by the CPU's capacity. */
static void request_speed(struct cpu_ctx *c, u32 speed)
{
	c->frequency.speed = speed;
	scx_bpf_cpuperf_set(c->id, speed * c->place.capacity / FULL_SPEED);
}

/* A CPU that stays busy for a short slice gets full speed, by a timer if no tick falls there. */
__noinline int ramp_speed(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u64 left_ns = time_delta(c->frequency.awake_at + SHORT_SLICE_NS, now);

	c->frequency.ramping = left_ns >= HANDOFF_NS && c->frequency.speed < FULL_SPEED;
	if (c->frequency.ramping)
		set_alarm(c, ALARM_SPEED, left_ns, now);
	/* The governor may have ignored the last request for coming too soon, so it is repeated. */
	request_speed(c, left_ns < HANDOFF_NS ? FULL_SPEED : c->frequency.speed);
	return 0;
}

/* Call with the running task charged. */
static void update_speed(struct cpu_ctx *c, u64 now)
{
	struct cpu_frequency *f = &c->frequency;
	u64 window_ns = time_delta(now, f->window_at);

	if (window_ns < SPEED_WINDOW_NS)
		return;
	f->speed = speed_request(f->speed, scx_bpf_cpuperf_cur(c->id), f->busy_ns, window_ns);
	count(speed_requests);
	count_by(speed_sum, f->speed);
	WRITE_ONCE(f->usage, usage_after(f->usage, f->busy_ns, window_ns));
	f->window_at = now;
	f->busy_ns = 0;
}

/* CPUs that share a clock run at the greatest of their requests, an idle one's included. */
static void rest_speed(struct cpu_ctx *c)
{
	if (c->frequency.ramping)
		clear_alarm(c, ALARM_SPEED);
	if (!c->frequency.resting)
		scx_bpf_cpuperf_set(c->id, 0);
	c->frequency.resting = true;
	c->frequency.ramping = false;
}

static void resume_speed(struct cpu_ctx *c, u64 now)
{
	c->frequency.resting = false;
	c->frequency.awake_at = now;
	if (tick_ns > SHORT_SLICE_NS + MSEC || is_nohz_full(c))
		ramp_speed(c, now);
	else
		request_speed(c, c->frequency.speed);
}
