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
 * That is exact if the load counts each member for as much of its weight as it uses. So a sleeper
 * counts for as long as its bursts would have taken at its share, and no member for more than its
 * tasks can run.
 */
#pragma once

#include "constants.h"

#define NICE_0_WEIGHT 1024
/* What the kernel gives to SCHED_IDLE and to cpu.idle. */
#define IDLE_WEIGHT 3
/* One, in fixed point: the share of a unit of weight, and the width of a CPU. */
#define UNIT 1024
#define NICE_0_SHARE ((u64)NICE_0_WEIGHT * UNIT)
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

/*
 * Carry a share one level up, out of a group of @weight whose active members weigh @load in all.
 * Loads are read without a lock and may lag, so no member is allowed more than the whole group.
 */
static inline u64 share_in_parent(u64 share, u32 weight, u64 load)
{
	u64 part = share * weight / at_least(load, 1);

	return at_least(at_most(part, share_of_weight(weight)), MIN_SHARE);
}

/*
 * A meter averages some level over about METER_NS. Add to @sum each span of time, multiplied by
 * the level during it, and take off what this returns as time passes.
 */
static inline u64 meter_decay(u64 sum, u64 elapsed_ns)
{
	u64 kept = sum >> at_most(elapsed_ns / METER_NS, 63);
	u64 part = METER_NS * UNIT * UNIT / (METER_NS + elapsed_ns % METER_NS);

	return sum - kept / UNIT * part / UNIT;
}

/* Older kernels have no signed division. */
static inline s64 meter_level(s64 sum)
{
	return time_delta(sum, 0) / METER_NS - time_delta(0, sum) / METER_NS;
}

/*
 * The load of a group. The @correction is an average, and its @claims are those of this instant. So
 * it may take off only half of them, or each dip would give every member the whole group's share.
 */
static inline u64 corrected_load(u64 claims, s64 correction)
{
	return at_least(time_delta(claims, -correction), claims / 2);
}

/*
 * How much of its @weight a member may claim in its group's @load, if its tasks can use @width
 * CPUs and the whole group has been using @usage, both in UNITs. The rest stays with its siblings.
 *
 * A CPU is worth load / usage. The quarter on top lets claims grow again when all are capped.
 */
static inline u64 claim_of(u32 weight, u64 width, u64 load, u64 usage)
{
	if (!width)
		return 0;
	if (width >= usage)
		return weight;
	return at_most(load * (width + width / 4) / usage + 1, weight);
}
