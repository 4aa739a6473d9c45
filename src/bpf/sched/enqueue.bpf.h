/* SPDX-License-Identifier: GPL-2.0-only */
/* A task wants the CPU that it is on: it finds it free, takes it, or queues. */
#pragma once

#include "balance.bpf.h"
#include "lifecycle.bpf.h"
#include "wake.bpf.h"

/* Put @p on @c past the queue. Where it can, the kernel hands it back if it cannot run at once. */
static __always_inline void dispatch_directly(struct task_struct *p, struct task_ctx *t,
					      struct cpu_ctx *c, u64 flags, u64 now)
{
	c->shown.called = true;
	c->sched.due_at = now + (nr_runnable(c) > 1 ? slice_ns : NEVER_NS);
	show_hold(c, &t->account, rank_of(t), now);
	scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, KERNEL_SLICE_NS, flags | SCX_ENQ_IMMED);
}

/* Returns whether @p was put on the CPU. If not, the next tick finds it due. */
static __always_inline bool preempt(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
				    bool by_current, u64 now)
{
	bool local = c->id == bpf_get_smp_processor_id();
	enum strength strength = preempt_strength(
		preempt_mode, by_current && !(bpf_get_current_task_btf()->flags & PF_KTHREAD),
		c->shown.hold.rank);
	u64 flag = preempt_flag(strength, local, is_tickless(c),
				(struct preempt_flags){ SCX_ENQ_PREEMPT, SCX_ENQ_PREEMPT_LAZY });
	struct counters *counters = my_counters();

	if (counters) {
		counters->preempt_immediate += strength == STRENGTH_IMMEDIATE;
		counters->preempt_lazy += strength == STRENGTH_LAZY;
		counters->preempt_remote += !local;
		counters->interrupts_saved += !local && flag != SCX_ENQ_PREEMPT;
		counters->dispatch_preempt += flag != 0;
	}
	if (flag)
		dispatch_directly(p, t, c, flag, now);
	return flag;
}

__noinline int queue_task(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			  struct cpu_ctx *c __arg_nonnull, u64 now)
{
	scx_bpf_dsq_insert_vtime(p, queue_of(c), KERNEL_SLICE_NS,
				 deadline_of(&t->account, level_of(c)), 0);
	if (!c->sched.resting)
		advertise(p, t, c, now);
	return 0;
}

/* A task that has just come to @c, and is in its load, asks for it. */
__noinline int contend(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
		       struct cpu_ctx *c __arg_nonnull, enum cause cause, bool by_current)
{
	u64 now = c->shown.clock, delay_ns = NEVER_NS;
	bool held = c->shown.running || c->shown.called;
	struct bid bid;

	if (is_inside(p, t))
		bound_wait(p, t, c, false);
	if (held && preempt_mode != MODE_OFF) {
		bid = bid_of(&t->account, level_of(c), rank_of(t), cause);
		/* A task that hands its urgency on has no protection from its heir. */
		bid.may_wait &= !(by_current && bid.urgent);
		delay_ns = takeover_ns(&bid, &c->shown.hold, &c->shown.runq, now);
	}
	if (!delay_ns && !c->shown.called && preempt(p, t, c, by_current, now))
		return 0;
	count_by(preempt_none, delay_ns != 0);
	c->sched.resting = false;
	queue_task(p, t, c, now);
	c->sched.due_at = time_earlier(c->sched.due_at, now + delay_ns);
	if (!held)
		kick(c->id, SCX_KICK_IDLE);
	else if (is_tickless(c))
		kick(c->id, SCX_KICK_PREEMPT);
	else if (c->shown.running)
		arm_timer(c, now);
	return 0;
}

/*
 * The waker is about to leave @c to @p. Partners share a quantum before the CPU picks again, which
 * saves the queue and dispatch() on most of their switches. If the waker stays, its slice ends.
 */
static __always_inline void follow_waker(struct task_struct *p, struct task_ctx *t,
					 struct cpu_ctx *c, u64 now)
{
	count(dispatch_next);
	if (time_after(now, c->sched.picked_at + QUANTUM_NS)) {
		scx_bpf_dsq_insert_vtime(p, queue_of(c), KERNEL_SLICE_NS,
					 deadline_of(&t->account, level_of(c)), 0);
		count_as_light(t, c, true);
		c->sched.due_at = time_earlier(c->sched.due_at, now + QUANTUM_NS);
	} else {
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, KERNEL_SLICE_NS, 0);
	}
}

/* What woke @p, as the waker's CPU has noted it. Returns whether it is to follow its waker. */
static __always_inline bool take_wakeup(struct task_struct *p, struct task_ctx *t,
					struct cpu_ctx *c, struct cpu_ctx *here, enum cause *cause)
{
	struct wakeup *wakeup = &here->sched.wakeup;

