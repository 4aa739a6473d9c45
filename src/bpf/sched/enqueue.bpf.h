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
	choose(c, now);
	turn_describe(&c->shown.turn, &t->account, rank_of(t), now);
	scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, KERNEL_SLICE_NS, flags | SCX_ENQ_IMMED);
}

/* Returns whether @p was put on the CPU. If not, it is left for the next tick to find. */
static __always_inline bool preempt(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
				    bool by_current, u64 now)
{
	bool local = c->id == bpf_get_smp_processor_id();
	enum strength strength = preempt_strength(
		preempt_mode, by_current && !(bpf_get_current_task_btf()->flags & PF_KTHREAD),
		c->shown.turn.rank);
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

/* Returns whether @p, which has just come to @c and is in its load, has taken it. */
__noinline bool contend(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			struct cpu_ctx *c __arg_nonnull, bool by_current)
{
	struct claimant who =
		claimant_of(&t->account, &c->shown.runq, rank_of(t), t->wake.patient, true);
	u64 now = c->shown.clock;

	if (!is_held(c) || preempt_mode == MODE_OFF ||
	    !preempts(&who, &c->shown.turn, &c->shown.runq, now)) {
		count(preempt_none);
		c->shown.turn.awaited |= who.loan_ns >= POOL_NS;
		return false;
	}
	/* It has won the CPU, so no pick puts it behind those that have not. */
	t->account.key -= is_urgent(&t->account) ? c->shown.runq.served_ns : 0;
	if (is_running(c) && !c->sched.has_follower && preempt(p, t, c, by_current, now))
		return true;
	turn_cut(&c->shown.turn, now);
	return false;
}

/* A runnable task comes to @c, having changed its CPU, its group, its policy or its class. */
__noinline int come_back(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			 struct cpu_ctx *c __arg_nonnull, u64 now)
{
	/* A move of its own earns nothing, and ends what a pull has earned it. */
	if (t->cpu != c->id && t->account.owed_ns > 0)
		t->account.owed_ns = 0;
	if (t->state == STATE_THROTTLED)
		unthrottle(t, c, now);
	else
		set_state(t, c, STATE_WAITING);
	member_update(p, t, c, SETTLE_NS, now);
	note_reason(p, t, c);
	return 0;
}

/*
 * What has been run so far was run at the old load, and has earned the @newcomer its credit. But
 * one that has inherited its lag meanwhile has had that counted.
 */
static __always_inline void catch_up(struct task_ctx *newcomer, struct cpu_ctx *c, u64 now)
{
	bool inherits = newcomer->cpu == c->id && time_after(newcomer->since, c->charged_at);
	u64 level = level_of(c);
	struct task_ctx *t;

	if (is_running(c) &&
	    (c->shown.turn.deferred || time_after(now, c->charged_at + HANDOFF_NS)) &&
	    (t = current_ctx(c->id)) && t->state == STATE_RUNNING)
		charge(t, c, now);
	if (inherits && newcomer->state < STATE_THROTTLED)
		account_move(&newcomer->account, level, level_of(c));
}

/* Learn what has woken @p, unless select_cpu() has. Returns whether it is the task that has @c. */
__noinline bool find_waker(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			   const struct cpu_ctx *c __arg_nonnull)
{
	struct cpu_ctx *here;

	/* The interrupt in which another CPU's wake-up arrives is not its cause. */
	if (!t->wake.cause && has_queued_wakeups(c->id))
		note_waker(t, 0);
	else if (!t->wake.cause && (here = cpu_ctx(bpf_get_smp_processor_id())))
		note_wakeup(p, t, here);
	return t->wake.cause >= CAUSE_TASK && is_running(c) &&
	       c->id == bpf_get_smp_processor_id() && !has_queued_wakeups(c->id);
}

/* @p comes to @c. Returns whether it has gone straight onto the CPU, or is to be next. */
__noinline bool arrive(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
		       struct cpu_ctx *c __arg_nonnull, bool wakes)
{
	bool by_current = wakes && find_waker(p, t, c), rests = c->shown.state == CPU_RESTING;
	u64 now = c->shown.clock;

	release_victim(c);
	if (by_current && can_follow(p, t, c, now)) {
		turn_share(&c->shown.turn, nr_runnable(c) > 1, now);
		follow_waker(p, t, c, now);
		plan(c, now);
		return true;
	}
	catch_up(t, c, now);
	if (wakes)
		wake_up(p, t, c, false, now);
	else
		come_back(p, t, c, now);
	if (rests)
		set_cpu_state(c, CPU_FREE);
	if (is_throttled(p, t, now)) {
		/* Only going idle again puts a CPU that was claimed back among the idle ones. */
		if (!is_held(c))
			kick(c->id, SCX_KICK_IDLE);
		return false;
	}
	if ((nr_runnable(c) > 1 && (!rests || rank_of(t) == RANK_IDLE)) || is_away(c))
		return contend(p, t, c, by_current);
	count(dispatch_idle);
	dispatch_directly(p, t, c, 0, now);
	return true;
}

/* The commonest wake-up finds @c idle. Returns whether @p has, and has been put on it. */
static __always_inline bool wake_alone(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
				       u64 now)
{
	if (nr_runnable(c) || t->state != STATE_ASLEEP || is_away(c) || is_throttled(p, t, now))
		return false;
	if (!t->wake.cause)
		find_waker(p, t, c);
	count(dispatch_idle);
	wake_up(p, t, c, true, now);
	dispatch_directly(p, t, c, 0, now);
	return true;
}

__noinline int queue_task(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			  struct cpu_ctx *c __arg_nonnull, bool waited, u64 now)
{
	if (t->account.class == CLASS_DEFERRED)
		open_burst(t, c);
	if (is_slice_over(&t->account))
		account_renew(&t->account, &c->shown.runq, slice_of(p));
	if (is_throttled(p, t, now)) {
		throttle(t, c, now);
		scx_bpf_dsq_insert_vtime(p, throttled_queue_of(c), KERNEL_SLICE_NS,
					 throttled_key(t, c, now), 0);
	} else {
		boost_queued(p, t, c, waited, now);
		scx_bpf_dsq_insert_vtime(p, queue_of(c), KERNEL_SLICE_NS,
					 t->wake.gave_way && t->account.class == CLASS_FAIR
						 ? yielded_key(level_of(c))
						 : key_of(&t->account),
					 0);
		advertise(p, t, c, now);
	}
	return plan(c, now);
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
	struct cpu_ctx *c = cpu_ctx(cpu_of(p));
	struct task_ctx *t = task_ctx(p);
	bool waited;

	if (!c) {
		scx_bpf_dsq_insert(p, SCX_DSQ_GLOBAL, slice_ns, 0);
		return;
	}
	if (!t) {
		enqueue_unknown(p, c);
		return;
	}
	waited = t->state == STATE_WAITING;
	if (t->cpu != c->id || (t->state != STATE_STOPPED && !(enq_flags & SCX_ENQ_REENQ))) {
		bool wakes = (enq_flags & SCX_ENQ_WAKEUP) || t->state == STATE_NEW;

		set_clock(c, clock_of(c->id));
		if ((wakes && wake_alone(p, t, c, c->shown.clock)) || arrive(p, t, c, wakes))
			return;
	} else {
		/* It has lost the CPU, or a higher class got in before it could start. */
		if (waited && c->shown.state == CPU_CHOSEN)
			set_cpu_state(c, CPU_TAKEN);
		set_state(t, c, STATE_WAITING);
	}
	queue_task(p, t, c, waited, c->shown.clock);
}

/* A real-time task took the CPU. Only on kernels that lack SCX_ENQ_IMMED. */
void BPF_STRUCT_OPS(now_cpu_release, s32 cpu, struct scx_cpu_release_args *args)
{
	scx_bpf_reenqueue_local();
}
