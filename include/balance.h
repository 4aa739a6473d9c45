/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * When a task changes CPU. A move has to buy something.
 *
 * Each CPU is fair among its own tasks, and its level says how much each of them has had. So the
 * machine is fair if all levels keep pace. A CPU's progress is its level plus an offset of its own.
 * One that is ahead pulls a task from one that is behind, which slows the first and speeds up the
 * second. Affinity can keep them apart for good, so a gap counts only up to a bound.
 */
#pragma once

#include "resched.h"

/* A CPU's tasks have to be owed this much in all before fairness alone moves one. */
#define BALANCE_NS (20 * MSEC)
/* About what it costs to wake a task on another CPU: an interrupt, and leaving idle. */
#define REMOTE_WAKE_NS (10 * USEC)
/* With no CPU idle, a wakee waits this long for its waker rather than disturb a third task. */
#define HANDOFF_NS (50 * USEC)

struct standing {
	u64 progress;
	u64 load;
};

/* The load of a CPU of which higher classes and interrupts take @pressure, out of UNIT. */
static inline u64 load_under(u64 load, u64 pressure)
{
	return load * UNIT / (UNIT - at_most(pressure, UNIT - UNIT / 16));
}

/* The most that two CPUs are taken to differ by. */
static inline u64 max_gap_vt(struct standing own, struct standing peer)
{
	return to_vt(4 * BALANCE_NS, at_most(own.load, peer.load));
}

/* What to add to the own progress to bring it within that bound of the peer's. */
static inline s64 progress_correction(struct standing own, struct standing peer)
{
	u64 bound_vt = max_gap_vt(own, peer);

	return time_delta(peer.progress - bound_vt, own.progress) -
	       time_delta(own.progress, peer.progress + bound_vt);
}

/*
 * A task that was interrupted after @warm_ns has a cache that took part of that time to fill. A
 * tickless CPU has a task that wants quiet.
 */
static inline u64 move_cost_ns(u64 warm_ns, bool to_tickless)
{
	return to_tickless ? QUANTUM_NS : at_most(REMOTE_WAKE_NS + warm_ns / 4, QUANTUM_NS);
}

/* A task in a peer's queue. */
struct waiter {
	u64 share;
	u64 wait_ns;  /* so far, and what is likely to come */
	u64 move_ns;  /* what a move would cost it */
	bool covered; /* it is light and has credit, and the CPU that asks has only hogs */
};

/* Should a CPU take @w from @peer? It is the only question, for an idle CPU and for a busy one. */
static __always_inline bool should_pull(const struct standing *own, const struct standing *peer,
					const struct waiter *w)
{
	u64 gap_vt = time_delta(own->progress, peer->progress);

	if (w->wait_ns < w->move_ns)
		return false;
	if (!own->load || w->covered || own->load + w->share + w->share / 2 <= peer->load)
		return true;
	/* A task that would tip the loads far the other way waits for the bound. */
	return to_ns(gap_vt, peer->load) >= BALANCE_NS &&
	       own->load + w->share / 2 <
		       peer->load + (gap_vt >= max_gap_vt(*own, *peer) ? w->share : 0);
}

/* The task that is pulled has had less than its new neighbours by the gap, and is owed that. */
static inline void account_compensate(struct account *a, struct standing own, struct standing peer)
{
	u64 gap_vt = at_most(time_delta(own.progress, peer.progress), max_gap_vt(own, peer));

	a->owed_ns = at_most(a->owed_ns + to_ns(gap_vt, a->share), BALANCE_NS);
}

/* The key of the CPU heap, whose top is the lightest CPU. */
static inline u64 victim_key(u64 load)
{
	return 0 - load;
}

/* Is a CPU with @load as good as idle to a task with @share? */
static inline bool is_nearly_idle(u64 load, u64 share)
{
	return EQUAL_FACTOR * load < share;
}

/* Should a wakee that can take its own CPU take a lighter one? */
static inline bool is_worth_a_move(u64 prev_load, u64 other_load)
{
	return 2 * other_load <= prev_load;
}

/* The same where it has to queue either way, by the counts of runnable tasks. */
static inline bool is_shorter(u32 nr_other, u32 nr_prev)
{
	return nr_other + 1 + at_most(nr_other / 2, SEARCH_LIMIT) < nr_prev;
}

/*
 * With no CPU idle, should a wakee follow its waker on the same CPU? @linger_ns is how long the
 * waker ran on after its one wake-up last time. Partners come together unless that crowds them.
 */
static inline bool should_join_waker(u64 linger_ns, u32 nr_here, u32 nr_prev)
{
	return linger_ns < HANDOFF_NS && nr_here <= nr_prev + 1;
}

/* Has an LLC room for one more thread of a process that lives there? */
static inline bool has_room(u32 nr_idle, u32 nr_cpus)
{
	return 2 * nr_idle >= nr_cpus;
}
