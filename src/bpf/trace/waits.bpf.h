/* SPDX-License-Identifier: GPL-2.0-only */
/* Who waited, and why. */
#pragma once

#include "quotas.bpf.h"
#include "table.bpf.h"

static __always_inline void note_waker(struct task_ctx *t, s32 pid)
{
	t->trace.waker = pid;
}

/* Why @p would be waiting, unless a quota or a real-time task is the cause. */
static __always_inline void note_reason(const struct task_struct *p, struct task_ctx *t,
					const struct cpu_ctx *c)
{
	t->trace.debt_vt =
		t->account.class == CLASS_DEFERRED ? 0 : time_delta(t->account.vtime, level_of(c));
	if (t->account.class == CLASS_DEFERRED)
		t->trace.reason = WAIT_BUSY;
	else if (rank_of(t) != RANK_NORMAL)
		t->trace.reason = WAIT_POLICY;
	else if (t->trace.debt_vt)
		t->trace.reason = WAIT_OVER_SHARE;
	else
		t->trace.reason = nr_cpus > 1 && is_pinned(p) ? WAIT_PINNED : WAIT_BUSY;
}

/* A hog that meets a tick is the likeliest one to have kept others waiting. */
static void note_tick(struct cpu_ctx *c, struct task_struct *p, const struct task_ctx *t, u64 now)
{
	if (is_hog(&t->account)) {
		c->trace.held_at = now;
		name_task(&c->trace.holder, p, time_after(t->account.vtime, level_of(c)));
	}
}

static void note_throttle(struct task_ctx *t, u64 limiter)
{
	t->trace.ledger.limiter = limiter ?: t->trace.ledger.limiter;
	t->trace.reason = WAIT_THROTTLED;
}

static __always_inline void note_stop(const struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	c->trace.stopped_in_debt = time_after(t->account.vtime, level_of(c));
	c->trace.stopped_at = now;
}

static void trace_init(struct cpu_ctx *c, u64 now)
{
	c->trace.held_at = c->trace.stopped_at = c->trace.visited_at = c->trace.returned_at = now;
}

/* We get the CPU back from @prev, which is not ours. Remember a long real-time visit. */
static __always_inline void note_return(struct cpu_ctx *c, struct task_struct *prev, u64 now)
{
	if (prev->prio >= MAX_RT_PRIO ||
	    time_before(now, c->trace.stopped_at + LONG_WAIT_US * USEC / 2))
		return;
	c->trace.visited_at = c->trace.stopped_at;
	c->trace.returned_at = now;
	name_task(&c->trace.visitor, prev, false);
}

static void explain(struct long_wait *wait, const struct task_ctx *t, const struct cpu_ctx *c)
{
	struct task_struct *waker =
		wait->woken && t->trace.waker ? bpf_task_from_pid(t->trace.waker) : NULL;
	const struct cgroup_totals *totals;

	wait->waker.pid = wait->woken ? t->trace.waker : 0;
	if (waker) {
		name_task(&wait->waker, waker, false);
		bpf_task_release(waker);
	}
	wait->span_ns = time_delta(t->since, t->trace.ledger.previous.at);
	wait->ran_ns = t->charged_ns - t->trace.ledger.previous.charged_ns;
	wait->debt_ns = to_ns(t->trace.debt_vt, t->account.share);
	if (wait->reason == WAIT_THROTTLED) {
		wait->limiter = t->trace.ledger.limiter;
		if ((totals = bpf_map_lookup_elem(&cgroup_totals, &wait->limiter)))
			wait->behind = totals->spender;
		return;
	}
	if (wait->reason == WAIT_REALTIME)
		wait->behind = c->trace.visitor;
	else if (time_after(c->trace.held_at, wait->ended_at - wait->wait_ns / 2))
		wait->behind = c->trace.holder;
	else /* We are in the middle of the switch, so this is the task that is making way. */
		name_task(&wait->behind, bpf_get_current_task_btf(), c->trace.stopped_in_debt);
}

static bool is_ordinary_turn(const struct task_ctx *t)
{
	if (t->woken || t->trace.reason == WAIT_REALTIME)
		return false;
	return !t->account.usual_ns || t->account.burst_ns >= ORDINARY_BURST_NS;
}

__noinline int record_long_wait(struct task_struct *p __arg_trusted,
				struct task_ctx *t __arg_nonnull,
				const struct cpu_ctx *c __arg_nonnull, u64 wait_ns, u64 now)
{
	u64 visited_ns =
		time_delta(c->trace.returned_at, time_later(c->trace.visited_at, t->since));
	struct wait_slot *slot;
	struct long_wait wait;

	if (visited_ns > wait_ns / 2 && t->trace.reason != WAIT_THROTTLED)
		t->trace.reason = WAIT_REALTIME;
	if (!(slot = offer_wait(p->pid, is_ordinary_turn(t), wait_ns, now)))
		return 0;
	wait = (struct long_wait){
		.wait_ns = wait_ns,
		.ended_at = now,
		.cpu = c->id,
		.reason = t->trace.reason,
		.woken = t->woken,
	};
	name_task(&wait.task, p, t->trace.debt_vt);
	explain(&wait, t, c);
	store_wait(slot, &wait);
	return 0;
}

/* @p starts to run on @c. */
static __always_inline void end_wait(struct task_struct *p, struct task_ctx *t,
				     const struct cpu_ctx *c, u64 now)
{
	u64 wait_ns = time_delta(now, t->since);

	if (t->woken)
		enter_wakeup(&t->trace.ledger, wait_ns);
	if (t->trace.ran_on != c->id + 1) {
		count_by(migrations, t->trace.ran_on > 0);
		t->trace.ran_on = c->id + 1;
	}
	if (wait_ns >= LONG_WAIT_US * USEC)
		record_long_wait(p, t, c, wait_ns, now);
	if (t->trace.reason == WAIT_THROTTLED)
		note_periods(t->trace.ledger.limiter, true, t->since, now);
	enter_wait(&t->trace.ledger, t->trace.reason, wait_ns);
}

/* For the loader, which has no other way to read the clock of ended_at. */
SEC("syscall")
int read_clock(u64 *now)
{
	*now = clock_now();
	return 0;
}
