/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Where a task that is over its quota stops. Inside the kernel it may hold any lock, so it runs on
 * at its own share, and task work stops it on its return to user space. Its group pays afterwards.
 *
 * Before 6.18 BPF has no task work. A task is then throttled wherever it is, as in the fair class
 * of those kernels.
 */
#pragma once

#include "../cgroup/throttle.bpf.h"

struct exit {
	struct bpf_task_work work;
};

/* By the address of the task, from the first time that it needs one until it exits. */
DEFINE_HASH(exits, struct exit, 1);

static __always_inline void set_outside(const struct task_struct *p, struct task_ctx *t)
{
	t->boost.outside = true;
	t->boost.faults = faults_of(p) + 1;
}

/*
 * Is it known to hold no kernel lock? A task that is in no system call is in user space or in a
 * page fault. One that has had no fault since it was last seen outside is taken to be in the first,
 * which spares a hog the task work.
 */
static bool is_outside(struct task_struct *p, const struct task_ctx *t)
{
	return t->boost.outside || (!in_system_call(p) && t->boost.faults == faults_of(p) + 1);
}

/* Is a task that is over its quota let off for now, wherever it is? */
static bool is_excused(struct task_struct *p, const struct task_ctx *t,
		       const struct allowance *allowance)
{
	return !allowance->overdrawn &&
	       ((t->boost.holder && t->account.class >= CLASS_BOOSTED) || has_to_stop(p));
}

/* Is @p over its quota, and may it be throttled where it is? It has to be free to change CPU. */
__noinline bool must_throttle(struct task_struct *p __arg_trusted,
			      const struct task_ctx *t __arg_nonnull, u64 now)
{
	struct allowance allowance;

	return is_limited(p, t) && spend_quota(t->member.limiter, 0, &allowance, now) &&
	       !is_excused(p, t, &allowance) && (!has_task_work() || is_outside(p, t)) &&
	       !holds_up_rcu(p) && !has_migration_disabled(p);
}

static __always_inline bool is_throttled(struct task_struct *p, const struct task_ctx *t, u64 now)
{
	return t->member.limiter != ROOT_GROUP && must_throttle(p, t, now);
}

/* The current task is about to return to user space. */
static int on_exit(struct bpf_map *map, void *address, void *exit)
{
	struct task_struct *p = bpf_get_current_task_btf();
	struct task_ctx *t = task_ctx(p);

	if (t) {
		set_outside(p, t);
		preempt_after_task_work(p);
	}
	return 0;
}

/*
 * Have @p, which runs on @c, stop on its way out. This is tried again at each turn, so a failure
 * costs little. It is done only on @c itself, since older kernels race if the callback runs while
 * another CPU is still adding it.
 */
__noinline int stop_at_exit(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			    const struct cpu_ctx *c __arg_nonnull)
{
	struct exit *exit, new = {};
	u64 address = (u64)p;

	if (!has_task_work() || c->id != bpf_get_smp_processor_id() || !may_interrupt())
		return 0;
	if (!t->boost.has_exit)
		t->boost.has_exit = !bpf_map_update_elem(&exits, &address, &new, BPF_NOEXIST);
	if ((exit = bpf_map_lookup_elem(&exits, &address)))
		add_task_work(p, &exit->work, &exits, on_exit);
	else
		complain(NOTICE_NO_TASK_WORK);
	return 0;
}

/* @p, which is under a quota, begins a turn on @c. Returns for how long it may run. */
__noinline u64 quota_begin(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			   const struct cpu_ctx *c __arg_nonnull, u64 now)
{
	struct allowance allowance = { .runway_ns = NEVER_NS };

	if (!is_limited(p, t) || !spend_quota(t->member.limiter, 0, &allowance, now))
		return allowance.runway_ns;
	/*
	 * It is only passing: for the watchdog, on a move, or because it was queued too early. A
	 * CPU that is going offline throttles nothing, and would only pick it again.
	 */
	if (must_throttle(p, t, now) && !c->topology.offline)
		return 0;
	if (!is_excused(p, t, &allowance))
		stop_at_exit(p, t, c);
	return QUANTUM_NS;
}

/* It runs, and may enter the kernel at any time. */
static __always_inline void exit_run(struct task_ctx *t)
{
	t->boost.outside = false;
}

/* @p goes to sleep. A task that sleeps interruptibly is taken to hold nothing. */
static __always_inline void exit_sleep(struct task_struct *p, struct task_ctx *t)
{
	t->boost.holder = false;
	t->boost.outside = !(p->__state & TASK_UNINTERRUPTIBLE);
	t->boost.faults = t->boost.outside ? faults_of(p) + 1 : 0;
}

static void exit_forget(struct task_struct *p, struct task_ctx *t)
{
	u64 address = (u64)p;

	if (t->boost.has_exit)
		bpf_map_delete_elem(&exits, &address);
	t->boost.has_exit = false;
}
