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
 * The distance from the level is the task's lag. Only two things change it: running, and the level
 * moving on. A move between CPUs carries it along, and a sleeper's credit is bounded.
 */
#pragma once

#include "weight.h"

/* Just short of the wrap, so that every run crosses it and a raw comparison fails at once. */
#define VTIME_START (0 - MAX_DEBT_NS)
/* Further than any lag reaches, which is MAX_DEBT_NS at the least share. */
#define URGENT_VT (1ULL << 52)

/* One CPU's side of the accounts. */
struct runq {
	u64 level;
	u64 load;
};

enum priority {
	PRIORITY_NONE,
	PRIORITY_URGENT, /* woken by an event, with the credit for what it asks; see wake.h */
	PRIORITY_LOAN,	 /* given a turn that it has not earned, and will pay for afterwards */
};

struct account {
	u64 vtime;
	u64 share;
	u64 burst_ns;	   /* run since it woke */
	u64 last_burst_ns; /* and between the two sleeps before */
	u64 request_ns;	   /* the length of its turn */
	u64 left_ns;	   /* what is left of that */
	enum priority priority;
};

static inline u64 to_vt(u64 ns, u64 share)
{
	return at_most(ns, MAX_CHARGE_NS) * NICE_0_SHARE / at_least(share, MIN_SHARE);
}

/* Saturates at MAX_CHARGE_NS. */
static inline u64 to_ns(u64 vt, u64 share)
{
	return at_most(vt, to_vt(MAX_CHARGE_NS, share)) * share / NICE_0_SHARE;
}

/* Positive for credit. */
static inline s64 lag_vt(const struct account *a, u64 level)
{
	return time_offset(level, a->vtime);
}

static inline u64 debt_ns(const struct account *a, u64 level)
{
	return to_ns(time_delta(a->vtime, level), a->share);
}

static inline bool is_eligible(const struct account *a, u64 level)
{
	return !time_after(a->vtime, level);
}

static inline bool has_credit_for(const struct account *a, u64 level, u64 ns)
{
	return !time_after(a->vtime + to_vt(ns, a->share), level);
}

/* Would it still be eligible after its whole turn? */
static inline bool is_covered(const struct account *a, u64 level)
{
	return has_credit_for(a, level, a->left_ns);
}

/*
 * The key of the queues. It moves on with the task's vtime, so a long turn never comes to outrank
 * a short one by being nearly over. The quarter that it may gain lets a task that was interrupted
 * come back to a warm cache. No turn counts as shorter than a quantum, since none is ended sooner.
 * Tasks with a priority come before all others, in order of the part of their share that they ask.
 */
static inline u64 deadline_of(const struct account *a, u64 level)
{
	u64 turn_ns = at_least(a->left_ns, a->request_ns - a->request_ns / 4);

	if (a->priority == PRIORITY_LOAN)
		return level - URGENT_VT;
	if (a->priority == PRIORITY_URGENT)
		return level - URGENT_VT + to_vt(at_least(a->request_ns, a->burst_ns), a->share);
	return a->vtime + to_vt(at_least(turn_ns, QUANTUM_NS), a->share);
}

/*
 * Charge a task for @ran_ns, and move its CPU's level.
 *
 * The level stands still while a task spends more credit than taking turns gives it, and during a
 * loan. Others were charged nothing when that credit was earned, and are owed nothing for it now.
 * If they were, their own credit would grow without end, and in time outrank every sleeper's.
 */
static inline void account_charge(struct account *a, struct runq *q, u64 ran_ns)
{
	u64 usual_vt = to_vt(at_least(a->request_ns / 2, QUANTUM_NS), a->share);
	u64 spare_vt = time_delta(q->level - usual_vt, a->vtime);

	if (a->priority != PRIORITY_LOAN)
		q->level += to_vt(ran_ns - at_most(to_ns(spare_vt, a->share), ran_ns), q->load);
	a->vtime = time_earlier(a->vtime + to_vt(ran_ns, a->share),
				q->level + to_vt(MAX_DEBT_NS, a->share));
	a->burst_ns = at_most(a->burst_ns + ran_ns, MAX_CHARGE_NS);
	a->left_ns -= at_most(ran_ns, a->left_ns);
	if (a->priority == PRIORITY_URGENT && a->burst_ns > SHORT_SLICE_NS)
		a->priority = PRIORITY_NONE;
}

