/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which task a CPU runs next: the earliest deadline among those that are due.
 *
 * The caller offers the waiters in order of deadline, and stops at the first verdict. The current
 * task competes too if it can go on, though it is in no queue. All that were skipped have earlier
 * deadlines than the winner, so the first of them to be due is when the CPU has to pick again.
 */
#pragma once

#include "resched.h"

enum verdict {
	VERDICT_SKIP,
	VERDICT_TAKE,
	VERDICT_KEEP, /* the current task goes on */
};

struct pick {
	u64 level;
	u64 leeway_ns; /* a debt under this does not count */
	u64 prev_deadline;
	u64 first_due_at;  /* the level at which the first task that was skipped is due */
	u64 least_debt_ns; /* among those */
	bool prev_due;
	bool yielding;
	bool skipped;
};

static inline bool pick_admits(const struct pick *pick, const struct account *a)
{
	return is_due(a, pick->level) ||
	       (pick->leeway_ns && debt_ns(a, pick->level) < pick->leeway_ns);
}

static inline void pick_skip(struct pick *pick, const struct account *a)
{
	u64 at = due_at(a, pick->level), owed_ns = debt_ns(a, pick->level);

	pick->first_due_at = pick->skipped ? time_earlier(pick->first_due_at, at) : at;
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
			to_vt(at_least(prev->slice_ns, QUANTUM_NS) << at_most(yields - 1, 16),
			      prev->share);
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

/*
 * None was due, so the nearest is; this sets up a second pick. If @all tasks were offered, the
 * level has fallen behind. If not, one of them runs in the place of a task further back. That is
 * the one that owes the least time, since by vtime a large share would always be nearest.
 */
static inline void pick_again(struct pick *pick, struct runq *q, bool all,
			      const struct account *prev, u32 yields)
{
	if (prev)
		pick_skip(pick, prev);
	if (all && pick->skipped)
		q->level = time_later(q->level, pick->first_due_at);
	pick_begin(pick, q->level, all ? 0 : pick->least_debt_ns + 1, prev, yields);
}

/* How long the winner may run before a task that was skipped is due. */
static inline u64 pick_lasts_ns(const struct pick *pick, u64 load)
{
	if (!pick->skipped)
		return NEVER_NS;
	return at_least(repayment_ns(time_delta(pick->first_due_at, pick->level), load),
			QUANTUM_NS);
}
