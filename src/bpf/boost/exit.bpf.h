/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Getting a task out of the kernel. In there it may hold any lock, so it is neither throttled nor
 * left to a long wait. It is boosted instead. If it is over its quota or deep in debt, task work
 * stops it on its return to user space.
 *
 * Before 6.18 BPF has no task work. A task is then throttled wherever it is, as in the fair class
 * of those kernels, and a boost lasts for its slice.
 */
#pragma once

#include "../cgroup/throttle.bpf.h"

/*
 * A task that is over its quota stops inside after this much run time with no sleep. Those that
 * queue for a lock in there go on, or the queue would move only as fast as their quota allows.
 */
#define GRACE_NS (20 * MSEC)

struct exit {
	struct bpf_task_work work;
};

/* By the address of the task, from its first such boost until it exits. */
DEFINE_HASH(exits, struct exit, 8192);

static __always_inline bool is_boosted(const struct task_ctx *t, enum boost_kind kind)
{
	return t->account.class == CLASS_BOOSTED && t->boost.kind == kind;
}

static void boost(struct task_ctx *t, const struct cpu_ctx *c, enum boost_kind kind)
{
	account_boost_now(&t->account, level_for(t, c));
	t->boost.kind = kind;
}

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

static __always_inline bool is_inside(struct task_struct *p, const struct task_ctx *t)
{
	return !t->boost.outside && (t->boost.slept_inside ||
				     (p->flags & (PF_KTHREAD | PF_EXITING)) || in_system_call(p));
}

/* May a task that is over its quota be throttled where it is? It has to be free to change CPU. */
static bool may_stop_here(struct task_struct *p, const struct task_ctx *t)
{
	if (is_boosted(t, BOOST_HOLDER) || is_boosted(t, BOOST_KERNEL) || holds_up_rcu(p))
		return false;
	if (t->boost.asked_at && time_delta(t->charged_ns, t->boost.asked_at) > GRACE_NS)
		return true;
	return (!has_task_work() || is_outside(p, t)) && !has_migration_disabled(p);
}

/* @p, which is inside the kernel, is about to wait on @c. */
__noinline int bound_wait(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			  const struct cpu_ctx *c __arg_nonnull, bool over_quota)
{
	bool ends_at_exit = has_task_work() && !(p->flags & PF_KTHREAD);
	u64 most_ns = ends_at_exit ? SLICE_NS : at_most(t->account.slice_ns, SLICE_NS);
	/* At the end of its exit a task has no pid, so no rescue could find it either. */
	enum way_out way = over_quota		   ? WAY_TO_THROTTLE
			   : p->flags & PF_EXITING ? WAY_TO_DEATH
						   : WAY_TO_USER;

	if ((t->account.class == CLASS_NORMAL || is_boosted(t, BOOST_EXIT)) &&
	    account_boost_within(&t->account, &c->shown.runq, way, most_ns))
		t->boost.kind = BOOST_EXIT;
	return 0;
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
 * Have @p, which runs on @c, stop on its way out. This is tried again at each slice, so a failure
 * costs little. It is done only on @c itself, since older kernels race if the callback runs while
 * another CPU is still adding it.
 */
__noinline int stop_at_exit(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			    const struct cpu_ctx *c __arg_nonnull)
{
	struct exit *exit, new = {};
	u64 address = (u64)p;

	if (!has_task_work() || (p->flags & (PF_KTHREAD | PF_EXITING)) ||
	    c->id != bpf_get_smp_processor_id() || !may_interrupt())
		return 0;
	if (!t->boost.has_exit)
		t->boost.has_exit = !bpf_map_update_elem(&exits, &address, &new, BPF_NOEXIST);
	if ((exit = bpf_map_lookup_elem(&exits, &address)))
		add_task_work(p, &exit->work, &exits, on_exit);
	else
		complain(NOTICE_NO_TASK_WORK);
	return 0;
}

/* @p begins a slice on @c, and is limited or boosted. Returns for how long it may run. */
__noinline u64 exit_begin(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			  const struct cpu_ctx *c __arg_nonnull, u64 now)
{
	struct allowance allowance = { .runway_ns = NEVER_NS };
	bool over = is_limited(p, t) && spend_quota(t, 0, &allowance, now);

	/*
	 * It is only passing: for the watchdog, on a move, or because it was queued too early. A
	 * CPU that is going offline throttles nothing, and would only pick it again.
	 */
	if (over && may_stop_here(p, t) && !c->topology.offline) {
		kick(c->id, SCX_KICK_PREEMPT);
		return QUANTUM_NS;
	}
	t->boost.outside = false;
	t->boost.asked_at = over ? t->boost.asked_at ?: t->charged_ns | 1 : 0;
	if (over || (is_boosted(t, BOOST_EXIT) && must_stop_at_exit(&t->account, level_of(c))))
		stop_at_exit(p, t, c);
	return over ? QUANTUM_NS : allowance.runway_ns;
}

/* @p goes to sleep. A task that sleeps interruptibly is taken to hold nothing. */
static __always_inline void exit_sleep(struct task_struct *p, struct task_ctx *t)
{
	t->boost.asked_at = 0;
	t->boost.slept_inside = p->__state & TASK_UNINTERRUPTIBLE;
	t->boost.outside = !t->boost.slept_inside && !(p->flags & PF_KTHREAD);
	t->boost.faults = t->boost.outside ? faults_of(p) + 1 : 0;
}

static void exit_forget(struct task_struct *p, struct task_ctx *t)
{
	u64 address = (u64)p;

	if (t->boost.has_exit)
		bpf_map_delete_elem(&exits, &address);
	t->boost.has_exit = false;
}
