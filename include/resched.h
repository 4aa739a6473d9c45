/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * When a CPU picks again.
 *
 * Invariant: one moment. A pick begins a turn, and sets the moment at which that ends. While any
 * task waits the moment only ever comes nearer, and it is never further than a default slice. So
 * whatever happens to the current task, no waiter has to wait longer than that for a pick.
 *
 * A task that wants the CPU either takes it at once or waits for that pick. preempts() is the only
 * function that says which, to the search for a victim and to enqueue().
 */
#pragma once

#include "account.h"

/* What a task's policy says about preemption. */
enum rank {
	RANK_IDLE, /* SCHED_IDLE or cpu.idle */
	RANK_BATCH,
	RANK_NORMAL,
};

/* The turn of a CPU's current task, as those that want the CPU see it. */
struct turn {
	u64 started_at; /* when the task came onto the CPU */
	u64 ends_at;
	u64 share;
	u64 cohort;
	u64 woke_at; /* or when it would have, had it run ever since */
	u64 usual_ns;
	u8 rank;
	bool urgent;
	bool deferred; /* its account is not up to date */
	bool guarded;  /* it has credit, even if that was refused, or is about to sleep */
	bool serving;  /* it keeps waking tasks */
	bool shared;   /* with partners, who follow each other with no pick */
	bool awaited; /* by an urgent task that an interrupt has woken, so it is not to be shared */
	bool limited; /* it is under a quota, so the turn ends even if nobody waits */
};

/* A boost is for somebody else's sake, so the task's own policy has no say in it. */
static inline enum rank rank_with(const struct account *a, enum rank rank)
{
	return a->class == CLASS_BOOSTED ? RANK_NORMAL : rank;
}

/* How long it may run before its slice, its credit or the pool is used up. */
static inline u64 runway_ns(const struct account *a, const struct runq *q)
{
	u64 loan_ns = time_delta(a->loan_ns, q->lent_ns);

	if (!is_urgent(a))
		return grant_ns(a);
	return at_most(a->left_ns, at_least(at_most(credit_ns(a, q->level), loan_ns), QUANTUM_NS));
}

static inline void turn_cut(struct turn *turn, u64 at)
{
	turn->ends_at = time_earlier(turn->ends_at, at);
}

/* The task with @a has the turn, from @now or from before. */
static __always_inline void turn_describe(struct turn *turn, const struct account *a,
					  enum rank rank, u64 now)
{
	turn->share = a->share;
	turn->cohort = a->cohort;
	turn->woke_at = now - a->burst_ns;
	turn->usual_ns =
		a->class == CLASS_BOOSTED ? at_least(a->slice_ns, QUANTUM_NS) : usual_ns(a);
	turn->rank = rank_with(a, rank);
	turn->urgent = is_urgent(a);
	turn->deferred = a->class == CLASS_DEFERRED;
	turn->guarded = (a->class != CLASS_FAIR && a->class != CLASS_BOOSTED) ||
			at_least(turn->usual_ns, a->burst_ns) < QUANTUM_NS;
}

/* How long is the current task likely to run on? The longer it overruns, the longer it will. */
static inline u64 turn_wait_ns(const struct turn *turn, u64 now)
{
	u64 sleep_at = turn->woke_at + turn->usual_ns;

	return time_delta(sleep_at, now) + time_delta(now, sleep_at);
}

/*
 * Is the end of the turn worth a timer? Starting one would add a third to the time that a light
 * task takes to get the CPU, and it is likely to sleep first. Only in a crowd do its overruns add
 * up.
 */
static inline bool needs_timer(const struct turn *turn, u32 nr_runnable, u64 now)
{
	return turn->usual_ns >= QUANTUM_NS || time_after(now, turn->woke_at + QUANTUM_NS) ||
	       turn->limited || turn->shared || nr_runnable > SEARCH_LIMIT;
}

/* How a CPU compares with others; see balance.h. */
struct standing {
	u64 progress;
	u64 load;
};

/* A task that wants a CPU. It holds no lag, so that it can be put to any CPU. */
struct claimant {
	u64 share;
	u64 cohort;
	u32 request_ns;
	u32 loan_ns;	     /* 0 unless it is urgent, and not patient */
	u64 most_load;	     /* of a CPU that it may move to */
	u64 easy_load;	     /* of a CPU that it would rather wait on; see easy_load() */
	struct standing own; /* of its CPU, if it sees others from there; see load_seen_from() */
	u8 rank;
	bool in_debt; /* by more than a slice */
};

