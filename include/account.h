/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A task's account with its CPU: what it has had, what it is owed, and where it stands in the
 * queue.
 *
 * A task's vtime grows by the time that it runs, divided by its share. Its CPU's level grows by the
 * same time, divided by the load, which is the sum of the shares of all that are runnable there. So
 * the level is the vtime that each of them would have if the CPU could be divided exactly, and the
 * distance from it is the task's lag: credit behind the level, and debt ahead of it.
 *
 * Invariant: credit is borrowed, and never made.
 *
 * A sleeper's vtime stands still, so it wakes with credit, and is urgent while it spends that. But
 * nobody was charged when that credit was earned, and any number of sleepers can each bring their
 * own. So what urgent tasks take from the others comes out of the CPU's one pool, and the level
 * stands still meanwhile. When the pool is empty nobody is urgent, and the level moves for all that
 * is run, which gives each waiter its exact share.
 *
 * The pool is the account of all the CPU's sleepers together. If they weigh S when they run and the
 * others weigh L, the others have the CPU for a time t while the level gains t / L, and that earns
 * the pool t * S / L. The others thus get L / (L + S) of the CPU at least, as they would if the
 * sleepers that are runnable at once never slept. And they wait no longer than the pool lasts.
 *
 * Closed loops of tasks may use only half of the pool. To the sleepers that use the other half they
 * are among the others, so S is the sum of what each of the two kinds has runnable at once.
 */
#pragma once

#include "weight.h"

/* Just short of the wrap, so that every run crosses it and a raw comparison fails at once. */
#define VTIME_START (0 - MAX_DEBT_NS)
/* Further than any lag reaches, which is MAX_DEBT_NS at the least share. */
#define URGENT_VT (1ULL << 52)
/* A frame at 60 Hz. With the reserve and a slice, it is under the 30 ms that a task may wait. */
#define POOL_NS (20 * MSEC)
/* What only a light task may borrow beyond that; see loan_for(). */
#define RESERVE_NS (5 * MSEC)
/* Bursts, or shares, that differ by less than this factor count as equal. */
#define EQUAL_FACTOR 4

/* One CPU's side of the accounts. */
struct runq {
	u64 level;
	u64 load;
	u64 urgent_load;   /* the part of the load that is urgent */
	u64 lent_ns;	   /* out of the pool */
	u64 sleepers_load; /* S above: the urgent load, averaged over the time that was lent */
	u64 served_ns;	   /* to urgent tasks, since another last ran */
	u64 deferred_ns;   /* that partners have run, and the level and the pool have yet to see */
};

enum run_class {
	CLASS_FAIR,
	CLASS_DEFERRED, /* it got the CPU with no pick; see account_charge_deferred() */
	CLASS_REFUSED,	/* it had credit, but the pool was empty */
	CLASS_BOOSTED,	/* it has a slice that it has not earned; see boost.h */
	CLASS_URGENT,
};

