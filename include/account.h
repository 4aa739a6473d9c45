/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A task's account with its CPU: what it has had, what it is owed, and when it is due.
 *
 * A task's vtime grows by the time that it runs, divided by its share. Its CPU's level grows by the
 * same time, divided by the load, which is the sum of the shares of all that are runnable there. So
 * the level is the vtime that each of them would have if the CPU could be divided exactly.
 *
 *           credit                  debt
 *   |-------------------|-----------------------------|---> vtime
 *        eligible     level       not eligible
 *
 * The distance from the level is the task's lag. A move between CPUs carries it along.
 */
#pragma once

#include "weight.h"

/* Just short of the wrap, so that every run crosses it and a raw comparison fails at once. */
#define VTIME_START (0 - MAX_DEBT_NS)
/* Further than any lag reaches, which is MAX_DEBT_NS at the least share. */
#define URGENT_VT (1ULL << 52)
/* Among shorter bursts than this, the order is not worth a preemption. */
#define MIN_SLICE_NS (50 * USEC)
/* How far a change of share may stretch a lag, in time. A neighbour may have to sit that out. */
#define MAX_STRETCH_NS (10 * MSEC)

/* One CPU's side of the accounts. */
struct runq {
	u64 level;
	u64 load;
};

enum run_class {
	CLASS_NORMAL,
	CLASS_URGENT,  /* woken by an event, with the credit for its slice */
	CLASS_BOOSTED, /* given a slice that it has not earned; see boost.h */
};

struct account {
	u64 vtime;
	u64 share;
	u64 burst_ns;	   /* run since it woke */
	u64 last_burst_ns; /* and between the two sleeps before */
	u64 slice_ns;
	u64 left_ns;  /* of that slice */
	u64 owed_ns;  /* for having been on a slow CPU; see balance.h */
	u64 boost_at; /* the level at which its boost is due */
	enum run_class class;
};

static inline u64 to_vt(u64 ns, u64 share)
{
	ns = at_most(ns, NEVER_NS);
	/* The commonest share needs no division. */
	return share == NICE_0_SHARE ? ns : ns * NICE_0_SHARE / at_least(share, MIN_SHARE);
}

/* Saturates at NEVER_NS. */
static inline u64 to_ns(u64 vt, u64 share)
{
	return at_most(vt, to_vt(NEVER_NS, share)) * share / NICE_0_SHARE;
}

static inline u64 debt_ns(const struct account *a, u64 level)
{
	return to_ns(time_delta(a->vtime, level), a->share);
}

static inline u64 credit_ns(const struct account *a, u64 level)
{
	return to_ns(time_delta(level, a->vtime), a->share);
}

static inline bool has_credit_for(const struct account *a, u64 level, u64 ns)
{
	return !time_after(a->vtime + to_vt(ns, a->share), level);
}

/* Would it still be eligible at the end of its slice? */
static inline bool is_covered(const struct account *a, u64 level)
{
	return has_credit_for(a, level, a->left_ns);
}

/*
 * The level from which it may run. A slice that has begun may be finished, so that an interruption
 * costs a task nothing more.
 */
static inline u64 due_at(const struct account *a, u64 level)
{
	if (a->class == CLASS_BOOSTED)
		return time_earlier(a->vtime, a->boost_at);
	return a->class || a->left_ns < a->slice_ns ? time_earlier(a->vtime, level) : a->vtime;
}

static inline bool is_due(const struct account *a, u64 level)
{
	return !time_after(due_at(a, level), level);
}

/*
 * The key of the queues: the vtime at the end of its slice. Urgent tasks come before all others, in
 * order of the part of their share that they still ask for. One that overruns asks for as much
 * again.
 */
static inline u64 deadline_of(const struct account *a, u64 level)
{
	if (a->class == CLASS_BOOSTED)
		return a->boost_at;
	if (a->class == CLASS_URGENT)
		return level - URGENT_VT +
		       to_vt(a->burst_ns > a->slice_ns ? a->burst_ns : a->left_ns, a->share);
	return a->vtime + to_vt(a->left_ns, a->share);
}

/*
 * Charge a task for @ran_ns, and move its CPU's level. While it is owed any and has rivals, half of
 * the time is free, so that they never have to wait for all of that at once.
 *
 * The level stands still while a task spends more credit than taking turns gives it. Others were
 * charged nothing when that credit was earned, and are owed nothing for it now.
 * If they were, their own credit would grow without end, and in time outrank every sleeper's.
 */
static inline void account_charge(struct account *a, struct runq *q, u64 ran_ns)
{
	u64 free_ns = q->load > a->share ? at_most(a->owed_ns, ran_ns / 2) : 0;
	u64 paid_ns = at_most(ran_ns - free_ns, NEVER_NS);
	u64 usual_vt = to_vt(at_least(a->slice_ns / 2, QUANTUM_NS), a->share);
	u64 spare_vt = time_delta(q->level - usual_vt, a->vtime),
	    paid_vt = to_vt(paid_ns, a->share);

	if (paid_vt > spare_vt)
		q->level += to_vt(paid_ns - spare_vt * a->share / NICE_0_SHARE, q->load);
	a->vtime += paid_vt;
	if (time_after(a->vtime, q->level))
		a->vtime = time_earlier(a->vtime, q->level + to_vt(MAX_DEBT_NS, a->share));
	a->owed_ns -= free_ns;
	a->burst_ns += ran_ns;
	a->left_ns -= at_most(ran_ns, a->left_ns);
	if (a->class == CLASS_URGENT && a->burst_ns > SLICE_NS)
		a->class = CLASS_NORMAL;
}

