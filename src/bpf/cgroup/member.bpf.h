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
	struct task_member *m = &t->member;
	u32 claim = runnable ? claim_in_group(m->group, t->weight, UNIT) : 0;
	struct visit v = {
		.now = now,
		.ran_ns = m->ran_ns,
		.active_ns = at_most(m->active_ns, METER_NS),
		.load = (s64)claim - m->claim,
		.width = (claim ? UNIT : 0) - (m->claim ? UNIT : 0),
		.share = share_of_weight(t->weight),
		.weight = t->weight,
	};

	v.earning = meter_add(&m->earning, v.active_ns * v.weight, now);
	visit_groups(m->group, &v);
	m->settled_at = now;
	m->ran_ns = m->active_ns = 0;
	m->claim = claim;
	m->idle = v.idle;
	m->limiter = v.limiter;
	if (runnable)
		set_share(t, c, v.share);
	return 0;
}

__noinline int change_group(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			    struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u64 old = t->member.group;

	settle(t, c, false, now);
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
	const struct task_member *m = &t->member;
	bool due = (m->group != ROOT_GROUP || m->astray) &&
		   !time_before(now, m->settled_at + period_ns);

	if (m->serial != group_serial_of(p) || (due && m->astray))
		change_group(p, t, c, now);
	else if (due)
		settle(t, c, true, now);
}

/* The same for a waiter, which is queued again if its group changes. */
static __always_inline void member_refresh(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	if (t->member.group != ROOT_GROUP && !time_before(now, t->member.settled_at + SETTLE_NS))
		settle(t, c, true, now);
}

static __always_inline void member_charge(struct task_ctx *t, u64 ran_ns)
{
	t->member.ran_ns += ran_ns;
}

/* A sleeper counts in its group's load for as long as it takes to earn its last burst back. */
static __always_inline void member_wake(struct task_ctx *t, u64 now)
{
	const struct account *a = &t->account;
	const struct cpu_ctx *home;

	if (t->member.group == ROOT_GROUP || t->state != STATE_ASLEEP || !(home = cpu_ctx(t->cpu)))
		return;
	t->member.active_ns += earning_ns(time_delta(now, t->since), to_vt(a->burst_ns, a->share),
					  time_delta(level_of(home), t->member.left_at) +
						  to_vt(idle_sleep_ns(t, home, now), a->share));
}

static __always_inline void member_sleep(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	t->member.left_at = level_of(c);
	if (t->member.claim)
		settle(t, c, false, now);
	else
		t->member.active_ns += time_delta(now, t->since);
}
