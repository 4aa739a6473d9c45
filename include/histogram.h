/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The buckets of the wait histogram: eight to each doubling, so a bucket is at most an eighth wider
 * than where it starts. The first sixteen are 1.024 us wide; the last holds all beyond 32 s.
 */
#pragma once

#include "portable.h"

#define HIST_UNIT_SHIFT 10
#define HIST_STEP_SHIFT 3
#define HIST_STEPS (1 << HIST_STEP_SHIFT)
#define HIST_BUCKETS 184

static inline u32 hist_bucket(u64 ns)
{
	u64 units = ns >> HIST_UNIT_SHIFT;
	u32 doublings = 0;

	if (units < 2 * HIST_STEPS)
		return units;
	/* A binary search for the shift that leaves four bits. BPF cannot count leading zeroes. */
	for (u32 shift = 16; shift; shift /= 2) {
		if (units >> shift >= HIST_STEPS) {
			units >>= shift;
			doublings += shift;
		}
	}
	return at_most(doublings * HIST_STEPS + units, HIST_BUCKETS - 1);
}
