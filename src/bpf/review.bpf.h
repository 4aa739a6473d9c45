/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Tasks that have waited long, whose deadline may be far off or out of date. The kernel lists each
 * CPU's runnable tasks from the longest wait down, for its watchdog, so the first few of those are
 * all that has to be looked at. This runs from dispatch() and the tick, so an idle machine pays
 * nothing.
 */
#pragma once

#include "throttle.bpf.h"

/* Give the waiter with @pid its place in the queue of @c anew, and with @lend a turn on loan. */
__noinline bool reconsider(struct cpu_ctx *c __arg_nonnull, u32 pid, bool lend, u64 now)
{
	struct task_struct *p = bpf_task_from_pid(pid);
	struct bpf_iter_scx_dsq it;
	struct task_ctx *t;
	bool moved = false;

	if (!p)
		return false;
	t = task_ctx(p);
	if (t && t->cpu == c->id && p->scx.dsq &&
	    (t->life == LIFE_QUEUED || (lend && t->life == LIFE_PARKED))) {
		bpf_iter_scx_dsq_new(&it, t->life == LIFE_PARKED ? parked_queue_of(c) : queue_of(c),
				     0);
		if (lend)
			account_lend(&t->account);
		moved = requeue_task(&it, p, t, c);
		bpf_iter_scx_dsq_destroy(&it);
		if (moved && t->life == LIFE_PARKED)
			unpark(p, t, c, now);
	}
	bpf_task_release(p);
	return moved;
}

/* Returns whether the task at @address has waited long enough for the next to be worth a look. */
__noinline bool review_waiter(struct cpu_ctx *c __arg_nonnull, u64 address, u64 now)
{
	u32 pid = bpf_core_cast((void *)address, struct task_struct)->pid;
	struct task_ctx *t = task_at(address);
	u64 wait_ns, share;

	if (!t || t->life != LIFE_QUEUED || t->cpu != c->id || t->account.priority)
		return true;
	wait_ns = time_delta(now, t->since);
	if (wait_ns < METER_NS)
		return false;
	if (needs_rescue(wait_ns, watchdog_ns, c->review.rescues_paid_at, now)) {
		if (!reconsider(c, pid, true, now))
			return true;
		count(rescues);
		c->review.rescues_paid_at = rescue_paid_at(c->review.rescues_paid_at, now);
		/* Each loan may last a tick, and so may the wait for the next review. */
		return false;
	}
	share = t->account.share;
	if (is_unsettled(t, now))
		settle(t, c, true, now);
	if (t->account.share / 2 > share)
		reconsider(c, pid, false, now);
	return true;
}

/* The address of the task after the one at @address on the list of @c. 0 is before the first. */
__noinline u64 next_runnable(const struct cpu_ctx *c __arg_nonnull, u64 address)
{
	u64 offset = bpf_core_field_offset(struct task_struct, scx.runnable_node), first, node;
	struct rq *rq = run_queue(c->id);

	if (!rq)
		return 0;
	first = (u64)BPF_CORE_READ(rq, scx.runnable_list.next);
	node = address ? (u64)BPF_CORE_READ((struct list_head *)(address + offset), next) : first;
	return node == (u64)BPF_CORE_READ((struct list_head *)first, prev) ? 0 : node - offset;
}

/* Only from dispatch(). */
__noinline int review(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u64 address = next_runnable(c, 0);

	c->review.reviewed_at = now;
	for (int i = 0; i < BATCH && address; i++) {
		u64 next = next_runnable(c, address);

		if (!review_waiter(c, address, now))
			break;
		address = next;
	}
	return 0;
}

/*
 * A crowd gets its shares as it wakes, when its cgroup's load is anything but settled, and may then
 * wait for seconds. So each tick refreshes a few more of them, and goes round the whole queue.
 */
__noinline int sweep(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u64 address = c->review.swept;
	struct task_ctx *t = task_at(address);

	if (!t || t->cpu != c->id || t->life < LIFE_PARKED || t->life > LIFE_QUEUED)
		address = 0;
	for (int i = 0; i < BATCH && (address = next_runnable(c, address)); i++) {
		t = task_at(address);
		if (t && t->life == LIFE_QUEUED && t->cpu == c->id &&
		    is_unsettled(t, now - METER_NS))
			settle(t, c, true, now);
	}
	c->review.swept = address;
	return 0;
}
