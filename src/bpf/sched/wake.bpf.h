/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The waker's side of a wake-up. It runs once, on the waker's CPU: in select_cpu() or, for a task
 * that skips that, in enqueue(). Otherwise enqueue() may run on the wakee's CPU, with no waker.
 */
#pragma once

#include "slice.bpf.h"

/*
 * A child takes its parent's credit, and has a copy of its debt. If the parent is still waiting
 * for it when it exits, the parent takes over whatever lag it has then. So a run of short lives is
 * served like one long one. Both happen as @giver, which runs on @here, wakes the other.
 */
__noinline int inherit(struct task_struct *p __arg_trusted, struct task_ctx *giver __arg_nonnull,
		       const struct cpu_ctx *here __arg_nonnull)
{
	struct task_ctx *t = task_ctx(p);
	struct runq runq = here->shown.runq;
	struct account account = giver->account;
	const struct cpu_ctx *home;
	u64 now = clock_now();

	if (!t || !(home = cpu_ctx(t->cpu)) ||
	    (t->state != STATE_NEW && t->wake.heir != bpf_get_current_task_btf()->pid))
		return 0;
	account_charge(&account, &runq, time_delta(now, here->charged_at));
	account_inherit(&t->account, level_of(home), &account, runq.level);
	t->since = now;
	if (t->state == STATE_NEW) {
		giver->account.vtime += time_delta(runq.level, account.vtime);
		giver->wake.heir = p->pid;
	}
	return 0;
}

/* The task that is waking another on @here, or NULL for an interrupt or a task of another class. */
static __always_inline struct task_ctx *waker_on(const struct cpu_ctx *here)
{
	return here->shown.running && !in_interrupt() ? task_ctx(bpf_get_current_task_btf()) : NULL;
}

/*
 * Describe the wake-up of @p in @here, and return for how long @waker is likely to run on. Sockets
 * and pipes call every message "sync", so only what the waker did last time is believed.
 */
static __always_inline u64 begin_wakeup(struct task_struct *p, struct task_ctx *waker,
					struct cpu_ctx *here, bool fork)
{
	const struct task_struct *current = bpf_get_current_task_btf();
	bool first, partner;

	here->sched.wakeup = (struct wakeup){
		.pid = p->pid,
		.cpu = here->id,
		.waker = waker || !in_interrupt() ? current->pid : 0,
		.cause = CAUSE_INTERRUPT,
	};
	if (!waker)
		return NEVER_NS;
	if (fork || (current->flags & PF_EXITING))
		inherit(p, waker, here);
	first = !waker->wake.wakeups++;
	partner = waker->wake.partner == p->pid;
	here->sched.wakeup.cause =
		first && waker->account.class == CLASS_URGENT ? CAUSE_URGENT_TASK : CAUSE_TASK;
	here->sched.wakeup.partner = partner;
	if (!partner && !first)
		here->shown.hold.protected = true;
	waker->wake.partner = p->pid;
	locks_waker(waker, here);
	return first && waker->wake.linger_ns ? waker->wake.linger_ns : NEVER_NS;
}

/* The current task of @here has woken another at @now. */
static __always_inline void time_wakeup(struct cpu_ctx *here, u64 now)
{
	here->sched.woke_at = now;
}

static __always_inline void wake_sleep(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	t->wake.linger_ns =
		t->wake.wakeups == 1 && !time_before(c->sched.woke_at, c->shown.hold.started_at)
			? at_most(time_delta(now, c->sched.woke_at), QUANTUM_NS) | 1
			: 0;
	t->wake.wakeups = t->wake.yields = 0;
}
