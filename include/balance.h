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

/*
 * The rest of a gap is owed to nobody, but is forgotten only when it would be paid back. A CPU that
 * forgets loses its place among all others. Those that affinity keeps behind the rest of the
 * machine would do so all the time, and then never take turns among themselves.
 *
 * So the CPU that is behind forgets when the peer has become the heavier.
 */
static inline u64 progress_beside(struct standing own, struct standing peer)
{
	if (own.load + own.load / 8 >= peer.load)
		return own.progress;
	return time_later(own.progress, peer.progress - max_gap_vt(own, peer));
}

/*
 * A pull cannot help a CPU whose own tasks are confined there, or are each due all of it, if
 * visitors come and go between two ticks. So to a task that may move, a peer that is behind looks
 * heavier, and one that is ahead lighter, by up to a factor of three. A gap that no pull has yet
 * had to close does not count, since any two CPUs may have one.
 */
static inline u64 load_seen_from(struct standing own, struct standing peer)
{
	u64 most_vt = max_gap_vt(own, peer);
	s64 gap_vt = within(time_offset(own.progress, peer.progress), most_vt * 3 / 4);

	gap_vt -= within(gap_vt, most_vt / 4);

	return peer.load * ((most_vt + gap_vt) * UNIT / at_least(most_vt - gap_vt, 1)) / UNIT;
}

/* One thread of a core may be ahead of the other by what it earns in a pool's worth of time. */
static inline s64 bounded_lead_vt(s64 lead_vt, u64 own_load, u64 other_load)
{
	return lead_vt > 0 ? at_most(lead_vt, to_vt(POOL_NS, own_load))
			   : 0 - at_most(0 - (u64)lead_vt, to_vt(POOL_NS, other_load));
}

/*
 * The NUMA node that has a task's memory. A page goes where it is first touched, so this is the
 * majority of its page faults, found by letting those on different nodes cancel out.
 */
struct home {
	u32 node;
	s32 cpu;    /* of that node, where it last ran */
	u32 lead;   /* in faults */
	u32 faults; /* that have been counted */
};

/* It has run on @cpu of @node, and has had @faults in all. */
static inline void home_learn(struct home *home, u32 node, s32 cpu, u32 faults)
{
	u32 votes = faults - home->faults;

	home->faults = faults;
	if (node != home->node && votes <= home->lead) {
		home->lead -= votes;
		return;
	}
	home->lead =
		node == home->node ? at_most((u64)home->lead + votes, 1 << 30) : votes - home->lead;
	home->node = node;
	home->cpu = cpu;
}

/* A thread that has touched little but its stack has no home. */
static inline bool is_abroad(const struct home *home, u32 node)
{
	return home->lead >= 16 && home->node != node;
}

/* What a task's bursts have taken of late. */
struct warmth {
	u32 stayed_ns; /* the average, on the CPU of the burst before */
	u32 moved_ns;  /* the least, on another */
};

/*
 * Bursts vary for many reasons, and a cost that is not there has a task wait beside an idle CPU. So
 * moves are blamed only if even the shortest bursts after them are longer than usual.
 */
static inline void warmth_learn(struct warmth *w, u64 burst_ns, bool moved)
{
	burst_ns = at_most(burst_ns, SLICE_NS);
	if (moved)
		w->moved_ns = at_most(burst_ns, (3 * w->moved_ns + burst_ns) / 4);
	else
		w->stayed_ns = average_with(w->stayed_ns, burst_ns);
}

/*
 * What a move has cost this task; nothing else says how much of a cache it needs. That is paid
 * twice: the task finishes later, and others lose the CPU for as long. The cheapest moves were
 * within an LLC, and one that goes @far fetches the same lines from some three times as far.
 */
static inline u64 cold_ns(struct warmth w, bool far)
{
	return (w.stayed_ns ? 2 * time_delta(w.moved_ns, w.stayed_ns) : 0) * (far ? 3 : 1);
}

/*
 * What a move costs a task that has run for @burst_ns since it woke, part of which went on filling
 * its cache. A tickless CPU has a task that wants quiet.
 */
static inline u64 move_cost_ns(u64 cold_ns, u64 burst_ns, bool to_tickless)
{
	return to_tickless ? QUANTUM_NS
			   : at_most(REMOTE_WAKE_NS + at_least(cold_ns, burst_ns / 4), QUANTUM_NS);
}

/*
 * A task's waits on one CPU add up, as if they were one that began at @waits_from. Returns that
 * moment after it has had the CPU for @turn_ns, which makes up for a sixteenth as much waiting.
 */
