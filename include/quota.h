/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * cpu.max as one timestamp for each group: the moment by which its use so far is paid for.
 *
 * At 50 ms in every 100, running 4 ms moves that moment 8 ms on. Time is cut into short steps, and
 * the group is throttled while the moment lies in a later step than the present one. So all its
 * tasks stop together and start together, which every CPU works out for itself. The moment can fall
 * behind by one period and the burst, which is what a group may spend at once. No period has to be
 * refilled, and an overrun is paid back by itself.
 */
#pragma once

#include "weight.h"

/* A quota of a million CPUs limits nothing. The kernel's "max" is above it too. */
#define MAX_QUOTA_US (1ULL << 40)
/* About a frame at 60 Hz. A power of two, so that the steps stay even where the clock wraps. */
#define MAX_STEP_NS (1ULL << 24)
/* A group that has overspent by this much CPU time gets no boosts. */
#define OVERDRAFT_NS (100 * MSEC)

struct quota {
	u64 quota_us; /* 0 for no limit */
	u64 period_us;
	u64 burst_us;
	u64 step_ns;
	u64 phase_ns; /* so that groups do not all start at once */
};

static inline void quota_init(struct quota *q, u64 quota_us, u64 period_us, u64 burst_us, u64 seed)
{
	q->period_us = at_least(period_us, 1);
	q->burst_us = burst_us;
	q->step_ns = MAX_STEP_NS;
	/* The kernel's shortest period is a millisecond. */
	for (int i = 0; i < 5; i++)
		q->step_ns >>= q->step_ns > period_us * USEC;
	q->phase_ns = seed * 0x9e3779b1 % MAX_STEP_NS;
	q->quota_us = quota_us < MAX_QUOTA_US ? quota_us : 0;
}

/* When the step began that holds @at. Of the paid moment, that is when the group may run again. */
static inline u64 quota_step_at(const struct quota *q, u64 at)
{
	return at - ((at + q->phase_ns) & (q->step_ns - 1));
}

/* How far running for @ran_ns moves the moment. */
static inline u64 quota_cost_ns(const struct quota *q, u64 ran_ns)
{
	return at_most(ran_ns, NEVER_NS) * q->period_us / at_least(q->quota_us, 1);
}

/* How much CPU time @span_ns pays for, up to a second of it. */
static inline u64 quota_worth_ns(const struct quota *q, u64 span_ns)
{
	return at_most(span_ns, quota_cost_ns(q, 1000 * MSEC)) * q->quota_us / q->period_us;
}

/* Forget what the group left unused for longer than it may save up. */
static inline u64 quota_expire(const struct quota *q, u64 paid_at, u64 now)
{
	u64 burst_us = at_most(q->burst_us, q->quota_us) * q->period_us / at_least(q->quota_us, 1);

	return time_later(paid_at,
			  quota_step_at(q, now) + q->step_ns - (q->period_us + burst_us) * USEC);
}

/*
 * The moment under a @new limit. A first one starts with one period's worth. A change gives
 * nothing, or frequent ones would lift the limit, but a debt is never repaid more slowly for it.
 */
static inline u64 quota_carry_over(const struct quota *old, const struct quota *new, u64 paid_at,
				   u64 now)
{
	if (!old->quota_us)
		return now - new->period_us *USEC;
	return time_earlier(
		paid_at, now + quota_cost_ns(new, quota_worth_ns(old, time_delta(paid_at, now))));
}

/* How long each of @runners tasks may run before the group has used up the present step. */
static inline u64 quota_runway_ns(const struct quota *q, u64 paid_at, u64 runners, u64 now)
{
	u64 left_ns = time_delta(quota_step_at(q, now) + q->step_ns, quota_expire(q, paid_at, now));

	return at_least(quota_worth_ns(q, left_ns) / at_least(runners, 1), QUANTUM_NS);
}

static inline bool quota_is_overdrawn(const struct quota *q, u64 paid_at, u64 now)
{
	return quota_worth_ns(q, time_delta(paid_at, now + q->step_ns)) > OVERDRAFT_NS;
}

/* The CPUs that a group can use, in UNITs, if its tasks could use @width. */
static inline u64 quota_width(const struct quota *q, u64 width)
{
	return q->quota_us ? at_most(width, q->quota_us * UNIT / q->period_us + 1) : width;
}
