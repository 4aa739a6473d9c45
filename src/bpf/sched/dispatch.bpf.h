/* SPDX-License-Identifier: GPL-2.0-only */
/* A CPU wants a task: the one that it has, one from its queue, or one from another CPU's. */
#pragma once

#include "balance.bpf.h"

/* Look at one throttled task. Returns when to do so again, or 0 if it may run. */
__noinline u64 review_throttled(struct task_struct *p __arg_trusted,
				struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
				u64 now)
{
	struct allowance allowance;

	member_refresh(t, c, now);
	if (spend_quota(t->member.limiter, 0, &allowance, now) &&
	    !ends_throttle(p, t, c, &allowance, now))
		return next_check_at(c, allowance.start_at, now) | 1;
	return 0;
}

__noinline int release_throttled(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	struct budget budget = { REQUEUE_LIMIT };
	struct task_struct *p;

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
		if (!t) {
			at = level_of(c);
		} else if (!(at = review_throttled(p, t, c, now))) {
			unthrottle(t, c, now);
			boost_queued(p, t, c, false, now);
			advertise(p, t, c, now);
			at = key_of(&t->account);
		}
		move_to_queue(BPF_FOR_EACH_ITER, p, t ? queue_for(t, c) : queue_of(c), at);
	}
	return 0;
}

/* Look at a waiter before it is offered to a pick. Returns its new key if it has to move, or 0. */
__noinline u64 inspect(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
		       struct cpu_ctx *c __arg_nonnull, u64 now)
{
	/* A boost goes ahead, since the watchdog has to see the task on a CPU. */
	if (t->account.class == CLASS_BOOSTED || !is_throttled(p, t, now))
		return refresh_key(t, c, now) ? key_of(&t->account) | 1 : 0;
	throttle(t, c, now);
	return throttled_key(t, c, now) | 1;
}

/*
 * Offer the first waiters to @pick, and move the one that it takes to the CPU. The first @inspected
 * may get a new place. A walk never meets those again, so it must then decide nothing: the CPU
 * would idle beside one, or its level would jump past one, and so make credit.
 */
