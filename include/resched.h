/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * When a task that wants a CPU takes it from the current task, and how hard.
 *
 * A CPU runs the due task with the least deadline. A waiter with an earlier deadline than the
 * current task's becomes that task at a known moment, so the answer is a delay. takeover_ns() is
 * the only function that gives it: to the search for a victim, to enqueue() and to the timer.
 */
#pragma once

#include "account.h"

/* A task with up to this many times another's share is its equal. */
#define EQUAL_FACTOR 4

/* What a task's policy says about preemption. */
enum rank {
	RANK_IDLE, /* SCHED_IDLE or cpu.idle */
	RANK_BATCH,
	RANK_NORMAL,
};

/* What woke a task, if anything did. */
enum cause {
	CAUSE_NONE,
	CAUSE_TASK,
	CAUSE_URGENT_TASK, /* which has woken no other yet */
	CAUSE_INTERRUPT,   /* or a task of a higher class */
};

/* The current task of a CPU, as those that want the CPU see it. */
struct hold {
	u64 deadline;
	u64 share;
	u64 started_at;
	u64 ends_at;  /* its slice */
	u64 sleep_at; /* when it is likely to sleep */
	u8 rank;
	bool entitled;	/* it is boosted, or has the credit for its slice */
	bool protected; /* it has just woken, or it wakes one task after another */
};

/* A task that wants a CPU. Its virtual times are relative to the level, so it can ask any CPU. */
struct bid {
	u64 debt_vt;
	s64 deadline_vt;
	u64 share;
	u8 rank;
	bool may_wait; /* a task woke it */
	bool urgent;
};

/* Work that has asked not to preempt is never urgent. */
static inline bool is_event(enum cause cause, enum rank rank)
{
	return cause >= CAUSE_URGENT_TASK && rank == RANK_NORMAL;
}

/* Is it under its share, and waiting to finish a burst that is worth stopping idle work for? */
static inline bool wants_whole_core(const struct account *a, u64 level, enum rank rank)
{
	return rank == RANK_NORMAL && a->slice_ns > QUANTUM_NS && a->burst_ns < CREDIT_NS &&
	       !time_after(a->vtime, level) && a->last_burst_ns;
}

/* A boost is for somebody else's sake, so the task's own policy has no say in it. */
static inline enum rank rank_with(const struct account *a, enum rank rank)
{
	return a->class == CLASS_BOOSTED ? RANK_NORMAL : rank;
}

static __always_inline void hold_begin(struct hold *h, const struct account *a, u64 level,
				       enum rank rank, u64 now)
{
	h->deadline = deadline_of(a, level);
	/* Among urgent tasks, only a far shorter one is worth a preemption. */
	if (a->class == CLASS_URGENT)
		h->deadline -= to_vt(a->left_ns / 2, a->share);
	h->share = a->share;
	h->started_at = now;
	h->ends_at = now + at_least(a->left_ns, QUANTUM_NS);
	h->sleep_at = now + remaining_ns(a);
	h->entitled = a->class || has_credit_for(a, level, a->slice_ns);
	h->rank = rank_with(a, rank);
	h->protected = a->burst_ns + a->left_ns <= a->slice_ns;
}

static inline struct bid bid_of(const struct account *a, u64 level, enum rank rank,
				enum cause cause)
{
	return (struct bid){
		.debt_vt = time_delta(due_at(a, level), level),
		.deadline_vt = deadline_of(a, level) - level,
		.share = a->share,
		.rank = rank_with(a, rank),
		.may_wait = cause != CAUSE_NONE && cause != CAUSE_INTERRUPT,
		.urgent = a->class,
	};
}

/* Is a CPU with @load as good as idle to a task with @share? */
static inline bool is_nearly_idle(u64 load, u64 share)
{
	return EQUAL_FACTOR * load < share;
}

/* How long until the level has moved on by @debt_vt? A little more, so that it surely has. */
static inline u64 repayment_ns(u64 debt_vt, u64 load)
{
	return debt_vt ? to_ns(debt_vt + debt_vt / 32, load) + USEC : 0;
}

/*
 * How long until @b takes the CPU that @h has, or NEVER_NS if it has to wait for the end of the
 * slice.
 *
 * Preempting on every wake-up ruins throughput, since tasks that exchange messages then switch
 * after each one, and threads stop each other while they hold locks. Hence the one protection,
 * which holds against an urgent wakee only for a task that is under its share too.
 */
static __always_inline u64 takeover_ns(const struct bid *b, const struct hold *h,
				       const struct runq *q, u64 now)
{
	u64 delay_ns;

	if (h->rank == RANK_IDLE && b->rank > RANK_IDLE)
		return 0;
	if (b->rank < h->rank)
		return NEVER_NS;
	/* The same credit reaches much further back at a small share, and is no reason to wait. */
	if (!b->debt_vt && is_nearly_idle(h->share, b->share))
		return 0;
	if (!time_before(q->level + b->deadline_vt, h->deadline) ||
	    (b->may_wait && h->protected && (!b->urgent || h->entitled) &&
	     time_before(now, h->ends_at)))
		return NEVER_NS;
	delay_ns = repayment_ns(b->debt_vt, q->load);
	/* A task that is only just over its share would take and lose the CPU without pause. */
	return delay_ns ? at_least(delay_ns, time_delta(h->started_at + QUANTUM_NS, now)) : 0;
}

/*
 * Should a task that has a choice of CPUs go to the one that @h has, where @nr_light tasks that are
 * no hogs wait? It leaves equals alone that are under their share too. A debt is no bar to a CPU
 * that is nearly idle, which soon repays it.
 */
static __always_inline bool is_victim_of(const struct bid *b, const struct hold *h,
					 const struct runq *q, u32 nr_light, u64 now)
{
	if (is_nearly_idle(q->load, b->share) && b->rank >= h->rank)
		return true;
	return !nr_light && (!h->entitled || h->rank == RANK_IDLE) && !takeover_ns(b, h, q, now);
}

/* How long is the CPU likely to stay with @h? The longer it overruns, the longer it will. */
static inline u64 hold_wait_ns(const struct hold *h, u64 now)
{
	return time_delta(h->sleep_at, now) + time_delta(now, h->sleep_at);
}

/*
 * Is a timer needed to pick again at @resched_at? The next tick is soon enough for a later moment.
 * A task that asks for less than a quantum is likely to sleep first, and starting a timer would add
 * a third to the time that it takes to get the CPU. Only in a crowd do such overruns add up.
 */
static inline bool needs_timer(const struct hold *h, u32 nr_runnable, u64 resched_at, u64 tick_ns,
			       u64 now)
{
	return (time_after(h->ends_at, h->started_at + QUANTUM_NS) || nr_runnable > SEARCH_LIMIT) &&
	       time_before(resched_at, now + tick_ns);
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
