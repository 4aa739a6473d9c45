/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * When a busy CPU takes a task from another.
 *
 * Each CPU is fair among its own tasks, and its level says how much each of them has had. So the
 * machine is fair if all levels keep pace. A CPU's progress is its level plus an offset of its own.
 * One that is ahead pulls a task from one that is behind, which slows the first and speeds up the
 * second. Affinity can keep them apart for good, so a gap counts only up to a bound.
 */
#pragma once

#include "account.h"

struct standing {
	u64 progress;
	u64 load;
};

/* The most that two CPUs are taken to differ by. */
static inline u64 max_gap_vt(struct standing own, struct standing peer)
{
	return to_vt(ROOMY_TASKS * SLICE_NS, at_most(own.load, peer.load));
}

/* What to add to the own progress to bring it within that bound of the peer's. */
static inline s64 progress_correction(struct standing own, struct standing peer)
{
	u64 bound_vt = max_gap_vt(own, peer);

	return time_delta(peer.progress - bound_vt, own.progress) -
	       time_delta(own.progress, peer.progress + bound_vt);
}

/* Would moving a task with @share from @peer leave the loads clearly more even? */
static inline bool evens_loads(struct standing own, struct standing peer, u64 share)
{
	return own.load + share + share / 2 <= peer.load;
}

/*
 * Should a task with @share be pulled from @peer? A move has to buy something: the peer's tasks
 * must be owed a slice in all, and must not be catching up already. A @hot task, which is likely to
 * run where it is in a moment, moves only if that leaves the loads more even.
 */
static __always_inline bool should_pull(struct standing own, struct standing peer, u64 share,
					bool hot)
{
	u64 gap_vt = time_delta(own.progress, peer.progress);

	if (to_ns(gap_vt, peer.load) < SLICE_NS)
		return false;
	if (hot)
		return evens_loads(own, peer, share);
	/*
	 * A task that would tip the loads far the other way waits for the bound, so that smaller
	 * ones go first. There the peer may also be losing time to something that its load does not
	 * show.
	 */
	return own.load + share / 2 < peer.load + (gap_vt >= max_gap_vt(own, peer) ? share : 0);
}

/* The task that is pulled has had less than its new neighbours by the gap, and is owed that. */
static inline void account_compensate(struct account *a, struct standing own, struct standing peer,
				      u64 most_ns)
{
	u64 gap_vt = at_most(time_delta(own.progress, peer.progress), max_gap_vt(own, peer));

	a->vtime -= at_most(gap_vt, to_vt(most_ns, a->share));
}

/*
 * The key of the CPU heap: where the progress will be a slice from now. The best victim is the CPU
 * that has served its tasks best, or that has the lightest.
 */
static inline u64 victim_key(struct standing cpu)
{
	return cpu.progress + to_vt(SLICE_NS, cpu.load);
}

/* Is @other so much the better victim that a wakee should leave @prev for it? */
static inline bool is_worth_a_move(struct standing prev, struct standing other)
{
	return time_after(victim_key(other), victim_key(prev) + to_vt(SLICE_NS, prev.load));
}

/* The same where it has to queue either way, by the counts of runnable tasks. */
static inline bool is_shorter(u32 nr_other, u32 nr_prev)
{
	return nr_other + 1 + at_most(nr_other / 2, BATCH) < nr_prev;
}
