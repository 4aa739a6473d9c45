/* SPDX-License-Identifier: GPL-2.0-only */
/* Timers that have a CPU call dispatch(), for when its tick is too coarse or is off. */
#pragma once

#include "cpu.bpf.h"

enum alarm_kind {
	ALARM_TURN,   /* a waiter's moment has come */
	ALARM_PARKED, /* a throttled task is to be looked at */
	ALARM_SPEED,  /* the CPU has stayed busy since it woke */
	NR_ALARMS,
};

/*
 * Set under the CPU's run queue lock. Cancelling a timer costs more than letting it ring, so the
 * timer rings at @rings_at, and only then finds out whether it is still wanted, and for when.
 */
struct cpu_alarm {
	struct bpf_timer timer;
	u64 wanted_at; /* 0 for not at all */
	u64 rings_at;  /* 0 if it is not running */
};

DEFINE_ARRAY(alarms, struct cpu_alarm, 0);

static struct cpu_alarm *alarm_of(const struct cpu_ctx *c, enum alarm_kind kind)
{
	u32 index = c->id * NR_ALARMS + kind;

	return bpf_map_lookup_elem(&alarms, &index);
}

/* Timers run on another clock than ours, so the time is relative. */
static void start_alarm(struct cpu_alarm *alarm, u64 at, u64 now)
{
	WRITE_ONCE(alarm->rings_at, at);
	if (bpf_timer_start(&alarm->timer, time_delta(at, now), 0)) {
		WRITE_ONCE(alarm->rings_at, 0);
		count(degraded);
	}
}

/* Have @c dispatch in @delay_ns, unless it will sooner. */
__noinline int set_alarm(const struct cpu_ctx *c __arg_nonnull, enum alarm_kind kind, u64 delay_ns,
			 u64 now)
{
	struct cpu_alarm *alarm = alarm_of(c, kind);
	u64 at = (now + delay_ns) | 1, wanted_at, rings_at;

	if (!alarm || !may_interrupt())
		return 0;
	wanted_at = READ_ONCE(alarm->wanted_at);
	/* By our clock it may have rung a little early, so even one that is wanted may be off. */
	if (wanted_at && time_in_range(wanted_at, now, at))
		at = wanted_at;
	/* The exchange orders this against ring_alarm(), so that one of the two sees the other. */
	__sync_lock_test_and_set(&alarm->wanted_at, at);
	rings_at = READ_ONCE(alarm->rings_at);
	if (!rings_at || !time_in_range(rings_at, now, at))
		start_alarm(alarm, at, now);
	return 0;
}

static void clear_alarm(const struct cpu_ctx *c, enum alarm_kind kind)
{
	struct cpu_alarm *alarm = alarm_of(c, kind);

	if (alarm)
		WRITE_ONCE(alarm->wanted_at, 0);
}

static int ring_alarm(void *map, int *index, struct cpu_alarm *alarm)
{
	u64 rang_at = __sync_lock_test_and_set(&alarm->rings_at, 0);
	u64 wanted_at = READ_ONCE(alarm->wanted_at);

	if (!wanted_at)
		return 0;
	/* An idle CPU's cached clock can be stale, but the timer proves that this time has come. */
	if (rang_at && time_after(wanted_at, rang_at))
		start_alarm(alarm, wanted_at, rang_at);
	else
		kick((u32)*index / NR_ALARMS, SCX_KICK_PREEMPT);
	return 0;
}

static s32 alarms_init(void)
{
	u32 i;

	bpf_for(i, 0, nr_cpus * NR_ALARMS) {
		u32 index = i;
		struct cpu_alarm *alarm = bpf_map_lookup_elem(&alarms, &index);

		if (!alarm || bpf_timer_init(&alarm->timer, &alarms, CLOCK_MONOTONIC) ||
		    bpf_timer_set_callback(&alarm->timer, ring_alarm))
			return -ENOMEM;
	}
	return 0;
}