/* For time that the level did not see: it ran in another class, or another task ran for it. */
static inline void account_pay(struct account *a, u64 level, u64 ran_ns)
{
	a->vtime = time_earlier(a->vtime + to_vt(ran_ns, a->share),
				level + to_vt(MAX_DEBT_NS, a->share));
}

/* The one rule for a change of CPU: the lag goes with the task. */
static inline void account_move(struct account *a, u64 from_level, u64 to_level)
{
	a->vtime += to_level - from_level;
	a->boost_at += to_level - from_level;
}

/*
 * A sleeper becomes runnable on @q. It keeps the credit that its part of that CPU comes to in
 * CREDIT_NS, so a thousand sleepers can bring no more than a few.
 *
 * If its CPU has idled since it left, nobody wanted that time. Its debt is then cleared, and it
 * earns for the @idle_ns of its sleep, in which the level stood still.
 */
static inline void account_return(struct account *a, const struct runq *q, u64 idle_ns)
{
	if (idle_ns)
		a->vtime = time_earlier(a->vtime, q->level) -
			   to_vt(at_most(idle_ns, CREDIT_NS), a->share);
	a->vtime = time_later(a->vtime, q->level - to_vt(CREDIT_NS, at_least(q->load, a->share)));
}

/*
 * A new share leaves the vtime alone, so that one which flickers gains and loses nothing. But the
 * same vtime is more time at a greater share, and a lag may grow that way only so far. A debt
 * beyond that is kept as time, whichever way the share goes.
 */
static inline void account_reweigh(struct account *a, u64 level, u64 share)
{
	u64 lag_ns = at_most(debt_ns(a, level) + credit_ns(a, level), MAX_DEBT_NS);
	u64 most_vt = to_vt(at_least(lag_ns, MAX_STRETCH_NS), share);

	if (share > a->share)
		a->vtime = time_later(time_earlier(a->vtime, level + most_vt), level - most_vt);
	else if (debt_ns(a, level) > MAX_STRETCH_NS)
		a->vtime = level + most_vt;
	a->share = share;
	if (a->class == CLASS_URGENT && !has_credit_for(a, level, at_least(a->left_ns, QUANTUM_NS)))
		a->class = CLASS_NORMAL;
}

/* @heir takes over the lag that @a has, as time and not as vtime, since their shares may differ. */
static inline void account_inherit(struct account *heir, u64 heir_level, const struct account *a,
				   u64 level)
{
	heir->vtime = heir_level + to_vt(debt_ns(a, level), heir->share) -
		      to_vt(credit_ns(a, level), heir->share);
}

/*
 * The one slice: what the task is expected to use, within the bounds. That is the longer of its
 * last two bursts, since many tasks alternate between taking a request and working on it. A task
 * that stays busy thus asks for twice as much each time. The eighth on top lets it finish.
 */
static inline void account_renew(struct account *a, u64 shortest_ns, u64 longest_ns)
{
	u64 expected_ns = at_least(a->burst_ns, a->last_burst_ns);

	a->slice_ns = at_most(at_least(expected_ns + expected_ns / 8, shortest_ns), longest_ns);
	a->left_ns = a->slice_ns;
	if (a->class == CLASS_BOOSTED)
		a->class = CLASS_NORMAL;
}

/*
 * It has woken, and has a new slice. Urgency follows an @event for as long as there is credit. No
 * slice is ended before a quantum, so a shorter one is only for a task that could pay for that.
 */
static inline void account_wake(struct account *a, u64 level, bool event)
{
	bool covered = has_credit_for(a, level, at_least(a->slice_ns, QUANTUM_NS));

	if (!covered)
		a->slice_ns = a->left_ns = at_least(a->slice_ns, QUANTUM_NS);
	a->class = event && covered ? CLASS_URGENT : CLASS_NORMAL;
	a->last_burst_ns = a->burst_ns;
	a->burst_ns = 0;
}

/* The rest of the slice is given up. The lag stays. */
static inline void account_end_slice(struct account *a)
{
	a->left_ns = 0;
	a->class = CLASS_NORMAL;
}

/* A timer goes by the clock and a slice by run time, so a sliver that is left does not count. */
static inline bool is_slice_over(const struct account *a)
{
	return a->left_ns <= a->slice_ns / 16;
}

/* How much longer it is likely to run: the rest of its last burst, or else as long again. */
static inline u64 remaining_ns(const struct account *a)
{
	return a->last_burst_ns > a->burst_ns ? a->last_burst_ns - a->burst_ns : a->burst_ns;
}

/* Has it run for so long since it woke that it is not about to sleep? */
static inline bool is_hog(const struct account *a)
{
	return a->burst_ns > SLICE_NS;
}