/* Is a wakee in a closed loop, and asleep so briefly, from @since, that its switches add up? */
static inline bool is_streamed_to(struct origin origin, u64 since, u64 now)
{
	return time_before(now, since + SLIVER_NS) && !origin_by(origin, now).at;
}

/*
 * A waker that wakes one task again and again, with no sleep between, may be producing work for it.
 * A preemption for each item then costs as much as the item, and a wait makes a batch. But it may
 * be polling for the answer, and then every wait is lost. Only a trial tells them apart.
 *
 * So such a wakee is patient, and preempts no equal, while its @doubts are 0 or a power of two.
 * Each trial that fails puts the next twice as far off, and each that succeeds undoes two of those.
 */
static inline bool patience_try(u32 *doubts)
{
	bool patient = !(*doubts & (*doubts - 1));

	*doubts += !patient;
	return patient;
}

/* A patient task sleeps, @awake_ns after it woke. A short wait proves nothing. */
static inline void patience_learn(u32 *doubts, const struct account *a, u64 awake_ns)
{
	if (awake_ns > a->burst_ns + a->usual_ns)
		*doubts = a->burst_ns > 2 * a->usual_ns ? *doubts / 4 : at_most(*doubts, 2048) + 1;
}

/* @q is its own CPU, where it may be @waiting already. */
static __always_inline struct claimant claimant_of(const struct account *a, const struct runq *q,
						   enum rank rank, bool patient, bool waiting)
{
	u64 rivals_load = time_delta(q->load, waiting ? a->share : 0);

	return (struct claimant){
		.share = a->share,
		.cohort = a->cohort,
		.request_ns = request_ns(a),
		.loan_ns = is_urgent(a) && !patient ? a->loan_ns : 0,
		.most_load = at_least(is_light(a) ? a->light_load : 0, rivals_load + a->share / 2),
		.rank = rank_with(a, rank),
		.in_debt = time_after(a->vtime, q->level) && debt_ns(a, q->level) > SLICE_NS,
	};
}

/*
 * A pool makes one CPU fair, but a heavy task may be due all of its CPU, and would meet a full pool
 * wherever it moved. So a wakee borrows on its own CPU only if no other weighs half of what it
 * would pass there. What a light one takes is too little to matter.
 */
static inline u64 easy_load(const struct account *a, u64 seen_load, u64 urgent_load)
{
	return is_light(a) ? 0 : time_delta(seen_load, urgent_load) / 2;
}

/* Is a CPU with @load as good as idle to a task with @share? */
static inline bool is_nearly_idle(u64 load, u64 share)
{
	return EQUAL_FACTOR * load < share;
}

/*
 * Tasks of one group and one weight are due the same. Their shares differ only by how many of them
 * were runnable when each last asked, which is no reason for one to stop another.
 */
static inline u64 share_beside(const struct claimant *who, const struct turn *turn)
{
	return who->cohort == turn->cohort ? turn->share : who->share;
}

/*
 * A task cannot use more than one CPU, so one that is due all of it never makes up for a visit. To
 * a lighter task it therefore counts again, by as much as it is heavier.
 */
static inline u64 excess_share(const struct claimant *who, const struct turn *turn)
{
	return who->loan_ns > POOL_NS ? 0 : time_delta(turn->share, share_beside(who, turn));
}

/*
 * Does @who take the CPU at once? Threads of one pool have like bursts, so they never stop each
 * other in the middle of a request or while they hold a lock, and audio still stops any of them.
 * Nor does a closed loop stop a task that serves. That would ruin its batches, and the slowest
 * stage of a pipeline would be the only victim of all the others.
 */
