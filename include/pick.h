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
	VERDICT_KEEP,  /* the current task goes on */
	VERDICT_AGAIN, /* the order has changed meanwhile */
};

struct pick {
	u64 level;
	u64 prev_key;
	u64 far_key; /* if the current task yields: the least that is several turns behind it */
	u64 nearest; /* the least vtime of those that were not due */
	u32 prev_share;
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

/* A task that has run for @ran_ns since its last yield may have worked, and is then in no loop. */
static inline u32 yields_in_a_row(u32 yields, u64 ran_ns)
{
	return ran_ns > QUANTUM_NS / 2 ? 1 : yields + 1;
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
 * That costs it none of its share; see pick_forfeit().
 */
static __always_inline void pick_begin(struct pick *pick, u64 level, const struct account *prev,
				       u32 yields)
{
	*pick = (struct pick){ .level = level, .yielding = yields > 0 };
	if (!prev)
		return;
	pick->prev_due = pick_admits(pick, prev);
	pick->prev_key = key_of(prev);
	pick->prev_share = settling_share(prev);
	/* Turns vary a little, so two hogs that had tied would often take two in a row. */
	if (prev->class == CLASS_FAIR && prev->left_ns >= prev->slice_ns)
		pick->prev_key += to_vt(SLIVER_NS, prev->share);
	if (!yields)
		return;
	pick->prev_key =
		deadline_of(prev) + to_vt(grant_ns(prev) << at_most(yields - 1, 16), prev->share);
	pick->far_key = deadline_of(prev) + to_vt(EQUAL_FACTOR * SLICE_NS, prev->share);
}

/*
 * A yielder gives way to others that have yielded before it does to a task that is far behind.
 * Those take turns even if they owe up to a quantum, or a pick would pass half of them. But it does
 * not pass a task that @yields too. That is likely to be the one that they all wait for, and to be
 * behind only because they have left it the CPU.
 */
static inline enum verdict pick_offer(struct pick *pick, const struct account *a, u64 key,
				      bool yields)
{
	bool in_turn = pick->yielding && time_after(key, yielded_key(pick->level) - URGENT_VT / 2);

	if (pick->prev_due && time_before(pick->prev_key, key) && !in_turn)
		return pick->yielding && !yields && time_after(key, pick->far_key) ? VERDICT_SKIP
										   : VERDICT_KEEP;
	if (pick_admits(pick, a) ||
	    (pick->prev_due && (pick->yielding || debt_ns(a, pick->level) <= SLIVER_NS)) ||
	    (in_turn && debt_ns(a, pick->level) <= QUANTUM_NS))
		return VERDICT_TAKE;
	return VERDICT_SKIP;
}

/*
 * The task with @a has won. A hog that takes over from a heavier task has a shorter slice, down to
 * half. The other would otherwise make up for it by two turns in a row, and whatever waits for the
 * hog would wait for both.
 */
static inline void pick_grant(const struct pick *pick, struct account *a)
{
	u64 slice_ns = a->left_ns * settling_share(a) / at_least(pick->prev_share, 1);

	if (a->class == CLASS_FAIR && is_hog(a) && a->left_ns >= a->slice_ns)
		a->left_ns = at_most(at_least(slice_ns, at_least(a->left_ns / 2, least_turn_ns(a))),
				     a->left_ns);
}

/*
 * A yielder with @a has given way. That is the one pick in which a task that is due loses to one
 * that is not, so their lags could part without end. But nobody owes for time that was given to it,
 * and to wait by yielding earns no more than to sleep.
 */
static inline void pick_forfeit(const struct pick *pick, struct account *a, struct runq *q)
{
	if (pick->prev_due && pick->skipped)
		q->level = time_later(q->level, pick->nearest - to_vt(CREDIT_NS, q->load));
	account_return(a, q, 0);
}
