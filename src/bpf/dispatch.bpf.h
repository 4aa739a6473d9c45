/* SPDX-License-Identifier: GPL-2.0-only */
/* A CPU wants a task: the one that it has, one from its queue, or one from another CPU's. */
#pragma once

#include "review.bpf.h"
#include "run.bpf.h"
#include "steal.bpf.h"

static void count_taken(struct task_struct *p)
{
	if (is_pinned(p))
		count(dispatch_pinned);
	else
		count(dispatch_shared);
}

/*
 * A waiter's share is that of when it was queued, and its cgroup may have filled since. Returns
 * whether it has lost so much that its place in the queue is wrong.
 */
__noinline bool has_lost_share(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
			       u64 now)
{
	u64 share = t->account.share;

	if (!is_unsettled(t, now))
		return false;
	settle(t, c, true, now);
	return t->account.share < share - share / 8;
}

/* Offer the first waiters to @pick, and move the one that it takes to the CPU. */
__noinline enum verdict scan(struct cpu_ctx *c __arg_nonnull, struct pick *pick __arg_nonnull,
			     u64 now)
{
	struct budget offers = { BATCH }, repairs = { BATCH * BATCH };
	struct task_struct *p;

	bpf_for_each(scx_dsq, p, queue_of(c), 0) {
		struct task_ctx *t = task_ctx(p);
		enum verdict verdict = VERDICT_TAKE;

		if (t && is_throttled(p, t, now) && spend(&repairs)) {
			scx_bpf_dsq_move_set_vtime(BPF_FOR_EACH_ITER, begin_parking(t, c, now));
			scx_bpf_dsq_move_vtime(BPF_FOR_EACH_ITER, p, parked_queue_of(c), 0);
			continue;
		}
		if (t && has_lost_share(t, c, now) && spend(&repairs)) {
			requeue_task(BPF_FOR_EACH_ITER, p, t, c);
			continue;
		}
		if (t)
			verdict = pick_offer(pick, &t->account, p->scx.dsq_vtime);
		if (verdict == VERDICT_TAKE) {
			count_taken(p);
			if (!scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, SCX_DSQ_LOCAL, 0))
				continue;
		}
		if (verdict != VERDICT_SKIP)
			return verdict;
		if (!spend(&offers))
			break;
	}
	return pick->prev_due ? VERDICT_KEEP : VERDICT_SKIP;
}

/* Choose among the CPU's own tasks; true if that is not @prev, which is NULL if it must stop. */
__noinline bool pick_own(struct cpu_ctx *c __arg_nonnull, struct task_ctx *prev, u32 yields,
			 u64 now)
{
	const struct account *account = prev ? &prev->account : NULL;
	enum verdict verdict;
	struct pick pick;

	pick_begin(&pick, level_of(c), 0, account, yields);
	verdict = scan(c, &pick, now);
	if (verdict == VERDICT_SKIP && pick.skipped) {
		/*
		 * None is due, so the nearest is. If those were all, the level has fallen behind.
		 * If not, one of them runs in the place of a task further back. That is the one
		 * that owes the least time, since by vtime a large share would always be nearest.
		 */
		bool all = nr_runnable(c) <= BATCH;

		if (all)
			WRITE_ONCE(c->shown.runq.level, time_later(level_of(c), pick.least_vtime));
		pick_begin(&pick, level_of(c), all ? 0 : pick.least_debt_ns + 1, account, yields);
		verdict = scan(c, &pick, now);
	}
	if (verdict == VERDICT_SKIP && !prev)
		return scx_bpf_dsq_move_to_local(queue_of(c), 0);
	return verdict == VERDICT_TAKE;
}

/* What is done now and then, or on request. Returns whether that has brought a task to run. */
static __always_inline bool do_errands(struct cpu_ctx *c, u64 now)
{
	u32 pull = c->steal.pull, asker, favourite;

	c->steal.pull = 0;
	if (c->frequency.ramping)
		ramp_speed(c, now);
	if (c->throttle.has_parked && !time_before(now, c->throttle.check_at))
		release_parked(c, now);
	else if (c->throttle.has_parked)
		check_parked_at(c, c->throttle.check_at, now);
	if (nr_runnable(c) > 1 && time_after(now, c->review.reviewed_at + tick_ns / 2))
		review(c, now);
	if (READ_ONCE(c->asked.favourite) &&
	    (favourite = __sync_lock_test_and_set(&c->asked.favourite, 0)))
		reconsider(c, favourite, true, now);
	if (READ_ONCE(c->asked.steal) && (asker = __sync_lock_test_and_set(&c->asked.steal, 0)) &&
	    steal_from(c, asker - 1, MOTIVE_ASKED))
		return true;
	return pull && steal_from(c, pull - 1, MOTIVE_BALANCE);
}

/* Is what this CPU would run by itself less pressing than a task under its share elsewhere? */
static bool has_only_busy_tasks(const struct cpu_ctx *c, const struct task_ctx *prev)
{
	return nr_cpus > 1 && nr_runnable(c) && !READ_ONCE(c->shown.nr_prompt) &&
	       (!prev || activity_of(c) >= ACTIVITY_BUSY);
}

/* @prev may go on. Should it go through enqueue() all the same? */
static bool wants_fresh_start(struct task_struct *prev, struct task_ctx *t, struct cpu_ctx *c)
{
	/* The kernel stops and starts the tick only for a task that is just starting to run. */
	if (is_endless(c) != can_be_endless(t, c))
		return true;
	return nr_runnable(c) == 1 && has_unequal_cpus() && better_idle_cpu(prev, c, false) >= 0;
}

/*
 * Called when the slice of @prev has ended or been cut, or @prev has gone to sleep. If it is still
 * runnable it is in no queue yet, and it keeps the CPU only if it is given a slice here.
 */
void BPF_STRUCT_OPS(now_dispatch, s32 cpu, struct task_struct *prev)
{
	struct cpu_ctx *c = cpu_ctx(cpu);
	struct task_ctx *t = NULL;
	bool runnable = prev && is_runnable(prev);
	u32 yields = 0;
	u64 now;

	if (!c)
		return;
	if (has_nohz_full)
		c->tickless.has_dispatched = true;
	/* A task that has gone to sleep has just left its reading. */
	if (!c->last_task)
		c->clock = clock_of(cpu);
	now = c->picked_at = c->clock;

	if (runnable && (t = task_ctx(prev))) {
		charge(prev, t, c, now);
		yields = c->turn.yielded ? t->yields : 0;
		c->turn.yielded = false;
		if (!t->account.left_ns) {
			count(slice_expiries);
			c->turn.expired = true;
			renew(prev, t, c, time_delta(now, c->waker.quiet_since));
		}
		if (must_park(prev, t, c, now))
			t = NULL;
	}
	if (do_errands(c, now) || (has_only_busy_tasks(c, t) &&
				   steal_within(c, c->place.domain, LIST_PROMPT, MOTIVE_PROMPT)))
		return;

	if (pick_own(c, t, yields, now)) {
		/* A task that gives way takes the CPU back as soon as it may. */
		if (t && yields) {
			t->yields = 0;
			t->fresh = true;
		}
	} else if (!t) {
		if (nr_cpus > 1)
			steal_any(c);
	} else if (prev && is_runnable(prev) && !wants_fresh_start(prev, t, c)) {
		scx_bpf_task_set_slice(prev, slice_of(t));
		begin_turn(prev, t, c, now);
	}
}
