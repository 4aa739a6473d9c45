/* SPDX-License-Identifier: GPL-2.0-only */
/* A CPU wants a task: the one that it has, one from its queue, or one from another CPU's. */
#pragma once

#include "balance.bpf.h"

/* Look at one throttled task. Returns 0 if it is to be queued, or when to look again. */
__noinline u64 review_throttled(struct task_struct *p __arg_trusted,
				struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
				u64 now)
{
	struct allowance allowance;

	member_refresh(t, c, now);
	if (spend_quota(t, 0, &allowance, now) &&
	    !boost_throttled(p, t, c, allowance.overdrawn, now))
		return next_check_at(c, allowance.start_at, now) | 1;
	unthrottle(t, c, now);
	if (t->account.class != CLASS_BOOSTED && is_inside(p, t))
		bound_wait(p, t, c, false);
	advertise(p, t, c, now);
	return 0;
}

__noinline int release_throttled(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	struct budget budget = { REQUEUE_LIMIT };
	struct task_struct *p;

	c->throttle.check_at = 0;
	bpf_for_each(scx_dsq, p, throttled_queue_of(c), 0) {
		struct task_ctx *t = task_ctx(p);
		u64 at = p->scx.dsq_vtime;

		if (time_after(at, now)) {
			check_throttled_at(c, at);
			break;
		}
		if (!spend(&budget)) {
			check_throttled_at(c, now + SLICE_NS);
			break;
		}
		if (t && (at = review_throttled(p, t, c, now)))
			move_to_queue(BPF_FOR_EACH_ITER, p, throttled_queue_of(c), at);
		else
			move_to_queue(BPF_FOR_EACH_ITER, p, queue_of(c),
				      t ? deadline_of(&t->account, level_of(c)) : level_of(c));
	}
	return 0;
}

/* What has to be done with a waiter before it can be offered to a pick. */
enum repair {
	REPAIR_NONE,
	REPAIR_THROTTLE,
	REPAIR_REQUEUE,
};

__noinline enum repair inspect(struct task_struct *p __arg_trusted,
			       struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
			       u64 now)
{
	/* A rescue goes ahead, since the watchdog has to see the task on a CPU. */
	if (!is_boosted(t, BOOST_RESCUE) && is_over_quota(p, t, now) && may_stop_here(p, t))
		return REPAIR_THROTTLE;
	return refresh_share(t, c, now) ? REPAIR_REQUEUE : REPAIR_NONE;
}

/* Offer the first waiters to @pick, and move the one that it takes to the CPU. */
__noinline enum verdict scan(struct cpu_ctx *c __arg_nonnull, struct pick *pick __arg_nonnull,
			     enum rank least, u64 now)
{
	struct budget offers = { SEARCH_LIMIT }, repairs = { REQUEUE_LIMIT };
	struct task_struct *p;

	bpf_for_each(scx_dsq, p, queue_of(c), 0) {
		struct task_ctx *t = task_ctx(p);
		enum verdict verdict = VERDICT_TAKE;

		if (t && t->member.group != ROOT_GROUP && spend(&repairs)) {
			enum repair repair = inspect(p, t, c, now);

			if (repair == REPAIR_THROTTLE)
				move_to_queue(BPF_FOR_EACH_ITER, p, throttled_queue_of(c),
					      begin_throttle(t, c, now));
			else if (repair == REPAIR_REQUEUE)
				move_to_queue(BPF_FOR_EACH_ITER, p, queue_of(c),
					      deadline_of(&t->account, level_of(c)));
			if (repair != REPAIR_NONE)
				continue;
		}
		if (t)
			verdict = rank_with(&t->account, rank_of(t)) < least
					  ? VERDICT_SKIP
					  : pick_offer(pick, &t->account, p->scx.dsq_vtime);
		if (verdict == VERDICT_TAKE) {
			if (!scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, SCX_DSQ_LOCAL, 0))
				continue;
			if (t)
				show_hold(c, &t->account, rank_of(t), now);
			c->shown.called = true;
			if (is_pinned(p))
				count(dispatch_pinned);
			else
				count(dispatch_shared);
		}
		if (verdict != VERDICT_SKIP)
			return verdict;
		if (!spend(&offers))
			break;
	}
	return pick->prev_due ? VERDICT_KEEP : VERDICT_SKIP;
}