__noinline enum verdict scan(struct cpu_ctx *c __arg_nonnull, struct pick *pick __arg_nonnull,
			     u32 inspected, u64 now)
{
	struct budget offers = { WALK_LIMIT }, repairs = { inspected };
	struct task_struct *p;
	bool repaired = false;

	bpf_for_each(scx_dsq, p, queue_of(c), 0) {
		struct task_ctx *t = task_ctx(p);
		enum verdict verdict = VERDICT_TAKE;
		u64 key;

		if (t && spend(&repairs) && (key = inspect(p, t, c, now))) {
			move_to_queue(BPF_FOR_EACH_ITER, p, queue_for(t, c), key);
			repaired = true;
			continue;
		}
		if (t)
			verdict = keeps_off(t, c, t->since, now)
					  ? VERDICT_SKIP
					  : pick_offer(pick, &t->account, p->scx.dsq_vtime,
						       t->wake.has_yielded);
		if (verdict != VERDICT_SKIP && repaired)
			break;
		if (verdict == VERDICT_TAKE) {
			if (!scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, SCX_DSQ_LOCAL, 0))
				continue;
			if (t)
				pick_grant(pick, &t->account);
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
	return repaired ? VERDICT_AGAIN : pick->prev_due ? VERDICT_KEEP : VERDICT_SKIP;
}

/* Choose among the CPU's own tasks. @prev is NULL if it must stop. Returns whether it took one. */
__noinline bool pick_own(struct cpu_ctx *c __arg_nonnull, struct task_ctx *prev, u64 now)
{
	const struct account *account = prev ? &prev->account : NULL;
	u32 yields = prev && c->sched.yielded ? prev->wake.yields : 0;
	enum verdict verdict;
	struct pick pick;

	for (int walk = 0; walk < 3; walk++) {
		pick_begin(&pick, level_of(c), account, yields);
		verdict = scan(c, &pick, walk ? 0 : REQUEUE_LIMIT, now);
		/* None is due, so those with credit have left, and the level has fallen behind. */
		if (verdict == VERDICT_SKIP && pick.skipped)
			raise_level(c, pick.nearest);
		else if (verdict != VERDICT_AGAIN)
			break;
	}
	if (verdict == VERDICT_TAKE && prev) {
		if (yields)
			pick_forfeit(&pick, &prev->account, &c->shown.runq);
		prev->wake.gave_way = yields && !is_urgent(account);
		prev->wake.yields = 0;
	}
	return verdict == VERDICT_TAKE;
}

/* Charge the current task @p, which is still runnable. Returns whether it may go on. */
__noinline bool may_go_on(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			  struct cpu_ctx *c __arg_nonnull, u64 now)
{
	charge(t, c, now);
	if (is_tickless(c))
		settle(t, c, true, now);
	if (is_slice_over(&t->account) || c->sched.yielded || t->account.class == CLASS_BOOSTED) {
		count(slice_expiries);
		account_renew(&t->account, &c->shown.runq, slice_of(p));
	}
	return !keeps_off(t, c, now, now) && !is_throttled(p, t, now);
}

/*
 * @p has won, but may give up the CPU all the same. The kernel stops and starts the tick only for a
 * task that is just starting to run, and a better CPU can pull only a task that waits. Returns the
 * state that the CPU is to have.
 */
static __always_inline enum cpu_state keep_or_leave(struct task_struct *p, struct task_ctx *t,
						    struct cpu_ctx *c)
{
	struct cpu_ctx *home;
	s32 better = -1;

	if (is_tickless(c) != can_be_tickless(t, c))
		return CPU_FREE;
	if (nr_runnable(c) > 1)
		return CPU_RUNNING;
	if ((home = homeward(p, t, c)) != c && !is_pinned(p))
		better = claim_whole_core(p, home);
	if (better < 0 && (!(has_classes || has_smt) || (better = claim_better_cpu(p, c)) < 0))
		return CPU_RUNNING;
	ask_to_pull(better, c, SCX_KICK_IDLE);
	return CPU_RESTING;
}

/*
 * Under core scheduling one CPU picks for its sibling too. Some kernels deadlock if it then moves a
 * chosen task, so it can take only the first in the queue. The sibling's timer does the rest.
 */
static __always_inline bool pick_for_sibling(struct cpu_ctx *c, const struct task_ctx *prev)
{
	return (!prev || prev->account.left_ns >= prev->account.slice_ns) &&
	       scx_bpf_dsq_move_to_local(queue_of(c), 0);
}

/* Returns whether the CPU has a new task, or is to try again. @prev is NULL if it must stop. */
static __always_inline bool find_task(struct cpu_ctx *c, struct task_ctx *prev, u64 now)
{
	/* Whatever has brought us here, only a wakee that preempts cuts an urgent turn short. */
	if (prev && is_urgent(&prev->account) && !c->sched.yielded &&
	    time_before(now + SLIVER_NS, c->shown.turn.ends_at))
		return false;
	/*
	 * An urgent task that waits elsewhere goes before its own, if none of those is urgent. A
	 * CPU that has only just looked is picking so often that it will soon look again.
	 */
	if (nr_cpus > 1 && nr_runnable(c) && !READ_ONCE(c->shown.runq.urgent_load) &&
	    !c->sched.yielded &&
	    !time_in_range(now, c->sched.searched_at, c->sched.searched_at + SLIVER_NS)) {
		if (pull_anywhere(c, now))
			return true;
		c->sched.searched_at = now;
	}
	if ((nr_runnable(c) > !!prev || scx_bpf_dsq_nr_queued(queue_of(c)) > 0) &&
	    pick_own(c, prev, now))
		return true;
	return !prev && nr_cpus > 1 && pull_anywhere(c, now);
}

/* The same, once the CPU has done what it was woken or asked for. */
static __always_inline bool find_work(struct cpu_ctx *c, struct task_ctx *prev, u64 now)
{
	struct cpu_ctx *asker;
	bool found;

	poll_timers(now);
	if (take_throttle_check(c, now))
		release_throttled(c, now + USEC);
	boost_dispatch(c, now);
	asker = take_pull_request(c);
	found = (asker && pull_from(c, asker->id, now)) || find_task(c, prev, now);
	/*
	 * It may be busy with another task than the one that called, so it passes the call on. If
	 * it stays idle, no update_idle() follows to make it look once more.
	 */
	if (asker && (found || prev))
		offer_waiters(asker, NULL, now);
	else if (asker)
		kick(c->id, SCX_KICK_IDLE);
	return found;
}

/*
 * Called when the turn of @prev has ended, or @prev has gone to sleep. If it is still runnable it
 * is in no queue yet, and it keeps the CPU only if it is given a slice here.
 */
void BPF_STRUCT_OPS(now_dispatch, s32 cpu, struct task_struct *prev)
{
	struct cpu_ctx *c = cpu_ctx(cpu);
	struct task_ctx *t = NULL;
	enum cpu_state state;
	bool found, looks, has_one;
	u64 now;

	/* What we picked would wait in the local queue, from which no other CPU can pull it. */
	if (!c || (dispatches_early() && !prev && is_being_taken(cpu)))
		return;
	tickless_dispatch(c);
	c->sched.has_follower = false;
	/* A task that has gone to sleep has just left its reading. */
	if (!c->sched.stopped || c->shown.state == CPU_TAKEN)
		set_clock(c, clock_at_switch(c));
	now = c->shown.clock;
	looks = c->sched.look_at && !time_before(now + USEC, c->sched.look_at);
	if (looks || !nr_runnable(c))
		c->sched.look_at = 0;
	if (prev && is_runnable(prev) && (t = task_ctx(prev)) && !may_go_on(prev, t, c, now))
		t = NULL;

	has_one = !t && nr_runnable(c) == 1;
	found = cpu == bpf_get_smp_processor_id() ? find_work(c, t, now) : pick_for_sibling(c, t);
	c->sched.yielded = false;
	show_if_lighter(c);
	/* A waiter that was to be next has called no CPU, and a pulled task may have passed it. */
	if (looks || (has_one && nr_runnable(c) > 1))
		offer_waiters(c, NULL, now);
	if (found) {
		choose(c, now);
		return;
	}
	if (t && prev && is_runnable(prev))
		state = keep_or_leave(prev, t, c);
	else
		state = nr_runnable(c) && sibling_wants_core(c) ? CPU_RESTING : CPU_FREE;
	if (state == CPU_RUNNING && t && prev) {
		choose(c, now);
		scx_bpf_task_set_slice(prev, KERNEL_SLICE_NS);
		begin_turn(prev, t, c, now);
		return;
	}
	set_cpu_state(c, state);
	if (state == CPU_RESTING)
		look_again_in(c, QUANTUM_NS * 2, now);
	c->sched.look_at = sooner(c->sched.look_at, power_idle(c, c->charged_at, now));
	/* A task that is still runnable is about to be queued, which plans too. */
	if (!prev || !is_runnable(prev))
		plan(c, now);
}

void BPF_STRUCT_OPS(now_update_idle, s32 cpu, bool idle)
{
	struct cpu_ctx *c = cpu_ctx(cpu), *asker;

	/* It was called, but has got a task with no dispatch(); see ask_to_pull(). */
	if (c && !idle && (asker = take_pull_request(c)))
		offer_waiters(asker, NULL, clock_now());
	if (!c || !idle)
		return;
	c->sched.stopped = 0;
	if (c->heap_load)
		update_heap(c, 0);
	siblings_update(NULL, c);
	if (!nr_runnable(c))
		note_idle(c);
	if ((nr_runnable(c) || c->throttle.check_at) && is_stranded(c)) {
		set_timer(c, c->shown.clock | 1, c->shown.clock);
	} else if (c->shown.state != CPU_RESTING && !c->topology.offline) {
		/*
		 * It may have found no waiter just before one was listed, and be marked idle just
		 * after that one looked for an idle CPU. So it tries once more.
		 */
		if (any_listed_near(c))
			kick(cpu, SCX_KICK_IDLE);
		set_cpu_state(c, CPU_FREE);
		if (nr_runnable(c))
			plan(c, c->shown.clock);
	}
}
