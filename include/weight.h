/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * From nice levels and cgroup weights to one number for each task: its share.
 *
 * A share is the weight that the task would need at the root of the cgroup tree in order to get
 * the same CPU time, in fixed point. Each group divides its own weight among its members:
 *
 *   root -+- A (weight 3072) -+- a1 (1024)    share 3072 * 1024 / 2048 = 1536
 *         |                   +- a2 (1024)    share 1536
 *         +- b (1024)                         share 1024
 *
 * so A gets three quarters whatever the number of its tasks, and a CPU needs only one queue.
 *
 * A group's load is an estimate, since its members come and go faster than they may say so. It is
 * the sum of the claims of those that have said that they are runnable, and an average of the
 * weight that child groups have used beyond theirs.
 *
 * Invariant: a group pays for what it has really had.
 *
 * Each group has a debt, in time at its own share. That grows as its members use the share, and
 * shrinks as time passes. Their shares are multiplied by a pace, which is MAX_PACE with no debt and
 * falls exponentially. The debt thus settles where the pace undoes the error in the load, and while
 * it is within its bounds, the group has had exactly its share plus the change in its debt.
 */
#pragma once

#include "constants.h"

#define NICE_0_WEIGHT 1024
/* What the kernel gives to SCHED_IDLE and to cpu.idle. */
#define IDLE_WEIGHT 3
/* One, in fixed point: the share of a unit of weight, and the width of a CPU. */
#define UNIT 1024
#define NICE_0_SHARE ((u64)NICE_0_WEIGHT * UNIT)
/* One, for a pace or for a part of a group's share. */
#define WHOLE_PART ((u64)UNIT * UNIT)
/* How far a load may be too high, and still be made up for. */
#define MAX_PACE 3
/*
 * The debt at which the pace is 1. A group saves up only while its members leave the CPUs to
 * others. Nobody wanted the time for which one has idled, so a visit from there ends those savings.
 */
#define PAR_DEBT_NS (METER_NS * 5 / 4)
/* A millionth of a nice-0 task. Below it, virtual times would spread too far to compare. */
#define MIN_SHARE 1

/* The kernel's weights for nice -20 to 19. Each step is about 1.25 times the next. */
static inline u32 nice_weight(s32 nice)
{
	static const u32 weights[40] = {
		88761, 71755, 56483, 46273, 36291, 29154, 23254, 18705, 14949, 11916,
		9548,  7620,  6100,  4904,  3906,  3121,  2501,	 1991,	1586,  1277,
		1024,  820,   655,   526,   423,   335,	  272,	 215,	172,   137,
		110,   87,    70,    56,    45,	   36,	  29,	 23,	18,    15,
	};
	u64 step = (s64)nice + 20;

	return step < 40 ? weights[step] : NICE_0_WEIGHT;
}

/* cpu.weight on the scale of nice: the default of 100 weighs as much as a nice-0 task. */
static inline u32 group_weight(u32 cpu_weight)
{
	return (cpu_weight * NICE_0_WEIGHT + 50) / 100;
}

static inline u64 share_of_weight(u32 weight)
{
	return (u64)weight * UNIT;
}

/* One number for the tasks of @group that have @weight. The factor is odd, and above any weight. */
static inline u64 cohort_of(u64 group, u32 weight)
{
	return group * 100003 + weight;
}

/*
 * Carry a share one level up, out of a group of @weight whose active members weigh @load in all.
 * No member is allowed more than the whole group, whatever its @pace.
 */
static inline u64 share_in_parent(u64 share, u32 weight, u64 load, u64 pace)
{
	u64 part = share * weight * (pace / UNIT) / UNIT / at_least(load, 1);

	return at_least(at_most(part, share_of_weight(weight)), MIN_SHARE);
}

/* What is left of a WHOLE_PART after @ns, if it decays exponentially with METER_NS. */
static inline u64 part_left(u64 ns)
{
	return ns < 16 * METER_NS
		       ? WHOLE_PART * METER_NS / (METER_NS + ns + ns * ns / (2 * METER_NS))
		       : 0;
}

/*
 * A meter averages some level over about METER_NS. Add to @sum each span of time, multiplied by
 * the level during it, and take off what this returns as time passes.
 */
static inline u64 meter_decay(s64 sum, u64 elapsed_ns)
{
	return time_delta(sum, 0) - time_delta(sum, 0) / UNIT * part_left(elapsed_ns) / UNIT;
}

/* What a meter would now have of @ran_ns that were spread over the last @span_ns. */
static inline u64 metered_ns(u64 ran_ns, u64 span_ns)
{
	return at_most(ran_ns, NEVER_NS) * meter_decay(METER_NS, span_ns) / at_least(span_ns, 1);
}

static inline u64 pace_of(s64 debt_ns)
{
	return MAX_PACE * part_left(time_delta(debt_ns, 0));
}

/*
 * How much of @amount_ns goes onto @debt_ns. One burst on a far heavier CPU must not stop a whole
 * group for long, and the pace stays above a 12th.
 */
static inline s64 debt_change(s64 debt_ns, s64 amount_ns)
{
	return at_most(time_delta(debt_ns, -amount_ns),
		       at_most(time_delta(debt_ns, -METER_NS), 7 * METER_NS)) -
	       debt_ns;
}

/*
 * How much of its @weight a member may claim, if its tasks can use @width CPUs and the whole group
 * has been using @usage, both in UNITs. The rest stays with its siblings, whose load is @others.
 *
 * They have had the rest of that usage, which says what a CPU is worth. The eighth on top lets
 * claims grow again when all are capped.
 */
static inline u64 claim_of(u32 weight, u64 width, u64 others, u64 usage)
{
	if (!width)
		return 0;
	if (width >= usage)
		return weight;
	return at_most(others * (width + width / 8) / (usage - width) + 1, weight);
}

/* What a member's time takes of its group's share, in WHOLE_PARTs. */
struct part {
	u64 whole;   /* if it uses all of its own share */
	u64 per_cpu; /* the most for each CPU that it uses */
};

/* A member of @weight claims @claim of the @load, for @width CPUs. */
static inline struct part part_of(u32 weight, u64 claim, u64 width, u64 load, u64 pace)
{
	return (struct part){
		at_most(weight * pace / at_least(load, weight), WHOLE_PART),
		claim < weight ? claim * pace / load * UNIT / width : UNIT * WHOLE_PART,
	};
}

/*
 * A member has run for @ran_ns, which at its CPUs' prices takes @due_ns of its own share. Returns
 * how long that takes of the group's. One that has more weight than it can use drives up the price
 * of its CPUs, and its siblings would pay for that. So it never pays more than it has claimed.
 */
static inline u64 part_used_ns(struct part part, u64 due_ns, u64 ran_ns)
{
	return at_most(at_most(due_ns, NEVER_NS) * part.whole, ran_ns * part.per_cpu) / WHOLE_PART;
}