/* Choose among the CPU's own tasks of rank @least or more. @prev is NULL if it must stop. */
__noinline enum verdict pick_own(struct cpu_ctx *c __arg_nonnull, struct task_ctx *prev,
				 enum rank least, u64 now)
{
	const struct account *account = prev ? &prev->account : NULL;
	u32 yields = prev && c->sched.yielded ? prev->wake.yields : 0;
	enum verdict verdict;
	struct pick pick;

	pick_begin(&pick, level_of(c), 0, account, yields);
	verdict = scan(c, &pick, least, now);
	if (verdict == VERDICT_SKIP && (pick.skipped || prev)) {
		pick_again(&pick, &c->shown.runq, nr_runnable(c) <= SEARCH_LIMIT, account, yields);
		verdict = scan(c, &pick, least, now);
	}
	/* The current task was in no queue, and is one more that may be due before the slice ends.
	 */
	if (verdict == VERDICT_TAKE && prev &&
	    time_before(deadline_of(&prev->account, level_of(c)), c->shown.hold.deadline))
		pick_skip(&pick, &prev->account);
	if (verdict == VERDICT_TAKE && prev)
		prev->wake.yields = 0;
	c->sched.due_at = now + pick_lasts_ns(&pick, load_of(c));
	if (verdict == VERDICT_SKIP && !prev && least == RANK_IDLE &&
	    scx_bpf_dsq_move_to_local(queue_of(c), 0))
		return VERDICT_TAKE;
	return verdict == VERDICT_SKIP && prev ? VERDICT_KEEP : verdict;
}

/* Charge the current task @p, which is still runnable. Returns whether it may go on. */
__noinline bool may_go_on(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			  struct cpu_ctx *c __arg_nonnull, u64 now)
{
	charge(t, c, now);
	if (is_slice_over(&t->account) || (t->account.class == CLASS_BOOSTED && t->boost.outside)) {
		count(slice_expiries);
		c->sched.renewed = true;
		renew(p, &t->account);
	}
	return t->member.limiter == ROOT_GROUP || !must_throttle(p, t, c, now);
}

/*
 * @p has won. Should it give up the CPU all the same? The kernel stops and starts the tick only for
 * a task that is just starting to run, and a better CPU can pull only a task that waits.
 */
static __always_inline bool steps_aside(struct task_struct *p, struct task_ctx *t,
					struct cpu_ctx *c)
{
	s32 better;

	if (is_tickless(c) != can_be_tickless(t, c))
		return true;
	if (nr_runnable(c) > 1 || !(has_classes || has_smt) ||
	    (better = claim_better_cpu(p, c)) < 0)
		return false;
	ask_to_pull(better, c, SCX_KICK_IDLE);
	c->sched.resting = true;
	return true;
}

/* Should this CPU look for a light task that waits elsewhere, before it goes on with its own tasks?
 */
static __always_inline bool has_only_hogs(const struct cpu_ctx *c, const struct task_ctx *prev)
{
	return nr_cpus > 1 && nr_runnable(c) && !c->sched.yielded &&
	       !READ_ONCE(c->shown.nr_light) &&
	       (!prev || (is_hog(&prev->account) && !c->shown.hold.entitled));
}

/*
 * Under core scheduling one CPU picks for its sibling too. Some kernels deadlock if it then moves a
 * chosen task, so it can take only the first in the queue. The sibling's timer does the rest.
 */
static __always_inline bool pick_for_sibling(struct cpu_ctx *c, const struct task_ctx *prev)
{
	if (c->throttle.check_at)
		arm_timer(c, c->shown.clock);
	c->sched.due_at = c->shown.clock + slice_ns;
	return (!prev || c->sched.renewed) && scx_bpf_dsq_move_to_local(queue_of(c), 0);
}