	*cause = t->wake.cause ?: CAUSE_TASK;
	t->wake.cause = CAUSE_NONE;
	if (wakeup->pid != p->pid || wakeup->cpu != c->id) {
		u64 linger_ns;

		if (!is_pinned(p))
			return false;
		linger_ns = begin_wakeup(p, waker_on(here), here, t->state == STATE_NEW);
		wakeup->follows = c == here && should_join_waker(linger_ns, 0, 0);
	}
	wakeup->pid = 0;
	*cause = wakeup->cause;
	note_waker(t, wakeup->waker);
	if (wakeup->cause != CAUSE_INTERRUPT)
		time_wakeup(here, c->shown.clock);
	return wakeup->follows;
}

/* Bring the account of a task that comes to @c from sleep or birth up to date. */
static __always_inline void wake_up(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
				    enum cause cause, u64 now)
{
	t->woken = t->state != STATE_NEW;
	locks_wake(t, now);
	member_wake(t, now);
	power_wake(t, c, now);
	set_state(t, c, STATE_WAITING, now);
	member_update(p, t, c, SETTLE_NS, now);
	renew(p, &t->account);
	account_wake(&t->account, level_of(c), is_event(cause, rank_of(t)));
	t->since = now;
}

/* The same for one that has changed its CPU, its group, its policy or its class. */
__noinline int come_back(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			 struct cpu_ctx *c __arg_nonnull, u64 now)
{
	bool waited = t->state == STATE_WAITING;

	if (t->state == STATE_THROTTLED)
		unthrottle(t, c, now);
	else
		set_state(t, c, STATE_WAITING, now);
	member_update(p, t, c, SETTLE_NS, now);
	if (!t->account.left_ns)
		renew(p, &t->account);
	boost_requeued(p, t, c, waited, now);
	return 0;
}

/* The task has lost @c, which is about to run another or to go idle. */
__noinline int put_back(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			struct cpu_ctx *c __arg_nonnull, u64 now)
{
	if (is_inside(p, t))
		bound_wait(p, t, c, false);
	return queue_task(p, t, c, now);
}

__noinline int throttle_task(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			     struct cpu_ctx *c __arg_nonnull, u64 now)
{
	scx_bpf_dsq_insert_vtime(p, throttled_queue_of(c), KERNEL_SLICE_NS,
				 begin_throttle(t, c, now), 0);
	arm_timer(c, now);
	/* Only going idle again puts a CPU that select_cpu() has claimed back among the idle ones.
	 */
	if (!c->shown.running && !c->shown.called && !c->sched.stopped)
		kick(c->id, SCX_KICK_IDLE);
	return 0;
}

/* There was no memory for its account. It runs at the default weight, and is tried again. */
__noinline int enqueue_unknown(struct task_struct *p __arg_trusted, struct cpu_ctx *c __arg_nonnull)
{
	open_late(p);
	scx_bpf_dsq_insert_vtime(p, queue_of(c), SLICE_NS, level_of(c) + SLICE_NS, 0);
	kick(c->id, SCX_KICK_PREEMPT);
	return 0;
}

void BPF_STRUCT_OPS(now_enqueue, struct task_struct *p, u64 enq_flags)
{
	struct cpu_ctx *c = cpu_ctx(cpu_of(p)), *here = cpu_ctx(bpf_get_smp_processor_id());
	struct task_ctx *t = task_ctx(p);
	enum cause cause = CAUSE_NONE;
	bool stays, follows = false;
	u64 now;

	if (!c || !here) {
		scx_bpf_dsq_insert(p, SCX_DSQ_GLOBAL, slice_ns, 0);
		return;
	}
	if (!t) {
		enqueue_unknown(p, c);
		return;
	}
	stays = t->cpu == c->id && (t->state == STATE_STOPPED || (enq_flags & SCX_ENQ_REENQ));
	if (stays) {
		now = c->shown.clock;
		/* A higher class got in before a task that we had put on the CPU. */
		if (t->state == STATE_WAITING)
			c->shown.called = false;
		set_state(t, c, STATE_WAITING, now);
		if (!t->account.left_ns)
			renew(p, &t->account);
	} else {
		now = c->shown.clock = clock_of(c->id);
		release_victim(c);
		if (c->shown.running && time_after(now, c->charged_at + QUANTUM_NS))
			catch_up(c, now);
		if ((enq_flags & SCX_ENQ_WAKEUP) || t->state == STATE_NEW) {
			follows = take_wakeup(p, t, c, here, &cause);
			wake_up(p, t, c, cause, now);
		} else {
			come_back(p, t, c, now);
		}
		note_reason(p, t, c);
	}

	if (t->member.limiter != ROOT_GROUP && must_throttle(p, t, c, now)) {
		throttle_task(p, t, c, now);
	} else if (stays) {
		put_back(p, t, c, now);
	} else if (follows && c->shown.running) {
		follow_waker(p, t, c, now);
	} else if (nr_runnable(c) == 1 && !is_away(c)) {
		count(dispatch_idle);
		dispatch_directly(p, t, c, 0, now);
	} else {
		contend(p, t, c, cause,
			c == here && cause != CAUSE_NONE && cause != CAUSE_INTERRUPT);
	}
}

/* A real-time task took the CPU. Only on kernels that lack SCX_ENQ_IMMED. */
void BPF_STRUCT_OPS(now_cpu_release, s32 cpu, struct scx_cpu_release_args *args)
{
	scx_bpf_reenqueue_local();
}