static __always_inline bool preempts(const struct claimant *who, const struct turn *turn,
				     const struct runq *q, u64 now)
{
	bool urgent = who->loan_ns > q->lent_ns;
	u64 share = share_beside(who, turn);

	if (who->rank != turn->rank && (who->rank < turn->rank || turn->rank == RANK_IDLE))
		return who->rank > turn->rank;
	if (turn->serving && who->loan_ns < POOL_NS && !is_nearly_idle(turn->share, share))
		return false;
	if (!turn->guarded)
		return urgent || (!who->in_debt && is_nearly_idle(turn->share, share));
	return urgent &&
	       EQUAL_FACTOR * to_vt(who->request_ns, share) <
		       to_vt(at_least(turn->usual_ns, time_delta(now, turn->woke_at)), turn->share);
}

/*
 * Should a task that has a choice of CPUs go to this one? It leaves urgent equals alone. Nor may a
 * crowd gather on a heavy CPU just because its task is easy to preempt, and undo the balance.
 */
static __always_inline bool is_victim_of(const struct claimant *who, const struct turn *turn,
					 const struct runq *q, u64 seen_load, u64 now)
{
	if ((is_nearly_idle(q->load, share_beside(who, turn)) || seen_load <= who->easy_load) &&
	    who->rank >= turn->rank)
		return true;
	return seen_load <= who->most_load && (!q->urgent_load || turn->rank == RANK_IDLE) &&
	       preempts(who, turn, q, now);
}

/* With no @rivals and no quota, a pick could only choose the follower, so following is one. */
static inline bool is_uncontested(const struct turn *turn, bool rivals)
{
	return !rivals && !turn->limited;
}

/*
 * May a wakee follow its partner, which has @turn, with no pick between them? One that wakes it
 * soon after starting is likely to sleep next, unless its bursts are long, or this one is. Partners
 * share all but the last sliver of a turn, so even the shortest saves the queue on most of their
 * switches. A timer ends it within two quanta, in case the waker stays.
 */
static inline bool can_share(const struct turn *turn, enum rank rank, bool rivals, u64 now)
{
	return !time_after(now, turn->started_at + QUANTUM_NS) && rank >= turn->rank &&
	       !turn->awaited &&
	       at_least(turn->usual_ns, time_delta(now, turn->woke_at)) <= SLICE_NS &&
	       (!time_after(now + SLIVER_NS, turn->ends_at) || is_uncontested(turn, rivals));
}

static inline void turn_share(struct turn *turn, bool rivals, u64 now)
{
	turn->shared = true;
	if (is_uncontested(turn, rivals) || time_after(turn->ends_at, now + 2 * QUANTUM_NS))
		turn->ends_at = now + 2 * QUANTUM_NS;
}

/* Is it urgent, with a burst to finish that is worth keeping idle work off its sibling for? */
static inline bool wants_whole_core(const struct account *a, enum rank rank)
{
	return rank == RANK_NORMAL && is_urgent(a) && a->usual_ns > QUANTUM_NS;
}

enum preempt_mode {
	MODE_AUTO,
	MODE_IMMEDIATE,
	MODE_LAZY,
	MODE_OFF,
};

enum strength {
	STRENGTH_NONE,
	STRENGTH_LAZY,
	STRENGTH_IMMEDIATE,
};

/*
 * Laziness costs nothing if the current task is itself the waker, and is @in_call: it is on its way
 * out of a system call. An interrupt may have found it at the start of a long one.
 */
static inline enum strength preempt_strength(enum preempt_mode mode, bool in_call,
					     enum rank current)
{
	if (mode == MODE_AUTO)
		return in_call && current > RANK_IDLE ? STRENGTH_LAZY : STRENGTH_IMMEDIATE;
	if (mode == MODE_OFF)
		return STRENGTH_NONE;
	return mode == MODE_LAZY ? STRENGTH_LAZY : STRENGTH_IMMEDIATE;
}

/* The running kernel's flags. Those that it lacks are 0. */
struct preempt_flags {
	u64 immediate;
	u64 lazy;
};

/*
 * The flag with which to put a wakee on its CPU, or 0 to queue it for the next tick to find. That
 * is the fallback for a lazy preemption elsewhere, and needs that CPU to have a tick.
 */
static inline u64 preempt_flag(enum strength strength, bool local, bool tickless,
			       struct preempt_flags flags)
{
	if (strength == STRENGTH_NONE)
		return 0;
	if (strength == STRENGTH_LAZY && flags.lazy)
		return flags.lazy;
	return strength == STRENGTH_IMMEDIATE || local || tickless ? flags.immediate : 0;
}
