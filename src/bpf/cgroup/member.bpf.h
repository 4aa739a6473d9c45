/* SPDX-License-Identifier: GPL-2.0-only */
/* A task's dealings with its groups: which it is in, what it tells them, and its share. */
#pragma once

#include "hierarchy.bpf.h"

/* A task visits its groups at most this often, which keeps them off quick switches. */
#define SETTLE_NS (4 * MSEC)

static __always_inline enum rank rank_of(const struct task_ctx *t)
{
	return t->member.idle ? RANK_IDLE : t->rank;
}

static bool is_in_cgroup(const struct task_ctx *t)
{
	return t->member.group != ROOT_GROUP && !(t->member.group & AUTOGROUP);
}

/*
 * Tell a task's groups what it has done, and whether it is @runnable, and take its share from
 * them. @c is its CPU.
 */
__noinline int settle(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
		      bool runnable, u64 now)
{
	u64 price = load_under(price_of(&c->price), pressure_on(c->id));
	struct task_member *m = &t->member;
	struct visit v = {
		.now = now,
		.ran_ns = metered_ns(m->ran_ns, time_delta(now, m->stake.at)),
		.due_ns = to_vt(at_least(to_ns(m->ran_ns, price), m->least_ns), t->account.share),
		.width = runnable ? UNIT : 0,
		.share = share_of_weight(t->weight),
		.weight = t->weight,
		.holder = t->boost.holder && is_in_load(t),
		.wakes = t->state <= STATE_ASLEEP,
		.idled = time_after(c->shown.idled_at, m->stake.at),
		.busy = t->account.burst_ns >= METER_NS,
	};

	visit_groups(m->group, &m->stake, &v);
	m->stake.at = now;
	m->ran_ns = m->least_ns = 0;
	m->idle = v.idle;
	t->account.cohort = cohort_of(m->group, t->weight);
	m->limiter = v.limiter;
	set_share(t, c, v.share);
	return 0;
}

__noinline int change_group(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			    struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u64 old = t->member.group;

	settle(t, c, false, now);
	t->member.stake = (struct stake){ .at = now };
	t->member.serial = group_serial_of(p);
	t->member.group = group_join(task_group_of(p), &t->member.astray, now);
	group_leave(old);
	settle(t, c, true, now);
	return 0;
}

/* Follow a runnable task into another group, and settle if it has not for @period_ns. */
static __always_inline void member_update(struct task_struct *p, struct task_ctx *t,
					  struct cpu_ctx *c, u64 period_ns, u64 now)
{
	struct task_member *m = &t->member;
	bool due =
		(m->group != ROOT_GROUP || m->astray) && !time_before(now, m->stake.at + period_ns);

	if (m->serial != group_serial_of(p) || (due && m->astray))
		change_group(p, t, c, now);
	else if (due)
		settle(t, c, true, now);
}

/*
 * The same for a waiter, which is queued again if its group changes. One that waits by yielding
 * leaves its group's share to those that have work, as a sleeper does.
 */
static __always_inline void member_refresh(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	if (t->member.group != ROOT_GROUP && !time_before(now, t->member.stake.at + SETTLE_NS))
		settle(t, c, !t->wake.gave_way, now);
}

/* Unless it borrows, it pays the load at least, or a CPU with only its own group would be free. */
static __always_inline void member_charge(struct task_ctx *t, struct cpu_ctx *c, u64 ran_ns)
{
	price_charge(&c->price, &t->account, &c->shown.runq, ran_ns);
	t->member.ran_ns += ran_ns;
	if (t->member.group != ROOT_GROUP && !is_borrowing(&t->account, &c->shown.runq))
		t->member.least_ns += to_ns(ran_ns, load_of(c));
}

static __always_inline void member_sleep(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	if (t->member.stake.claim)
		settle(t, c, false, now);
}