struct account {
	u64 vtime;
	u64 share;
	u64 cohort;   /* names its group and its weight; see share_beside() */
	u64 key;      /* its place in the queue, if it is boosted or urgent */
	u64 burst_ns; /* run since it woke */
	u64 usual_ns; /* the average of its bursts, or 0 before the first */
	u64 slice_ns;
	u64 left_ns;	/* of that slice */
	s64 owed_ns;	/* for its changes of CPU; see account_compensate() */
	u64 loan_ns;	/* it may borrow until the pool has lent this much; see loan_for() */
	u64 light_load; /* of the heaviest CPU on which it would be light */
	u32 grain_ns;	/* the shortest turn that can be ended on time, if that is over a quantum */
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

static inline void cap_debt(struct account *a, u64 level)
{
	if (time_after(a->vtime, level))
		a->vtime = time_earlier(a->vtime, level + to_vt(MAX_DEBT_NS, a->share));
}

static inline bool is_urgent(const struct account *a)
{
	return a->class == CLASS_URGENT;
}

/* Does it run ahead of others, on @q? */
static inline bool is_borrowing(const struct account *a, const struct runq *q)
{
	return is_urgent(a) && q->load > q->urgent_load;
}

/* Does it want little, and seldom? See loan_for(). */
static inline bool is_light(const struct account *a)
{
	return is_urgent(a) && a->loan_ns > POOL_NS;
}

/* Has it run for so long since it woke that it is not about to sleep? */
static inline bool is_hog(const struct account *a)
{
	return a->burst_ns > SLICE_NS;
}

static inline u64 usual_ns(const struct account *a)
{
	return a->usual_ns ? a->usual_ns : a->slice_ns;
}

/* What it is likely to want of its slice: its usual burst or, past that, as much again. */
static inline u64 request_ns(const struct account *a)
{
	return at_most(at_least(usual_ns(a), a->burst_ns), at_most(a->left_ns, a->slice_ns));
}

static inline u64 least_turn_ns(const struct account *a)
{
	return at_least(a->grain_ns, QUANTUM_NS);
}

/*
 * How long a turn it gets if it is not urgent. Its deadline pays for all of that, or a crowd of
 * tasks that each ask for little could keep the others waiting. Most bursts fit in twice the usual
 * one. A new task begins with a quantum, so that one with a short life does not wait for a slice.
 */
static inline u64 grant_ns(const struct account *a)
{
	u64 wanted_ns = 2 * at_least(a->usual_ns, a->burst_ns);

	return at_most(at_least(wanted_ns, least_turn_ns(a)), a->left_ns);
}

/* May it run? A slice that has begun may be finished, so an interruption costs it nothing more. */
static inline bool is_due(const struct account *a, u64 level)
{
	return !time_after(a->vtime, level) || a->class >= CLASS_BOOSTED ||
	       a->left_ns < a->slice_ns;
}

/* The vtime that it will have at the end of that turn. */
static inline u64 deadline_of(const struct account *a)
{
	return a->vtime + to_vt(grant_ns(a), a->share);
}

/* Urgent tasks come first, then boosted ones, and then the rest by their deadlines. */
static inline u64 key_of(const struct account *a)
{
	return a->class >= CLASS_BOOSTED ? a->key : deadline_of(a);
}

/* It has credit that the pool cannot honour, and loses that. */
static inline void account_refuse(struct account *a, u64 level)
{
	a->class = CLASS_REFUSED;
	a->loan_ns = at_most(a->loan_ns, POOL_NS);
	a->vtime = time_later(a->vtime, level);
}

static inline bool must_refuse(const struct account *a, const struct runq *q)
{
	return is_urgent(a) && q->lent_ns >= a->loan_ns;
}

/*
 * Invariant: among tasks with credit, the first to come is served first.
 *
 * An urgent task's key is when it would finish if it began now, on a clock that runs while urgent
 * tasks do. So a later one passes it only if it is so much shorter that it would still finish
 * first.
 *
 * A task that overruns its request keeps its key, for up to a slice. A light one could preempt it,
 * and must not queue behind it when a third has the CPU. A closed loop is always short and always
 * there, and must not pass a frame again and again. So a task counts as having come earlier by as
 * much as it may borrow.
 */
static inline void account_line_up(struct account *a, const struct runq *q)
{
	a->key = q->level - URGENT_VT + q->served_ns + to_vt(request_ns(a), a->share) - a->loan_ns;
}

/*
 * The pool's side of a charge. A sleeper that was refused, or is in a closed loop, is using the
 * sleepers' share, so its time repays only what is beyond its own reach. Two
 * partners would otherwise take turns to borrow and to repay, and have that share twice.
 *
 * A turn may overdraw the pool, where only a tick can end it. More of that is kept than the last
 * moments of the turn can repay, or each would make room for the next.
 */
static inline void pool_charge(struct runq *q, const struct account *a, u64 ran_ns, bool borrows)
{
	u64 span_ns = at_most(ran_ns, SLICE_NS), load = at_least(q->urgent_load, a->share);
	bool sleeper = a->class == CLASS_REFUSED || (a->loan_ns < POOL_NS && !is_hog(a));
	u64 owed_ns = time_delta(q->lent_ns, sleeper ? a->loan_ns : 0);

	if (borrows || a->class == CLASS_REFUSED)
		q->sleepers_load =
			(q->sleepers_load * SLICE_NS + load * span_ns) / (SLICE_NS + span_ns);
	if (borrows)
		q->lent_ns = at_most(q->lent_ns + ran_ns, POOL_NS + RESERVE_NS + SLIVER_NS);
	else if (owed_ns)
		q->lent_ns -= at_most(to_ns(to_vt(ran_ns, q->load), q->sleepers_load), owed_ns);
}

/* Nobody wanted the time for which the CPU has idled, so that repays the pool. */
static inline void pool_rest(struct runq *q, u64 idle_ns)
{
	q->lent_ns -= at_most(idle_ns, q->lent_ns);
}

/*
 * Charge a task for @ran_ns, and move its CPU's level. What it is owed, or owes, is settled with
 * its rivals at half that rate, so that nobody has to wait for all of it at once. If it has none,
 * its CPU falls behind the others or gets ahead, and so hands the matter on to them.
 */
static inline void account_charge(struct account *a, struct runq *q, u64 ran_ns)
{
	s64 free_ns = within(a->owed_ns, ran_ns / 2);
	u64 paid_vt = to_vt(ran_ns - free_ns, a->share), turn_ns = ran_ns + q->deferred_ns;
	bool borrows = is_borrowing(a, q);

	/*
	 * Tasks that leave in debt put the level ahead of those that stay. It waits for one that is
	 * more than a slice behind, or newcomers would start further and further back.
	 */
	if (!borrows && (is_urgent(a) || !time_before(a->vtime + paid_vt, q->level) ||
			 credit_ns(a, q->level) <= ran_ns + at_least(a->slice_ns, SLICE_NS)))
		q->level += to_vt(turn_ns - free_ns, q->load);
	pool_charge(q, a, turn_ns, borrows);
	q->served_ns = borrows ? q->served_ns + turn_ns : 0;
	q->deferred_ns = 0;
	a->vtime += paid_vt;
	a->owed_ns -= free_ns;
	a->burst_ns += ran_ns;
	a->left_ns -= at_most(ran_ns, a->left_ns);
	cap_debt(a, q->level);
	/*
	 * That leaves a long slice with a deadline in the past, and all of its rest would go before
	 * a newcomer. So the slice grows instead, and the task catches up a turn at a time.
	 */
	if (a->class == CLASS_FAIR && a->left_ns > SLICE_NS)
		a->left_ns = at_least(a->left_ns, credit_ns(a, q->level) + SLICE_NS / 2);
	if (!is_urgent(a))
		return;
	if (a->burst_ns > QUANTUM_NS)
		a->loan_ns = at_most(a->loan_ns, POOL_NS);
	if (must_refuse(a, q)) {
		account_refuse(a, q->level);
	} else if (!time_before(a->vtime, q->level) ||
		   (is_hog(a) && a->burst_ns > EQUAL_FACTOR * usual_ns(a))) {
		/* A task that runs alone spends no credit, and must not stay urgent for ever. */
		a->class = CLASS_FAIR;
		a->vtime = time_later(a->vtime, q->level);
	}
}

/* What its share comes to while it settles in that way. */
static inline u64 settling_share(const struct account *a)
{
	return a->share * SLICE_NS / (SLICE_NS - within(a->owed_ns, SLICE_NS / 2));
}

/*
 * Credit and order matter only to a pick. So a wakee that needs none, because its CPU is idle or it
 * follows its partner, has its account left as it was until a pick, a tick or another task comes.
 * If it sleeps before that, this is its whole charge. Partners who keep @rivals waiting each pay
 * for their own time, and the last of them shows the level and the pool all of it.
 */
static inline void account_charge_deferred(struct account *a, struct runq *q, u64 ran_ns,
					   bool rivals)
{
	a->burst_ns += ran_ns;
	if (rivals) {
		a->vtime += to_vt(ran_ns, a->share);
		q->deferred_ns += ran_ns;
	} else {
		q->level += to_vt(ran_ns, a->share);
		pool_rest(q, ran_ns);
	}
}

/* For time that the level did not see: it ran in another class, or another task ran for it. */
static inline void account_pay(struct account *a, u64 level, u64 ran_ns)
{
	a->vtime += to_vt(ran_ns, a->share);
	cap_debt(a, level);
}

/* The one rule for a change of CPU: the lag goes with the task. */
static inline void account_move(struct account *a, u64 from_level, u64 to_level)
{
	a->vtime += to_level - from_level;
	a->key += to_level - from_level;
}

/*
 * A sleeper becomes runnable on @q. It keeps the credit that its part of that CPU comes to in
 * CREDIT_NS, or a quantum.
 *
 * If its CPU has idled since it left, nobody wanted that time. Its debt is then cleared, and it
 * earns for the @idle_ns of its sleep, in which the level stood still.
 */
static inline void account_return(struct account *a, const struct runq *q, u64 idle_ns)
{
	u64 most_vt = at_least(to_vt(CREDIT_NS, at_least(q->load, a->share)),
			       to_vt(QUANTUM_NS, a->share));

	if (idle_ns)
		a->vtime = time_earlier(a->vtime, q->level) -
			   to_vt(at_most(idle_ns, CREDIT_NS), a->share);
	a->vtime = time_later(a->vtime, q->level - most_vt);
	cap_debt(a, q->level);
}

/* The vtime at which a task with @share has the lag of @a, as time, against @to_level. */
static inline u64 same_lag(const struct account *a, u64 level, u64 share, u64 to_level)
{
	return to_level + to_vt(at_most(debt_ns(a, level), MAX_DEBT_NS), share) -
	       to_vt(at_most(credit_ns(a, level), MAX_DEBT_NS), share);
}

/* The lag stays as time. Were it to stay as vtime, a greater share would make credit. */
static inline void account_reweigh(struct account *a, u64 level, u64 share)
{
	a->vtime = same_lag(a, level, share, level);
	a->share = share;
}

/* @heir has no more credit than @a has left. That goes by time, since their shares may differ. */
static inline void account_inherit(struct account *heir, u64 heir_level, const struct account *a,
				   u64 level)
{
	heir->vtime = time_later(heir->vtime, same_lag(a, level, heir->share, heir_level));
	heir->owed_ns = a->owed_ns;
}

/* A new slice. An urgent task lines up again. */
static inline void account_renew(struct account *a, const struct runq *q, u64 slice_ns)
{
	a->slice_ns = slice_ns;
	a->left_ns = at_least(slice_ns, least_turn_ns(a));
	if (is_urgent(a))
		account_line_up(a, q);
	else
		a->class = CLASS_FAIR;
}

/* Over some eight times; 0 stands for none yet. One long time must not be remembered for ever. */
static inline u64 average_with(u64 average_ns, u64 ns)
{
	ns = at_least(at_most(ns, EQUAL_FACTOR * SLICE_NS), 1);
	return average_ns ? (7 * average_ns + ns) / 8 : ns;
}

static inline void account_sleep(struct account *a)
{
	a->usual_ns = average_with(a->usual_ns, a->burst_ns);
}

/* The interrupt that began a chain of wake-ups. Each task hands it on to those that it wakes. */
struct origin {
	u64 at;	       /* or 0 in a closed loop */
	u64 period_ns; /* for which the first task had not been woken, or 0 if that is unknown */
};

/*
 * A chain that outlasts the pause before it feeds itself, like a ring or a server and its clients.
 * It has at least a slice. It has at most half of the pool, so a loop gains little by a stray
 * timer.
 */
static inline struct origin origin_by(struct origin origin, u64 now)
{
	u64 open_ns = at_least(at_most(origin.period_ns, POOL_NS / 2), SLICE_NS);

	return time_after(now, origin.at + open_ns) ? (struct origin){} : origin;
}

/*
 * A wakee is light if it wants no more than a quantum, and under half of its part of the CPU. That
 * part falls with the load, so this is the most at which it is light.
 */
static inline u64 light_load(const struct account *a, struct origin origin)
{
	if (usual_ns(a) > QUANTUM_NS)
		return 0;
	return a->share * at_most(origin.period_ns, NEVER_NS) / at_least(2 * usual_ns(a), 1);
}

/*
 * How much of the pool a wakee may use. A closed loop never stops borrowing, and a frame must not
 * find the pool empty for that, so it has only half. Nappers can still empty it. So the reserve is
 * for the first quantum of a light task.
 */
static inline u64 loan_for(const struct account *a, const struct runq *q, struct origin origin)
{
	if (!origin.at)
		return POOL_NS / 2;
	return at_least(q->load, a->share) <= a->light_load ? POOL_NS + RESERVE_NS : POOL_NS;
}

/* It has returned to @q. Credit goes only through the pool, so too little for a turn is lost. */
static inline void account_wake(struct account *a, const struct runq *q, u64 slice_ns,
				struct origin origin)
{
	a->class = CLASS_FAIR;
	a->burst_ns = 0;
	a->light_load = light_load(a, origin);
	a->loan_ns = loan_for(a, q, origin);
	account_renew(a, q, slice_ns);
	if (time_after(a->vtime + to_vt(at_most(request_ns(a), QUANTUM_NS), a->share), q->level)) {
		a->vtime = time_later(a->vtime, q->level);
		return;
	}
	a->class = CLASS_URGENT;
	account_line_up(a, q);
	if (must_refuse(a, q))
		account_refuse(a, q->level);
}

/* A timer goes by the clock and a slice by run time, so a sliver that is left does not count. */
static inline bool is_slice_over(const struct account *a)
{
	return a->left_ns <= SLIVER_NS;
}