static inline u64 waits_after_turn(u64 waits_from, u64 turn_ns, u64 now)
{
	return time_earlier(waits_from + turn_ns + turn_ns / 16, now);
}

/*
 * How much longer will a task wait behind @turn? What it has waited is lost whether it moves or
 * not. But no move costs more than a quantum, so no guess is trusted once it has lost that much.
 */
static inline u64 wait_to_come_ns(const struct turn *turn, u64 waits_from, u64 now)
{
	return time_before(now, waits_from + QUANTUM_NS) ? turn_wait_ns(turn, now) : NEVER_NS;
}

/* A task in a peer's queue. */
struct waiter {
	u64 share;
	u64 rival_share; /* of the task that has the CPU that asks, or has just left it */
	/* It would preempt there, or a higher class has kept it waiting for a slice. */
	bool pressing;
	bool leaves_home;
	bool comes_home;
};

/* Should a CPU take @w from @peer, if its wait is worth a move? An idle CPU and a busy one ask. */
static __always_inline bool should_pull(const struct standing *own, const struct standing *peer,
					const struct waiter *w)
{
	u64 gap_vt = time_delta(own->progress, peer->progress);

	if (!own->load || w->pressing)
		return true;
	/* A far lighter task would close no gap, or come in place of a heavier. */
	if (EQUAL_FACTOR * EQUAL_FACTOR * w->share < w->rival_share)
		return false;
	if (own->load + own->load / 8 + w->share + w->share / 2 <= peer->load)
		return true;
	/* For fairness, a task comes home at any gap, and leaves only at the bound. */
	if (w->leaves_home && gap_vt < max_gap_vt(*own, *peer))
		return false;
	/* A task that would tip the loads far the other way waits for the bound too. */
	return to_ns(gap_vt, peer->load) >= (w->comes_home ? 1 : BALANCE_NS) &&
	       own->load + w->share / 2 <
		       peer->load + (gap_vt >= max_gap_vt(*own, *peer) ? w->share : 0);
}

/*
 * A busy task that leaves a CPU that is behind has had less than its new neighbours by the
 * gap, and is owed that. The other way it owes as much, or going to and fro would make credit.
 */
static inline void account_compensate(struct account *a, struct standing to, struct standing from)
{
	u64 most_vt = at_most(max_gap_vt(to, from), to_vt(BALANCE_NS, a->share));
	s64 gap_vt = within(time_offset(to.progress, from.progress), most_vt);
	s64 gap_ns =
		to_ns(time_delta(gap_vt, 0), a->share) - to_ns(time_delta(0, gap_vt), a->share);

	a->owed_ns = within(a->owed_ns + gap_ns, BALANCE_NS);
}

/* That lapses in a sleep, or each thread of a crowd would keep what its first move has earned. */
static inline void account_lapse(struct account *a, u64 slept_ns)
{
	a->owed_ns = within(a->owed_ns, time_delta(BALANCE_NS, slept_ns));
}

/* The key of the CPU heap, whose top is the lightest CPU. */
static inline u64 victim_key(u64 load)
{
	return 0 - load;
}

/* The part of a burst after the task has first woken another; or all of it, if it wakes none. */
struct tail {
	u64 from_ns;  /* where that began in this burst, or 0 */
	u64 usual_ns; /* the average, or 0 before the first */
};

/* It wakes a task, having run for @burst_ns. Returns for how long it is likely to run on. */
static inline u64 tail_begin(struct tail *tail, u64 burst_ns)
{
	tail->from_ns = tail->from_ns ? tail->from_ns : burst_ns | 1;
	return tail->usual_ns ? tail->usual_ns : NEVER_NS;
}

/* It goes to sleep. One long tail, as when it missed a sleep, must not outweigh the rest. */
static inline void tail_end(struct tail *tail, u64 burst_ns)
{
	tail->usual_ns = average_with(tail->usual_ns, at_most(time_delta(burst_ns, tail->from_ns),
							      EQUAL_FACTOR * HANDOFF_NS));
	tail->from_ns = 0;
}

/*
 * With no CPU idle, should a wakee follow its waker on the same CPU? One with a short @tail_ns is
 * about to leave that. Partners come together unless that crowds them.
 */
static inline bool should_join_waker(u64 tail_ns, u32 nr_here, u32 nr_prev)
{
	return tail_ns < HANDOFF_NS && nr_here <= nr_prev + 1;
}
