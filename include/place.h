/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which idle CPU suits a task, where CPUs differ.
 *
 * The loader puts each CPU into a class. A choice is a class, and either a whole idle core or any
 * idle thread of it. For each size of core that a task may want, there is one order of choices.
 */
#pragma once

#include "frequency.h"

enum core {
	CORE_PREFERRED, /* big, and ranked high by the firmware */
	CORE_BIG,
	CORE_MEDIUM,   /* at least half as fast as a big one */
	CORE_LITTLE,   /* slower than a big core's second thread */
	CORE_TICKLESS, /* set aside by nohz_full, whatever its size */
	NR_CORES,
};

#define WHOLE(core) (2 * (core))
#define THREAD(core) (2 * (core) + 1)
#define NR_CHOICES (2 * NR_CORES)

/* @wanted is CORE_BIG, CORE_MEDIUM or CORE_LITTLE. */
static inline u32 nth_choice(enum core wanted, u32 nth)
{
	static const u8 orders[32] = {
		/* clang-format off */
		WHOLE(CORE_PREFERRED), WHOLE(CORE_BIG), WHOLE(CORE_MEDIUM),
		THREAD(CORE_PREFERRED), THREAD(CORE_BIG), WHOLE(CORE_LITTLE), THREAD(CORE_MEDIUM),
		THREAD(CORE_LITTLE), WHOLE(CORE_TICKLESS), THREAD(CORE_TICKLESS),

		WHOLE(CORE_MEDIUM), WHOLE(CORE_BIG), WHOLE(CORE_PREFERRED),
		THREAD(CORE_BIG), THREAD(CORE_PREFERRED), WHOLE(CORE_LITTLE), THREAD(CORE_MEDIUM),
		THREAD(CORE_LITTLE), WHOLE(CORE_TICKLESS), THREAD(CORE_TICKLESS),

		WHOLE(CORE_LITTLE), THREAD(CORE_LITTLE), WHOLE(CORE_MEDIUM), THREAD(CORE_MEDIUM),
		WHOLE(CORE_BIG), WHOLE(CORE_PREFERRED), THREAD(CORE_BIG), THREAD(CORE_PREFERRED),
		WHOLE(CORE_TICKLESS), THREAD(CORE_TICKLESS),
		/* clang-format on */
	};

	/* With a comparison in place of the mask, 6.18's verifier warns of a bug of its own. */
	return orders[((wanted - CORE_BIG) * NR_CHOICES + nth) % sizeof(orders)];
}

/* The least capacity in each class below the big ones, out of 1024, or 0 if there is none. */
struct sizes {
	u32 little;
	u32 medium;
};

/* uclamp: the least and the most capacity that a task asks for. */
struct clamp {
	u32 min;
	u32 max;
};

/* The smallest class that is enough for a task. A @frugal one needs nothing but its clamp. */
static inline enum core wanted_core(bool frugal, struct clamp clamp, struct sizes sizes)
{
	u32 need = at_most(frugal ? clamp.min : FULL_SPEED, clamp.max);

	if (sizes.little && need <= sizes.little)
		return CORE_LITTLE;
	return sizes.medium && need <= sizes.medium ? CORE_MEDIUM : CORE_BIG;
}

/* Does a clamp rule some class out, or make the big ones a waste? */
static inline bool is_clamped(struct clamp clamp, struct sizes sizes)
{
	u32 least = sizes.little ? sizes.little : sizes.medium;

	return least && (clamp.min > least || clamp.max <= at_least(sizes.little, sizes.medium));
}
