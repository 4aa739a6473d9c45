/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which task a CPU runs next: the earliest deadline among those that are due.
 *
 * The caller offers the waiters in order of deadline, and stops at the first verdict. The task
 * that has the CPU competes too if it can go on, though it is in no queue.
 */
#pragma once

#include "account.h"

enum verdict {
	VERDICT_SKIP,
	VERDICT_TAKE,
	VERDICT_KEEP, /* the task that has the CPU goes on */
};

struct pick {
	u64 level;     /* up to which a vtime counts as eligible */
	u64 leeway_ns; /* a debt under this does not count either */
	u64 prev_deadline;
	u64 least_vtime;   /* of the tasks that were not due */
	u64 least_debt_ns; /* likewise */
	bool prev_due;
	bool yielding;
	bool skipped;
};

/* A turn that has begun may be finished, so that an interruption costs a task nothing more. */
static inline bool is_due(const struct account *a, u64 level)
{
	return a->priority || a->left_ns < a->request_ns || is_eligible(a, level);
}

static inline bool pick_admits(const struct pick *pick, const struct account *a)
{
	return is_due(a, pick->level) ||
	       (pick->leeway_ns && debt_ns(a, pick->level) < pick->leeway_ns);
}

static inline void pick_skip(struct pick *pick, const struct account *a)
{
	u64 owed_ns = debt_ns(a, pick->level);

	pick->least_vtime = pick->skipped ? time_earlier(pick->least_vtime, a->vtime) : a->vtime;
	pick->least_debt_ns = pick->skipped ? at_most(pick->least_debt_ns, owed_ns) : owed_ns;
	pick->skipped = true;
}

/*
 * @prev is NULL if it cannot go on. Each of its @yields in a row doubles how far it steps back, so
 * a few cost a task with credit nothing, and a loop soon reaches whichever task it is waiting for.
 * Its account is left alone, so it keeps its share.
 */
static inline void pick_begin(struct pick *pick, u64 level, u64 leeway_ns,
			      const struct account *prev, u32 yields)
{
	*pick = (struct pick){ .level = level, .leeway_ns = leeway_ns };
	if (!prev)
		return;
	pick->prev_deadline = deadline_of(prev, level);
	pick->prev_due = pick_admits(pick, prev);
	pick->yielding = yields > 0;
	if (yields)
		pick->prev_deadline +=
			to_vt(SHORT_SLICE_NS << at_most(yields - 1, 16), prev->share);
	if (!pick->prev_due)
		pick_skip(pick, prev);
}

static inline enum verdict pick_offer(struct pick *pick, const struct account *a, u64 deadline)
{
	if (pick->prev_due && time_before(pick->prev_deadline, deadline))
		return VERDICT_KEEP;
	if (pick_admits(pick, a) || (pick->yielding && pick->prev_due))
		return VERDICT_TAKE;
	pick_skip(pick, a);
	return VERDICT_SKIP;
}
