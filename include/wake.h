/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * When a task that wants a CPU takes it from the one that has it, and how hard.
 *
 * The rule is EEVDF's: when it is eligible and has the earlier deadline. Both come about at a
 * known moment, so the answer is a delay, which depends on the waiter's debt and request and on the
 * load, and never on how much of its slice the runner has left.
 *
 * Preempting on every wake-up ruins throughput, since tasks that exchange messages then switch
 * after each one. So a runner that is talking, which means that it has just woken or has just woken
 * another, is left a short slice, unless an interrupt woke the waiter.
 */
#pragma once

#include "account.h"

#define NEVER_NS MAX_CHARGE_NS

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

/* The task that has a CPU, as those that want it see it. */
struct runner {
	u64 deadline;
	u64 share;
	u64 ran_ns; /* since it got the CPU */
	u64 request_ns;
	bool sibling; /* of the same process as the waiter */
	bool talking;
	bool background; /* SCHED_IDLE or cpu.idle */
};

/* What woke a task, if anything did. */
enum cause {
	CAUSE_NONE,
	CAUSE_TASK,
	CAUSE_URGENT_TASK, /* which has woken no other yet */
	CAUSE_INTERRUPT,   /* or a task of a higher class */
};

/* Urgency follows an event from task to task for as long as each has the credit. */
static inline void account_wake(struct account *a, u64 level, enum cause cause)
{
	bool urgent = cause >= CAUSE_URGENT_TASK && is_covered(a, level);

	a->priority = urgent ? PRIORITY_URGENT : PRIORITY_NONE;
	a->last_burst_ns = a->burst_ns;
	a->burst_ns = 0;
}

/* How much longer @r may run before the task with account @a takes its CPU. */
static inline u64 preempt_delay_ns(const struct account *a, const struct runq *q,
				   const struct runner *r, enum cause cause)
{
	u64 deadline = deadline_of(a, q->level), delay_ns;

	if (r->background)
		return 0;
	delay_ns = a->priority ? 0 : to_ns(time_delta(a->vtime, q->level), q->load);
	if (!time_before(deadline, r->deadline))
		delay_ns =
			at_least(delay_ns, to_ns(time_delta(deadline, r->deadline), r->share) + 1);
	if (r->talking && cause != CAUSE_INTERRUPT)
		delay_ns = at_least(delay_ns, time_delta(SHORT_SLICE_NS, r->ran_ns));
	/* Threads share locks. One with as much to do gains little by stopping another half-way. */
	if (r->sibling && a->request_ns > r->request_ns / 2)
		delay_ns = at_least(delay_ns,
				    time_delta(r->request_ns + r->request_ns / 4, r->ran_ns));
	/* A task that is only just over its share would take and lose the CPU without pause. */
	return delay_ns ? at_least(delay_ns, time_delta(QUANTUM_NS, r->ran_ns)) : 0;
}

/* The waker's own CPU is in the kernel already, and passes a switching point on its way out. */
static inline enum strength preempt_strength(enum preempt_mode mode, bool local, bool background)
{
	if (mode == MODE_AUTO)
		return local && !background ? STRENGTH_LAZY : STRENGTH_IMMEDIATE;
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

/*
 * Should a wakee move to its waker's CPU, which the waker is about to leave? Partners that take
 * turns come together unless that crowds them, and then stay. The counts are of runnable tasks.
 */
static inline bool should_join_waker(bool partners, u32 nr_here, u32 nr_prev)
{
	return partners && nr_here <= nr_prev + 1;
}
