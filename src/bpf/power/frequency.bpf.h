/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Telling schedutil how fast each CPU has to run. Left alone, it would run all at full speed. A CPU
 * asks for what its tasks have needed together, or what its current task has needed anywhere. Each
 * speaks for itself, since x86 drivers drop a request that is made from another.
 *
 * A CPU that idles keeps its request, since a new one would use up the governor's rate limit. Only
 * one that shares its clock withdraws it, once it has stayed idle. So does any under --partial,
 * where the request adds to that of the fair class.
 */
#pragma once

#include "../core/task.bpf.h"

/* The governor drops a request that comes too soon after a change, so each is repeated. */
#define REPEAT_NS (2 * MSEC)

/* schedutil divides a request by the CPU's capacity. */
__noinline int request_speed(struct cpu_ctx *c __arg_nonnull, u32 speed, u64 now)
{
	c->power.asked = speed;
	c->power.asked_at = now;
	scx_bpf_cpuperf_set(c->id, at_most(speed, FULL_SPEED) * c->place.capacity / FULL_SPEED);
	return 0;
}

__noinline int close_speed_window(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	struct cpu_power *power = &c->power;

	power->speed = speed_request(power->speed, scx_bpf_cpuperf_cur(c->id), power->busy_ns,
				     time_delta(now, power->window_at));
	count(speed_requests);
	count_by(speed_sum, power->speed);
	power->window_at = now;
	power->busy_ns = 0;
	return 0;
}

/* Call with the current task charged. */
static __always_inline void update_speed(const struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	u32 speed;

	if (!time_before(now, c->power.window_at + SPEED_WINDOW_NS))
		close_speed_window(c, now);
	speed = is_hog(&t->account)
			? FULL_SPEED
			: at_least(c->power.speed, t->power.speed * FULL_SPEED / c->place.capacity);
	if (speed > c->power.asked + c->power.asked / 8 ||
	    !time_before(now, c->power.asked_at + REPEAT_NS))
		request_speed(c, speed, now);
}

static __always_inline void power_charge(struct cpu_ctx *c, u64 ran_ns)
{
	c->power.busy_ns += ran_ns;
}

static __always_inline void power_begin(const struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	if (has_cpufreq)
		update_speed(t, c, now);
}

/* A burst is worth the speed of the CPU that ran it, wherever the next one runs. */
static __always_inline void power_sleep(struct task_struct *p, struct task_ctx *t,
					const struct cpu_ctx *c)
{
	if (!has_cpufreq)
		return;
	t->power.in_iowait = is_in_iowait(p);
	t->power.had_speed = scx_bpf_cpuperf_cur(c->id) * c->place.capacity / FULL_SPEED;
}

/* A task that waits for I/O is not resting: the sooner it asks for more, the sooner it is done. */
static __always_inline void power_wake(struct task_ctx *t, u64 now)
{
	u64 slept_ns = time_delta(now, t->since);

	if (has_cpufreq)
		t->power.speed =
			task_speed(t->power.speed, t->power.had_speed, t->account.burst_ns,
				   t->power.in_iowait && slept_ns < tick_ns ? 0 : slept_ns);
}

/* @c is about to idle. Returns when it has to look again, or 0. */
static __always_inline u64 power_idle(struct cpu_ctx *c, u64 busy_at, u64 now)
{
	if (!has_cpufreq || !(partial || (c->place.traits & CPU_SHARES_CLOCK)) || !c->power.asked)
		return 0;
	if (time_before(now, busy_at + REPEAT_NS - QUANTUM_NS))
		return (busy_at + REPEAT_NS) | 1;
	request_speed(c, 0, now);
	return 0;
}

static void power_init(struct cpu_ctx *c, u64 now)
{
	c->power.window_at = now;
	if (c->place.traits & CPU_KNOWN)
		request_speed(c, 0, now);
}
