/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * cpu.max as one timestamp for each group: the moment by which its use so far is paid for.
 *
 * At 50 ms in every 100, running 4 ms moves that moment 8 ms on. The group is throttled while the
 * moment lies ahead. It can fall behind by one period and the burst, which is what a group may
 * spend at once. No period has to be refilled, and an overrun is paid back by itself.
 */
#pragma once

#include "weight.h"

/* A quota of a million CPUs limits nothing. The kernel's "max" is above it too. */
#define MAX_QUOTA_US (1ULL << 40)

struct quota {
	u64 quota_us; /* 0 for no limit */
	u64 period_us;
	u64 burst_us;
};

static inline struct quota quota_of(u64 quota_us, u64 period_us, u64 burst_us)
{
	struct quota none = { 0, 0, 0 };
	struct quota quota = { quota_us, period_us, at_most(burst_us, quota_us) };

	return quota_us < MAX_QUOTA_US ? quota : none;
}

/* How far running for @ran_ns moves the moment. */
static inline u64 quota_cost_ns(struct quota quota, u64 ran_ns)
{
	return at_most(ran_ns, MAX_CHARGE_NS) * quota.period_us / at_least(quota.quota_us, 1);
}

/* The CPUs that a group can use, in UNITs, if its tasks could use @width. */
static inline u64 quota_width(struct quota quota, u64 width)
{
	if (!quota.quota_us)
		return width;
	return at_most(width, quota.quota_us * UNIT / at_least(quota.period_us, 1) + 1);
}

/* Forget what the group left unused for longer than it may save up. */
static inline u64 quota_expire(struct quota quota, u64 paid_at, u64 now)
{
	u64 burst_us = quota.burst_us * quota.period_us / at_least(quota.quota_us, 1);

	return time_later(paid_at, now - (quota.period_us + burst_us) * USEC);
}

/*
 * When a parked task may go: once the group has paid, and the task has sat out the rest of the
 * time in which its own part of the quota buys @ran_ns. That part is @share in @whole. So tasks on
 * different CPUs divide a quota by weight, without a queue in common. What they leave unused for a
 * quarter of a period is anybody's.
 */
static __always_inline u64 quota_release_at(struct quota quota, u64 paid_at, u64 parked_at,
					    u64 ran_ns, u64 share, u64 whole)
{
	u64 cost_ns = at_most(quota_cost_ns(quota, ran_ns), MAX_CHARGE_NS);
	u64 own_ns = cost_ns * at_least(whole, share) / at_least(share, MIN_SHARE);
	u64 own_at = parked_at + time_delta(at_most(own_ns, MAX_CHARGE_NS), ran_ns);

	return time_later(paid_at, time_earlier(own_at, paid_at + quota.period_us * USEC / 4));
}
