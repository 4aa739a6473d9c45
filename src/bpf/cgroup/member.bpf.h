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
		.active_ns = m->active_ns,
		.load = (s64)claim - m->claim,
		.width = (claim ? UNIT : 0) - (m->claim ? UNIT : 0),
		.share = share_of_weight(t->weight),
		.weight = t->weight,
	};

	v.earning = meter_add(&m->earning, v.active_ns * v.weight, now) + m->handed;
	visit_groups(m->group, &v);
	m->settled_at = now;
	m->ran_ns = m->active_ns = m->handed = 0;
	m->claimed_at = m->claim ? m->claimed_at : now;
	m->least_share = m->claim ? at_most(m->least_share, v.share) : v.share;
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

/*
 * The members of a group that wake together do so one by one, and the first would each find the
 * load small: n of them would take 1 + 1/2 + ... + 1/n times the group's share. A closed loop does
 * that without end, so a task in one wakes with no more than it had in the thick of its last burst.
 *
 * A hog's child has no claim until its second visit. Most are soon gone, and until then they would
 * hold their parent's share and leave it unused.
 */
static __always_inline void member_wake(struct task_struct *p, struct task_ctx *t,
					struct cpu_ctx *c, u64 now)
{
	u64 group = t->member.group, least_share = t->member.least_share;

	member_update(p, t, c, SETTLE_NS, now);
	if (t->state == STATE_NEW && t->member.by_hog && t->member.claim)
		settle(t, c, false, now);
	if (group != ROOT_GROUP && group == t->member.group && !t->wake.origin.at)
		set_share(t, c, at_most(t->account.share, least_share));
}

/* The same for a waiter, which is queued again if its group changes. */
static __always_inline void member_refresh(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	if (t->member.group != ROOT_GROUP && !time_before(now, t->member.settled_at + SETTLE_NS))
		settle(t, c, true, now);
}

/* A member that wakes another is about to sleep, so the two must not both count in its share. */
static __always_inline void member_hand_over(const struct task_ctx *waker, struct task_ctx *t)
{
	t->member.by_hog = is_hog(&waker->account);
	if (t->member.group != ROOT_GROUP)
		t->member.handed = waker->member.group == t->member.group && !t->member.by_hog
					   ? waker->member.claim
					   : 0;
}

/* @t has run for @ran_ns at the present load of @c. */
static __always_inline void member_charge(struct task_ctx *t, const struct cpu_ctx *c, u64 ran_ns)
{
	if (t->member.group == ROOT_GROUP)
		return;
	t->member.ran_ns += ran_ns;
	t->member.due_ns += to_ns(to_vt(ran_ns, t->account.share), load_of(c));
}

/*
 * Invariant: a member counts in its group's load for as long as its bursts take at its share.
 *
 * A busy task has a claim there, which does just that. A sleeper's burst takes less if it had
 * credit or leaves a debt, and more if it was passed over, and it may have had no claim at all. So
 * it reports the difference, whether it naps or exits, and the group pays for what it has really
 * had.
 */
static __always_inline void member_sleep(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	struct task_member *m = &t->member;
	u64 due_ns = m->due_ns, claimed_ns = m->claim ? time_delta(now, m->claimed_at) : 0;

	if (m->group == ROOT_GROUP)
		return;
	m->due_ns = 0;
	if (t->account.burst_ns < METER_NS)
		m->active_ns += at_most(time_delta(due_ns, claimed_ns), METER_NS) -
				at_most(time_delta(claimed_ns, due_ns), METER_NS);
	if (m->claim)
		settle(t, c, false, now);
}