/* The one rule for a change of CPU: the lag goes with the task. */
static inline void account_move(struct account *a, u64 from_level, u64 to_level)
{
	a->vtime += time_offset(to_level, from_level);
}

/*
 * The most credit that a task can bring to a CPU whose other tasks weigh @load: what its part of
 * that CPU comes to in CREDIT_NS. So a thousand sleepers can bring no more than a few.
 */
static inline u64 max_credit_vt(const struct account *a, u64 load)
{
	return to_vt(CREDIT_NS, at_least(load, a->share));
}

/*
 * A task becomes runnable on @q. If its CPU has idled since it left, nobody wanted that time. Its
 * debt is then cleared, and it earns for the @idle_ns of its sleep, in which the level stood still.
 */
static inline void account_return(struct account *a, const struct runq *q, u64 idle_ns)
{
	if (idle_ns)
		a->vtime = time_earlier(a->vtime, q->level) -
			   to_vt(at_most(idle_ns, CREDIT_NS), a->share);
	a->vtime = time_later(a->vtime, q->level - max_credit_vt(a, q->load));
}

/*
 * A new share leaves the vtime alone, so that one which flickers gains and loses nothing. But a
 * debt that was run up at a far smaller share would take far too long to pay, and is converted.
 */
static inline void account_reweigh(struct account *a, u64 level, u64 share)
{
	if (share / 4 > a->share && !is_eligible(a, level))
		a->vtime = level + to_vt(debt_ns(a, level), share);
	a->share = share;
	if (a->priority == PRIORITY_URGENT && !is_covered(a, level))
		a->priority = PRIORITY_NONE;
}

/* @heir takes over the lag that @a has, as time and not as vtime, since their shares may differ. */
static inline void account_inherit(struct account *heir, u64 heir_level, const struct account *a,
				   u64 level)
{
	heir->vtime = heir_level + to_vt(debt_ns(a, level), heir->share) -
		      to_vt(to_ns(time_delta(level, a->vtime), a->share), heir->share);
}

/* The longest turn for @share of @load. A small share would otherwise come in distant lumps. */
static inline u64 longest_turn_ns(u64 slice_ns, u64 share, u64 load)
{
	u64 part_ns = slice_ns * ROOMY_TASKS * at_most(share, load) / at_least(load, 1);

	return at_most(at_least(part_ns, QUANTUM_NS), slice_ns);
}

/* The turn after which a task at its share is eligible again within a short slice. */
static inline u64 brisk_turn_ns(u64 share, u64 load)
{
	u64 part_ns = SHORT_SLICE_NS * share / at_least(time_delta(load, share), 1);

	return at_most(at_least(part_ns, QUANTUM_NS), SHORT_SLICE_NS);
}

static inline u64 expected_ns(const struct account *a)
{
	return at_least(a->burst_ns, a->last_burst_ns);
}

/*
 * Begin a turn. A task is expected to run for as long again as it has since it woke, so one that
 * stays busy asks for twice as much each time. A wakee asks for the longer of its last two bursts,
 * since many tasks alternate between taking a request and working on it.
 */
static inline void account_renew(struct account *a, u64 shortest_ns, u64 longest_ns)
{
	a->request_ns = a->left_ns = at_most(at_least(expected_ns(a), shortest_ns), longest_ns);
	if (a->priority == PRIORITY_LOAN)
		a->priority = PRIORITY_NONE;
}

static inline void account_lend(struct account *a)
{
	a->request_ns = a->left_ns = QUANTUM_NS;
	a->priority = PRIORITY_LOAN;
}

/* Is its debt under @limit_ns? */
static inline bool can_borrow(const struct account *a, u64 level, u64 limit_ns)
{
	return time_before(a->vtime, level + to_vt(limit_ns, a->share));
}

/* The rest of the turn is given up. The lag stays. */
static inline void account_end_turn(struct account *a)
{
	a->left_ns = 0;
	a->priority = PRIORITY_NONE;
}

/* For time that the task ran in another class, while the level stood still. */
static inline void account_pay(struct account *a, u64 ran_ns)
{
	a->vtime += to_vt(ran_ns, a->share);
}

/* Give it as much as brings its deadline within @wait_ns of the CPU's time. */
static inline void account_hasten(struct account *a, const struct runq *q, u64 wait_ns)
{
	a->vtime -= time_delta(deadline_of(a, q->level), q->level + to_vt(wait_ns, q->load));
}
