/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Tasks that have waited long, whose deadline may be far off or out of date. This runs from
 * dispatch(), so an idle machine pays nothing.
 */
#pragma once

#include "exit.bpf.h"

static void boost(struct task_ctx *t, const struct cpu_ctx *c, u64 turn_ns, bool holder)
{
	account_boost_now(&t->account, level_for(t, c), turn_ns);
	t->boost.holder = holder;
}

/* Returns whether @t is starved and has been boosted. It must not wait for @limit_ns. */
__noinline bool rescue(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
		       u64 limit_ns, u64 now)
{
	u64 *paid_at = &c->boost.rescues_paid_at;
	u64 turn_ns = rescue_ns(time_delta(now, t->since), limit_ns, *paid_at, now);

	if (!turn_ns)
		return false;
	/* While it is urgent too, those that keep passing it borrow nothing, and so never stop. */
	t->account.class = CLASS_FAIR;
	count_urgency(t, c);
	boost(t, c, turn_ns, false);
	count(rescues);
	*paid_at = rescue_paid_at(*paid_at, has_timers ? turn_ns : tick_ns, now);
	return true;
}

/*
 * A waiter's key is that of when it was queued. Its group may have filled or emptied since, and the
 * pool may have run out. Returns whether so much has changed that its place in the queue is wrong.
 */
static __always_inline bool refresh_key(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	bool urgent = is_urgent(&t->account);
	u64 share = t->account.share;

	member_refresh(t, c, now);
	if (must_refuse(&t->account, &c->shown.runq)) {
		account_refuse(&t->account, level_of(c));
		count_urgency(t, c);
	}
	/* The first of a crowd to wake had lined up with nearly all of their group's share. */
	if (is_urgent(&t->account) && EQUAL_FACTOR * t->account.share < share)
		account_line_up(&t->account, &c->shown.runq);
	return is_urgent(&t->account) != urgent || t->account.share < share - share / 32 ||
	       t->account.share > share + share / 4;
}

/* Give @p its place in the queue of @c anew. It is in that queue, or throttled there. */
static __always_inline void requeue(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
				    u64 now)
{
	struct bpf_iter_scx_dsq it;

	bpf_iter_scx_dsq_new(&it, queue_for(t, c), 0);
	if (t->state == STATE_THROTTLED)
		unthrottle(t, c, now);
	move_to_queue(&it, p, queue_of(c), key_of(&t->account));
	bpf_iter_scx_dsq_destroy(&it);
}

/*
 * Look at the task with @pid, if it waits on @c. A @holder is boosted, even if it is throttled.
 * Returns whether it is ahead of all but the urgent tasks, by a boost.
 */
__noinline bool review_waiter(struct cpu_ctx *c __arg_nonnull, s32 pid, bool holder, u64 now)
{
	struct task_struct *p = bpf_task_from_pid(pid);
	struct task_ctx *t;
	bool boosted;

	if (!p)
		return false;
	if (!(t = task_ctx(p)) || t->cpu != c->id || !p->scx.dsq ||
	    p->scx.dsq->id == SCX_DSQ_LOCAL ||
	    !(t->state == STATE_WAITING || (t->state == STATE_THROTTLED && holder)))
		goto out;
	if (holder || (!is_urgent(&t->account) && !is_boosted_now(&t->account) &&
		       is_overdue(&t->account, &c->shown.runq, time_delta(now, t->since))))
		boost(t, c, QUANTUM_NS, holder);
	else if (!rescue(t, c, watchdog_ns, now) &&
		 !(is_dying_task(p) && account_hasten(&t->account, &c->shown.runq, true)) &&
		 !refresh_key(t, c, now))
		goto out;
	requeue(p, t, c, now);
out:
	boosted = t && is_boosted_now(&t->account);
	bpf_task_release(p);
	return boosted;
}

/*
 * The longest waiters may be starving. And any waiter's share may be out of date, if the rest of
 * its group has gone to sleep or was in the middle of waking. That falsifies the load, so a long
 * queue is gone through a part at a time. The kernel's list has throttled tasks too.
 *
 * Only a few boosts wait at once. A whole crowd can be overdue while a heavy task is away, and
 * that would then have to wait for them all.
 */
__noinline int review(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	struct budget steps = { WALK_LIMIT }, oldest = { SEARCH_LIMIT },
		      looks = { REQUEUE_LIMIT / 2 };
	struct budget passes = { c->boost.review_from }, boosts = { SEARCH_LIMIT / 2 };
	u64 address = 0;

	while ((address = next_runnable(c->id, address)) && spend(&steps) && can_loop) {
		const struct task_struct *p = task_struct_at(address);

		if (!p->scx.dsq || p->scx.dsq->id != queue_of(c))
			continue;
		if (p->scx.runnable_at == bpf_jiffies64())
			break;
		if (!spend(&oldest) && spend(&passes))
			continue;
		if (review_waiter(c, p->pid, false, now) && !spend(&boosts))
			break;
		if (!oldest.left && !spend(&looks))
			break;
	}
	/* Each step on the way to its part costs reads, so a longer way earns a longer rest. */
	c->boost.reviewed_at = now + (c->boost.review_from - passes.left) * (50 * USEC);
	c->boost.review_from = looks.left ? 0 : c->boost.review_from + REQUEUE_LIMIT / 2;
	/* Nobody is charged for this work, which would otherwise fall to the task that is next. */
	set_clock(c, clock_now());
	start_run_time(c, c->shown.clock);
	return 0;
}

/* Only from a CPU's own dispatch(). */
static __always_inline void boost_dispatch(struct cpu_ctx *c, u64 now)
{
	s32 pid;

	if (nr_runnable(c) > 1 && time_after(now, c->boost.reviewed_at + tick_ns / 2))
		review(c, now);
	if (READ_ONCE(c->boost.asked) && (pid = __sync_lock_test_and_set(&c->boost.asked, 0)))
		review_waiter(c, pid, true, now);
}

/*
 * @p is about to wait on @c. If it @waited already, its cgroup, policy or affinity has changed, and
 * it has gone to the end of the list in which starved tasks are found.
 */
static __always_inline void boost_queued(struct task_struct *p, struct task_ctx *t,
					 struct cpu_ctx *c, bool waited, u64 now)
{
	if (is_dying_task(p) || (p->flags & PF_KTHREAD) || (!t->boost.outside && in_system_call(p)))
		account_hasten(&t->account, &c->shown.runq, is_dying_task(p));
	if (waited)
		rescue(t, c, watchdog_ns / 2, now);
}

/* Is a throttled task to be queued again? Having been on a CPU is all that the watchdog asks. */
static bool ends_throttle(struct task_struct *p, struct task_ctx *t, const struct cpu_ctx *c,
			  const struct allowance *allowance, u64 now)
{
	if (is_dying_task(p) || is_excused(p, t, allowance))
		return true;
	if (time_before(now, t->since + watchdog_ns / 2))
		return false;
	t->account.class = CLASS_FAIR;
	boost(t, c, QUANTUM_NS, false);
	count(quota_overruns);
	return true;
}

static void boost_init(struct cpu_ctx *c, u64 now)
{
	c->boost.reviewed_at = c->boost.rescues_paid_at = now;
}
