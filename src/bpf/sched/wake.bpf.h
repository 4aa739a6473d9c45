/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A wake-up. The waker's side runs once, on the waker's CPU: in select_cpu() or, for a task that
 * skips that, in enqueue(). It changes no account but the wakee's, which nothing else can reach.
 */
#pragma once

#include "turn.bpf.h"

/*
 * A child starts with its parent's lag. If the parent is waiting when it exits, the parent keeps
 * no more than the child has left. So a run of short lives is served like one long one.
 * The heir takes over on its giver's CPU, and to go to another is a busy task's move.
 *
 * A thousand children must not multiply either side of that. What the giver is owed moves. At most
 * a slice of its debt is copied, and only to the first child of a burst: children that wait to pay
 * a debt which nobody has run up would hold their group's share, and leave it unused.
 */
__noinline int inherit(struct task_ctx *t __arg_nonnull, struct task_ctx *giver __arg_nonnull,
		       const struct cpu_ctx *here __arg_nonnull)
{
	const struct cpu_ctx *home = cpu_ctx(t->cpu);
	struct account account = giver->account;
	struct runq runq = here->shown.runq;
	u64 most_ns = t->state == STATE_NEW && giver->wake.tail.from_ns ? 0 : SLICE_NS;
	u64 now = clock_now();

	if (!home || t->state > STATE_ASLEEP)
		return 0;
	account_charge(&account, &runq, time_delta(now, here->charged_at));
	account.vtime = time_earlier(account.vtime, runq.level + to_vt(most_ns, account.share));
	giver->account.owed_ns = 0;
	account_move(&t->account, level_of(home), level_of(here));
	account_return(&t->account, &(struct runq){ level_of(here) },
		       t->state == STATE_NEW ? CREDIT_NS : idle_sleep_ns(t, home, now));
	account_inherit(&t->account, level_of(here), &account, runq.level);
	t->cpu = here->id;
	t->wake.heir = most_ns;
	t->since = now;
	return 0;
}

/* Note what is waking @p. */
static __always_inline void note_wakeup(struct task_struct *p, struct task_ctx *t,
					struct cpu_ctx *here)
{
	struct task_struct *current = bpf_get_current_task_btf();
	bool by_task = !in_interrupt(), exits = current->flags & PF_EXITING, kin;
	struct task_ctx *waker = by_task && is_running(here) ? task_ctx(current) : NULL;

	note_waker(t, by_task ? current->pid : 0);
	t->wake.cause = waker ? CAUSE_TASK : CAUSE_INTERRUPT;
	if (!waker)
		return;
	if (t->state == STATE_NEW)
		t->wake.creator = current->pid;
	kin = t->state == STATE_NEW || (waker->wake.creator == p->pid && exits);
	if (kin)
		inherit(t, waker, here);
	/* A boost lasts until the next pick, and a holder that wakes a task has let go. */
	if (waker->account.class == CLASS_BOOSTED && waker->boost.holder)
		kick(here->id, SCX_KICK_PREEMPT);
	t->wake.origin = waker->wake.origin;
	if (waker->wake.partner == p->pid)
		t->wake.cause = CAUSE_PARTNER;
	/* A hog that wakes only one task may be polling for it; see patience_try(). */
	if (waker->wake.tail.from_ns &&
	    (t->wake.cause != CAUSE_PARTNER || !is_hog(&waker->account)))
		waker->wake.serves = 2;
	WRITE_ONCE(here->shown.turn.serving, waker->wake.serves);
	waker->wake.partner = p->pid;
	here->sched.woke_at = clock_now();
	t->wake.patient = t->wake.cause == CAUSE_PARTNER && waker->wake.tail.from_ns &&
			  is_streamed_to(t->wake.origin, t->since, here->sched.woke_at) &&
			  patience_try(&t->wake.doubts);
	here->sched.tail_ns = tail_begin(&waker->wake.tail,
					 waker->account.burst_ns +
						 time_delta(here->sched.woke_at, here->charged_at));
	/* A run of short lives keeps its CPU, as a long one would. */
	if (kin) {
		t->wake.cause = CAUSE_KIN;
		if (exits)
			here->sched.tail_ns = 0;
	}
}

/* The origin of the wake-up that is under way. An interrupt's own needs no clock until here. */
static __always_inline struct origin trace_origin(const struct task_ctx *t, u64 now)
{
	if (t->wake.cause >= CAUSE_TASK)
		return origin_by(t->wake.origin, now);
	return (struct origin){ now, t->wake.cause ? time_delta(now, t->wake.at) : 0 };
}

/* The wakee @p joins the load of @c. Its account may be @deferred. */
static __always_inline void wake_up(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
				    bool deferred, u64 now)
{
	struct cpu_ctx *home = t->cpu == c->id ? c : cpu_ctx(t->cpu);

	t->woken = deferred || t->state != STATE_NEW;
	t->wake.origin = trace_origin(t, now);
	locks_wake(t, now);
	if (home)
		member_update(p, t, home, SETTLE_NS, now);
	if (!deferred && t->wake.heir && home)
		compensate(t, c, home, now);
	power_wake(t, now);
	t->account.class = deferred ? CLASS_DEFERRED : CLASS_FAIR;
	set_state(t, c, STATE_WAITING);
	if (deferred) {
		t->account.burst_ns = 0;
		t->account.slice_ns = slice_of(p);
		t->wake.idle_ns =
			nr_runnable(c) > 1 + is_running(c) ? 0 : time_delta(now, t->since);
	} else {
		account_lapse(&t->account, time_delta(now, t->since));
		account_wake(&t->account, &c->shown.runq, slice_of(p), t->wake.origin);
		count_urgency(t, c);
	}
	t->wake.cause = CAUSE_UNKNOWN;
	t->wake.heir = false;
	t->since = t->wake.at = now;
	note_reason(p, t, c);
}

/* May @p, which the current task of @c is waking, have @c next? */
static __always_inline bool can_follow(struct task_struct *p, const struct task_ctx *t,
				       const struct cpu_ctx *c, u64 now)
{
	return t->wake.cause >= CAUSE_KIN && t->state == STATE_ASLEEP && is_running(c) &&
	       !c->sched.has_follower && !is_tickless(c) && !READ_ONCE(c->shown.pull) &&
	       can_share(&c->shown.turn, rank_of(t), nr_runnable(c) > 1, now) &&
	       (shares_allowance(t, c) || !is_throttled(p, t, now));
}

/* @p is to have @c as soon as its waker sleeps. */
static __always_inline void follow_waker(struct task_struct *p, struct task_ctx *t,
					 struct cpu_ctx *c, u64 now)
{
	count(dispatch_next);
	wake_up(p, t, c, true, now);
	c->sched.has_follower = true;
	scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, KERNEL_SLICE_NS, 0);
}
