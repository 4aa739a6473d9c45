/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Holding tasks back for cpu.max; quota.h says when.
 *
 * A throttled task waits in a second queue of its CPU, in order of when it is next to be looked at.
 * The CPU's timer has it do that from dispatch(), so nothing runs while nothing is throttled.
 */
#pragma once

#include "../core/timer.bpf.h"
#include "member.bpf.h"

/* How soon a throttled task notices a signal or a raised quota. */
#define THROTTLE_CHECK_NS (40 * MSEC)

/* What all the quotas above a task say. */
struct allowance {
	u64 now;
	u64 start_at;  /* when it may run */
	u64 runway_ns; /* and for how long, if that is now */
	u64 limiter;   /* the group that has spent furthest ahead */
	u64 paid_at;   /* of that group */
	bool overdrawn;
};

/* Take @ran_ns out of one group's quota, and return the next that has one. */
__noinline u64 spend_in_group(u64 id, u64 ran_ns, struct allowance *out __arg_nonnull)
{
	struct group *g = group(id);
	u64 paid_at, runners;

	if (!g)
		return ROOT_GROUP;
	if (!g->quota.quota_us)
		return g->next_limiter;
	paid_at = READ_ONCE(g->paid_at);
	if (ran_ns) {
		/* If this fails, another CPU has just done it. */
		__sync_val_compare_and_swap(&g->paid_at, paid_at,
					    quota_expire(&g->quota, paid_at, out->now));
		paid_at = __sync_add_and_fetch(&g->paid_at, quota_cost_ns(&g->quota, ran_ns));
	}
	out->start_at = time_later(out->start_at, quota_step_at(&g->quota, paid_at));
	/* A pod and its one container have the same quota, and a tie belongs to the inner. */
	if (!out->limiter || time_after(paid_at, out->paid_at + g->quota.step_ns)) {
		out->limiter = id;
		out->paid_at = paid_at;
	}
	runners = at_most(time_delta(g->width, 0) / UNIT, nr_cpus);
	if (time_after(out->start_at, out->now))
		out->overdrawn |= quota_is_overdrawn(&g->quota, paid_at, out->now);
	else
		out->runway_ns = at_most(out->runway_ns,
					 quota_runway_ns(&g->quota, paid_at, runners, out->now));
	return g->next_limiter;
}

/* Take @ran_ns, which may be 0, out of each quota from group @id up. Returns whether one is spent.
 */
__noinline bool spend_quota(u64 id, u64 ran_ns, struct allowance *out __arg_nonnull, u64 now)
{
	*out = (struct allowance){ now, now, NEVER_NS };
	while (id != ROOT_GROUP && can_loop)
		id = spend_in_group(id, ran_ns, out);
	return time_after(out->start_at, now);
}

/* Kernel threads are exempt, and a task that has been killed is soon done. */
static __always_inline bool is_limited(const struct task_struct *p, const struct task_ctx *t)
{
	return t->member.limiter != ROOT_GROUP && !(p->flags & PF_KTHREAD) && !is_dying_task(p);
}

static __always_inline bool is_over_quota(const struct task_struct *p, const struct task_ctx *t,
					  u64 now)
{
	struct allowance allowance;

	return is_limited(p, t) && spend_quota(t->member.limiter, 0, &allowance, now);
}

/* Every CPU of a group writes its timestamp, so each saves up this much of its quick switches. */
#define UNPAID_NS (QUANTUM_NS / 2)

__noinline int pay_quota(struct cpu_throttle *own __arg_nonnull, u64 now)
{
	struct allowance allowance;

	spend_quota(own->payer, own->unpaid_ns, &allowance, now);
	own->unpaid_ns = 0;
	return 0;
}

static __always_inline void throttle_charge(const struct task_ctx *t, struct cpu_ctx *c, u64 ran_ns,
					    u64 now)
{
	struct cpu_throttle *own = &c->throttle;

	if (t->member.limiter == ROOT_GROUP)
		return;
	if (own->unpaid_ns && own->payer != t->member.limiter)
		pay_quota(own, now);
	own->payer = t->member.limiter;
	if ((own->unpaid_ns += ran_ns) >= UNPAID_NS)
		pay_quota(own, now);
}

/* Partners under one quota go on in the turn that it has allowed to the first of them. */
static __always_inline bool shares_allowance(const struct task_ctx *t, const struct cpu_ctx *c)
{
	return c->shown.turn.shared && c->shown.turn.limited &&
	       c->throttle.payer == t->member.limiter;
}

static void check_throttled_at(struct cpu_ctx *c, u64 at)
{
	c->throttle.check_at =
		(c->throttle.check_at ? time_earlier(c->throttle.check_at, at) : at) | 1;
}

/*
 * The key for the queue of throttled tasks. Among very many, each is looked at less often for a
 * signal, so that it costs no more in all.
 */
static u64 next_check_at(struct cpu_ctx *c, u64 start_at, u64 now)
{
	u64 most_ns = at_least(THROTTLE_CHECK_NS,
			       scx_bpf_dsq_nr_queued(throttled_queue_of(c)) * QUANTUM_NS);
	u64 at = time_earlier(start_at, now + most_ns);

	check_throttled_at(c, at);
	return at;
}

/* Has the moment come? If so it is forgotten, and whatever stays throttled sets it again. */
static __always_inline bool take_throttle_check(struct cpu_ctx *c, u64 now)
{
	if (!c->throttle.check_at || time_before(now + USEC, c->throttle.check_at))
		return false;
	c->throttle.check_at = 0;
	return true;
}

/* The task stays in its group's load, so that the others' shares stay as well. */
static __always_inline void throttle(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	count(throttles);
	set_state(t, c, STATE_THROTTLED);
	if (!t->member.stake.claim)
		settle(t, c, true, now);
}

static void unthrottle(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	count_by(throttled_ns, time_delta(now, t->since));
	set_state(t, c, STATE_WAITING);
}
