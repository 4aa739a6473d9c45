/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which task a CPU runs next: the one with the least key among those that are due.
 *
 * The caller offers the waiters in order of their keys, and stops at the first verdict. The current
 * task competes too if it can go on, though it is in no queue.
 */
#pragma once

#include "balance.h"

enum verdict {
	VERDICT_SKIP,
	VERDICT_TAKE,
	VERDICT_KEEP, /* the current task goes on */
};

struct pick {
	u64 level;
	u64 prev_key;
	u64 far_key; /* if the current task yields: the least that is several turns behind it */
	u64 nearest; /* the least vtime of those that were not due */
	bool prev_due;
	bool yielding;
	bool skipped;
};

/*
 * A task that has given way goes behind all others. Threads that wait for each other by yielding
 * then take turns to look, and none of them is ahead of the one that has work to do.
 */
static inline u64 yielded_key(u64 level)
{
	return level + URGENT_VT;
}

/*
 * Is a yield worth a pick, after @ignored that were not? A switch costs as much as some ten yields
 * that do nothing, and what the task waits for may come meanwhile. So one that has only just got
 * the CPU keeps it for a few.
 */
static inline bool is_worth_a_pick(const struct turn *turn, u32 ignored, u64 now)
{
	return ignored >= 3 || time_after(now, turn->started_at + HANDOFF_NS);
}

static inline bool pick_admits(struct pick *pick, const struct account *a)
{
	if (is_due(a, pick->level))
		return true;
	pick->nearest = pick->skipped ? time_earlier(pick->nearest, a->vtime) : a->vtime;
	pick->skipped = true;
	return false;
}

/*
 * @prev is NULL if it cannot go on. Each of its @yields in a row doubles how far it steps back, so
 * a few cost a task with credit nothing, and a loop soon reaches whichever task it is waiting for.
 * Its account is left alone, so it keeps its share.
 */
static __always_inline void pick_begin(struct pick *pick, u64 level, const struct account *prev,
				       u32 yields)
{
	*pick = (struct pick){ .level = level, .yielding = yields > 0 };
	if (!prev)
		return;
	pick->prev_due = pick_admits(pick, prev);
	pick->prev_key = key_of(prev);
	if (!yields)
		return;
	pick->prev_key =
		deadline_of(prev) + to_vt(grant_ns(prev) << at_most(yields - 1, 16), prev->share);
	pick->far_key = deadline_of(prev) + to_vt(EQUAL_FACTOR * SLICE_NS, prev->share);
}

/*
 * A yielder gives way to others that have yielded before it does to a task that is far behind.
 * Those take turns even if they owe up to a quantum, or a pick would pass half of them.
 */
static inline enum verdict pick_offer(struct pick *pick, const struct account *a, u64 key)
{
	bool in_turn = pick->yielding && time_after(key, yielded_key(pick->level) - URGENT_VT / 2);

	if (pick->prev_due && time_before(pick->prev_key, key) && !in_turn)
		return pick->yielding && time_after(key, pick->far_key) ? VERDICT_SKIP
									: VERDICT_KEEP;
	if (pick_admits(pick, a) || (pick->yielding && pick->prev_due) ||
	    (in_turn && debt_ns(a, pick->level) <= QUANTUM_NS))
		return VERDICT_TAKE;
	return VERDICT_SKIP;
}