/* Returns whether the CPU has a new task, or is to try again. @prev is NULL if the current one must
 * stop. */
static __always_inline bool find_work(struct cpu_ctx *c, struct task_ctx *prev, enum rank least,
				      u64 now)
{
	u32 asker;

	poll_timers(now);
	if (c->throttle.check_at && !time_before(now, c->throttle.check_at - USEC))
		release_throttled(c, time_later(now, c->throttle.check_at));
	boost_dispatch(c, now);
	if (READ_ONCE(c->shown.pull) && (asker = __sync_lock_test_and_set(&c->shown.pull, 0))) {
		release_victim(c);
		if (pull_from(c, asker - 1, now))
			return true;
	}
	if (has_only_hogs(c, prev) && pull_anywhere(c, now))
		return true;
	if ((prev || scx_bpf_dsq_nr_queued(queue_of(c)) > 0) &&
	    pick_own(c, prev, least, now) == VERDICT_TAKE)
		return true;
	return !prev && nr_cpus > 1 && least == RANK_IDLE && pull_anywhere(c, now);
}

/* Not from update_idle(), which does not follow if the CPU was idle already. */
static __always_inline void arm_idle_timer(struct cpu_ctx *c, u64 now)
{
	u64 at = sooner(c->throttle.check_at, power_idle(c, c->charged_at, now));

	if (c->sched.resting && nr_runnable(c))
		at = sooner(at, (now + slice_ns) | 1);
	if (at || c->timer.wanted_at)
		set_timer(c, at, now);
}

/*
 * Called when the slice of @prev has ended or been cut, or @prev has gone to sleep. If it is still
 * runnable it is in no queue yet, and it keeps the CPU only if it is given a slice here.
 */
void BPF_STRUCT_OPS(now_dispatch, s32 cpu, struct task_struct *prev)
{
	struct cpu_ctx *c = cpu_ctx(cpu);
	struct task_ctx *t = NULL;
	enum rank least;
	bool found;
	u64 now;

	if (!c)
		return;
	tickless_dispatch(c);
	/* A task that has gone to sleep has just left its reading. */
	if (!c->sched.stopped)
		c->shown.clock = clock_at_switch(c);
	now = c->sched.picked_at = c->shown.clock;
	c->shown.called = false;
	least = sibling_wants_core(c) ? RANK_BATCH : RANK_IDLE;
	if (prev && is_runnable(prev) && (t = task_ctx(prev)) &&
	    (!may_go_on(prev, t, c, now) || rank_with(&t->account, rank_of(t)) < least))
		t = NULL;

	found = cpu == bpf_get_smp_processor_id() ? find_work(c, t, least, now)
						  : pick_for_sibling(c, t);
	show_if_lighter(c);
	c->sched.yielded = false;
	c->sched.resting = !found && !t && least != RANK_IDLE;
	if (found)
		return;
	if (t && prev && is_runnable(prev) && !steps_aside(prev, t, c)) {
		scx_bpf_task_set_slice(prev, KERNEL_SLICE_NS);
		begin_slice(prev, t, c, now);
	} else {
		arm_idle_timer(c, now);
	}
}

void BPF_STRUCT_OPS(now_update_idle, s32 cpu, bool idle)
{
	struct cpu_ctx *c;

	if (!idle || !(c = cpu_ctx(cpu)))
		return;
	c->sched.stopped = 0;
	if (c->heap_load)
		update_heap(c, 0);
	siblings_update(NULL, c);
	if (!nr_runnable(c))
		WRITE_ONCE(c->shown.idled_at, c->shown.clock);
	if ((nr_runnable(c) || c->throttle.check_at) && is_stranded(c))
		set_timer(c, c->shown.clock | 1, c->shown.clock);
	else if (!c->topology.offline)
		look_again(c);
}
