/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Tasks that have waited long, whose deadline may be far off or out of date. This runs from
 * dispatch(), so an idle machine pays nothing.
 */
#pragma once

#include "exit.bpf.h"

/*
 * A waiter's share is that of when it was queued, and its group may have filled or emptied since.
 * Returns whether it has changed so much that its place in the queue is wrong.
 */
static __always_inline bool refresh_share(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	enum run_class class = t->account.class;
	u64 share = t->account.share;

	member_refresh(t, c, now);
	return t->account.class != class || t->account.share < share - share / 8 ||
	       t->account.share / 2 > share;
}

/* Give @p its place in the queue of @c anew. It is in that queue, or throttled there. */
static __always_inline void requeue(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
				    u64 now)
{
	bool throttled = t->state == STATE_THROTTLED;
	struct bpf_iter_scx_dsq it;

	bpf_iter_scx_dsq_new(&it, throttled ? throttled_queue_of(c) : queue_of(c), 0);
	if (throttled)
		unthrottle(t, c, now);
	move_to_queue(&it, p, queue_of(c), deadline_of(&t->account, level_of(c)));
	bpf_iter_scx_dsq_destroy(&it);
}

enum review {
	REVIEW_SHARE,
	REVIEW_STARVED,
	REVIEW_HOLDER,
};

/* Returns for how long the task with @pid has waited on @c, or 0 if it does not. */
__noinline u64 review_waiter(struct cpu_ctx *c __arg_nonnull, s32 pid, enum review review, u64 now)
{
	struct task_struct *p = bpf_task_from_pid(pid);
	struct task_ctx *t;
	u64 wait_ns = 0;

	if (!p)
		return 0;
	if (!(t = task_ctx(p)) || t->cpu != c->id || !p->scx.dsq ||
	    !(t->state == STATE_WAITING ||
	      (t->state == STATE_THROTTLED && review == REVIEW_HOLDER)))
		goto out;
	wait_ns = time_delta(now, t->since) | 1;
	if (review == REVIEW_HOLDER) {
		boost(t, c, BOOST_HOLDER);
	} else if (review == REVIEW_STARVED &&
		   needs_rescue(wait_ns, watchdog_ns, c->boost.rescues_paid_at, now)) {
		boost(t, c, BOOST_RESCUE);
		count(rescues);
		c->boost.rescues_paid_at = rescue_paid_at(c->boost.rescues_paid_at, now);
	} else if (wait_ns < SETTLE_NS || !refresh_share(t, c, now)) {
		goto out;
	}
	requeue(p, t, c, now);
out:
	bpf_task_release(p);
	return wait_ns;
}

/* The address of the next task after @address, in order of wait, that is in the queue of @c. */
__noinline u64 next_waiter(const struct cpu_ctx *c __arg_nonnull, u64 address)
{
	struct budget budget = { REQUEUE_LIMIT * SEARCH_LIMIT };

	while ((address = next_runnable(c->id, address)) && spend(&budget) && can_loop) {
		const struct task_struct *p = task_struct_at(address);

		if (p->scx.dsq && p->scx.dsq->id == queue_of(c) && p->pid)
			return address;
	}
	return 0;
}

/* The address of the waiter of @c with @pid, or 0. */
static u64 waiter_called(const struct cpu_ctx *c, s32 pid)
{
	struct task_struct *p = pid ? bpf_task_from_pid(pid) : NULL;
	u64 address;

	if (!p)
		return 0;
	address = cpu_of(p) == c->id && p->scx.dsq ? (u64)p : 0;
	bpf_task_release(p);
	return address;
}

/*
 * Rescue the longest waiter if it starves. And refresh the shares of a few more each time: the rest
 * of a waiter's group may have gone to sleep, or have been in the middle of waking.
 */
__noinline int review(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u64 address = next_waiter(c, 0), wait_ns = 0;
	s32 pid = 0;

	c->boost.reviewed_at = now;
	/* A task at the very end of its exit has lost its pid. */
	for (int i = 0; i < SEARCH_LIMIT && address && !wait_ns; i++) {
		wait_ns = review_waiter(c, task_struct_at(address)->pid, REVIEW_STARVED, now);
		address = wait_ns ? address : next_waiter(c, address);
	}
	if (wait_ns < SETTLE_NS)
		return 0;
	address = waiter_called(c, c->boost.refreshed);
	for (int i = 0; i < SEARCH_LIMIT && (address = next_waiter(c, address)); i++) {
		pid = task_struct_at(address)->pid;
		review_waiter(c, pid, REVIEW_SHARE, now);
	}
	c->boost.refreshed = address ? pid : 0;
	return 0;
}

/* Only from a CPU's own dispatch(). */
static __always_inline void boost_dispatch(struct cpu_ctx *c, u64 now)
{
	s32 pid;

	if (nr_runnable(c) > 1 && time_after(now, c->boost.reviewed_at + tick_ns / 2))
		review(c, now);
	if (READ_ONCE(c->boost.asked) && (pid = __sync_lock_test_and_set(&c->boost.asked, 0)))
		review_waiter(c, pid, REVIEW_HOLDER, now);
}

/* A task is queued again, since its group, its policy or its affinity has changed. */
static void boost_requeued(struct task_struct *p, struct task_ctx *t, const struct cpu_ctx *c,
			   bool waited, u64 now)
{
	if (holds_up_migration(p, c->id)) {
		boost(t, c, BOOST_KERNEL);
	} else if (waited && needs_early_rescue(time_delta(now, t->since), watchdog_ns)) {
		boost(t, c, BOOST_RESCUE);
		count(rescues);
	}
}

/* Does a throttled task have to get a CPU all the same? If so, it is boosted. */
static bool boost_throttled(struct task_struct *p, struct task_ctx *t, const struct cpu_ctx *c,
			    bool overdrawn, u64 now)
{
	if (!overdrawn && is_signalled(p)) {
		boost(t, c, BOOST_KERNEL);
	} else if (time_after(now, t->since + watchdog_ns / 2)) {
		/* Having been on a CPU is all that the watchdog asks. */
		boost(t, c, is_signalled(p) ? BOOST_KERNEL : BOOST_RESCUE);
		count(quota_overruns);
	} else {
		return false;
	}
	return true;
}

static void boost_init(struct cpu_ctx *c, u64 now)
{
	c->boost.reviewed_at = c->boost.rescues_paid_at = now;
}
