/* SPDX-License-Identifier: GPL-2.0-only */
/* A task wants a CPU: it gets an idle one, takes a busy one, or queues. */
#pragma once

#include "lifecycle.bpf.h"
#include "throttle.bpf.h"
#include "victim.bpf.h"
#include "waits.bpf.h"

/* The bundled bpf_in_interrupt() misses that 7.3 moved the bits, and counts disabled softirqs. */
static bool in_interrupt(void)
{
	u32 hardirq = LINUX_KERNEL_VERSION >= KERNEL_VERSION(7, 3, 0) ? 0x0f000000 : 0x000f0000;

	return get_preempt_count() & (hardirq | SOFTIRQ_OFFSET);
}

/* Can a wakee wait on @c, for a tick at most, and leave the lone tasks on nohz_full CPUs alone? */
static bool spares_tickless(const struct cpu_ctx *c, const struct cpu_ctx *here)
{
	struct task_struct *current;

	if (!has_nohz_full || is_nohz_full(c))
		return false;
	if (c != here)
		return c->rank != RANK_ABSENT;
	current = bpf_get_current_task_btf();
	return is_idle_task(current) || is_runnable(current);
}

/*
 * With no CPU idle, bring the wakee to the waker's CPU. The choice of a victim can then wait for
 * enqueue(), where the clock is cached, and no other run queue is locked just to join a shared
 * queue. Tasks with one allowed CPU skip this callback.
 */
s32 BPF_STRUCT_OPS(now_select_cpu, struct task_struct *p, s32 prev_cpu, u64 wake_flags)
{
	struct cpu_ctx *here = cpu_ctx(bpf_get_smp_processor_id()), *prev = cpu_ctx(prev_cpu);
	bool near;

	if (!here || !prev)
		return prev_cpu;
	here->wake_sync = wake_flags & SCX_WAKE_SYNC;
	here->claimed_cpu = claim_idle_cpu(p, prev);
	if (here->claimed_cpu >= 0)
		return here->claimed_cpu;
	near = here->rank != RANK_ABSENT && here->place.domain == prev->place.domain;
	if ((near || (is_nohz_full(prev) && spares_tickless(here, here))) &&
	    bpf_cpumask_test_cpu(here->id, p->cpus_ptr))
		return here->id;
	return prev_cpu;
}

/* Where it can, the kernel hands the task back if a real-time task gets to the CPU first. */
static void run_on(struct task_struct *p, struct task_ctx *t, s32 cpu, u64 flags)
{
	t->sent = true;
	scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL_ON | cpu, t->slice_ns, flags | SCX_ENQ_IMMED);
}

/* Judge a wakee by its account and by who woke it, and give it a slice and a deadline. */
static void size_up(struct wakee *w, struct task_struct *p, struct task_ctx *t,
		    const struct cpu_ctx *c, const struct cpu_ctx *here, u64 slept_ns)
{
	/* A real-time waker is as good as an interrupt. Per-CPU kernel threads hold others up. */
	bool percpu_kthread = (p->flags & PF_KTHREAD) && p->nr_cpus_allowed == 1;
	bool waker_quiet = is_quiet(c->now, here->quiet_since);
	u32 urgency = 0;

	w->by_interrupt = here->rank == RANK_ABSENT || percpu_kthread || in_interrupt();
	w->under_share = under_share(t->vtime, c->level);
	w->batch = p->policy == SCHED_BATCH;
	w->patient = t->burst_ns > SLICE_NS / 2;
	/* Sockets claim a handoff for every message, so believe only the first. */
	w->handoff = !w->by_interrupt && !waker_quiet && here->wake_sync && c == here && !c->cut;

	t->reason = w->batch || t->background ? WAIT_POLICY : plain_reason(p, w->under_share);
	if (t->reason != WAIT_POLICY && preempt_mode != MODE_OFF)
		urgency = urgency_of(w->by_interrupt, waker_quiet, here->urgency);
	t->urgency = w->under_share ? urgency : 0;

	renew(p, t, c);
	w->paced = urgency && is_overdrawn(t->vtime, c->level, c->credit_ns) &&
		   tick_can_pace(t->burst_ns, slept_ns, c->tasks_per_cpu, tick_ns());
	if (w->paced) {
		t->deadline = c->level;
		t->slice_ns = at_most(t->slice_ns, BURST_NS);
	}
	w->deadline = t->deadline;
	w->rank = rank_of(t);
}

static void preempt(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
		    struct cpu_ctx *victim, const struct victim *how)
{
	struct preempt_flags flags = { SCX_ENQ_PREEMPT, SCX_ENQ_PREEMPT_LAZY, SCX_KICK_PREEMPT,
				       SCX_KICK_PREEMPT_LAZY };
	struct preempt_plan plan =
		preempt_plan(how->strength, how->runner.local, victim->endless, flags);
	struct counters *counters = my_counters();

	if (counters) {
		counters->preempt_immediate += how->strength == STRENGTH_IMMEDIATE;
		counters->preempt_lazy += how->strength == STRENGTH_LAZY;
		counters->preempt_remote += !how->runner.local;
		counters->interrupts_saved += !plan.enq && !victim->endless;
		counters->dispatch_preempt += plan.enq != 0;
	}
	/* Keep the next wakee from picking the same victim. The victim's next tick undoes this. */
	victim->rank = RANK_ABSENT;
	victim->now = c->now;

	if (plan.enq) {
		move_home(t, victim, credit_vt(t, c) / 2);
		run_on(p, t, victim->id, plan.enq);
		/* Older kernels lose the flag if the insert moves the task. The kick comes after it. */
		if (victim != c && !has_remote_preemption)
			scx_bpf_kick_cpu(victim->id, SCX_KICK_PREEMPT);
		return;
	}
	queue_task(p, t, c);
	if (plan.kick)
		scx_bpf_kick_cpu(victim->id, plan.kick);
	else
		victim->cut = true;
}

/*
 * A pinned wakee with nobody else waiting would come out of the queue the moment its waker
 * sleeps. Lining it up on the CPU saves the queue and the whole of dispatch(). Should the waker
 * stay, the wakee follows at the tick, so it must be under its share.
 */
static bool is_next_anyway(struct task_struct *p, const struct wakee *w, struct cpu_ctx *c)
{
	return is_pinned(p) && !c->has_successor && !c->endless && c->rank != RANK_ABSENT &&
	       !is_quiet(c->now, c->quiet_since) && w->under_share && !pinned_task_waits(c) &&
	       !shared_task_waits(c);
}

/* The wakee takes no CPU. If it is under its share, or paced, it gets its turn at the next tick. */
static void wait_for_turn(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
			  const struct wakee *w)
{
	bool soon = t->reason != WAIT_POLICY && preempt_mode != MODE_OFF;

	count(preempt_none);
	if (soon && is_next_anyway(p, w, c)) {
		count(dispatch_next);
		c->has_successor = true;
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, t->slice_ns, 0);
		return;
	}
	queue_task(p, t, c);
	if (soon && (w->under_share || w->paced))
		c->cut = true;
}

static void wake(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, struct cpu_ctx *here)
{
	u64 now = clock_now(), slept_ns = time_delta(now, t->waiting_since);
	bool throttled = is_throttled(p, t, now);
	bool idle = here->claimed_cpu == c->id ||
		    (!throttled && is_pinned(p) && claim_idle_cpu(p, c) >= 0);
	struct search s = { .now = now, .this_cpu = here->id };
	struct cpu_ctx *victim;

	if (t->newborn)
		inherit(t, here, now);
	c->now = t->waiting_since = now;
	t->woken = !t->newborn;
	if (idle && !throttled)
		credit_idle(t, c);
	else
		credit_absence(t, c);
	size_up(&s.wakee, p, t, c, here, slept_ns);

	if (throttled) {
		park_task(p, t, c, now);
	} else if (idle) {
		count(dispatch_idle);
		run_on(p, t, c->id, 0);
	} else {
		s.spare_tickless = spares_tickless(c, here);
		find_victim(&s, p, c);
		if (s.best.cpu >= 0 && (victim = cpu_ctx(s.best.cpu)))
			preempt(p, t, c, victim, &s.best);
		else
			wait_for_turn(p, t, c, &s.wakee);
	}

	t->burst_ns = t->quiet_ns = 0;
	t->newborn = false;
	here->claimed_cpu = -1;
	here->wake_sync = false;
	if (!s.wakee.by_interrupt) {
		here->quiet_since = now;
		here->urgency = 0;
	}
}

/* The task was preempted, used up its slice, or had its affinity, weight or group changed. */
static void requeue(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 enq_flags)
{
	t->sent = false;
	move_home(t, c, 0);
	renew_if_spent(p, t, c);
	if (t->limited) {
		u64 now = clock_now();

		if (is_throttled(p, t, now)) {
			park_task(p, t, c, now);
			return;
		}
	}
	/* With SCX_ENQ_LAST this CPU is about to go idle, and only a kick brings it back. */
	if (!queue_task(p, t, c) && (enq_flags & SCX_ENQ_LAST))
		scx_bpf_kick_cpu(c->id, SCX_KICK_IDLE);
}

void BPF_STRUCT_OPS(now_enqueue, struct task_struct *p, u64 enq_flags)
{
	struct cpu_ctx *c = cpu_ctx(scx_bpf_task_cpu(p)),
		       *here = cpu_ctx(bpf_get_smp_processor_id());
	struct task_ctx *t = task_ctx(p);

	if (!c || !here) {
		count(degraded);
		scx_bpf_dsq_insert(p, SCX_DSQ_GLOBAL, slice_ns, 0);
	} else if (!t) {
		count(degraded);
		here->claimed_cpu = -1;
		scx_bpf_dsq_insert_vtime(p, queue_for(p, c), BURST_NS, c->level + BURST_NS, 0);
		if (!announce(p, c))
			scx_bpf_kick_cpu(c->id, SCX_KICK_IDLE);
	} else if ((enq_flags & SCX_ENQ_WAKEUP) || t->newborn) {
		wake(p, t, c, here);
	} else {
		requeue(p, t, c, enq_flags);
	}
}

/* A real-time task took the CPU. Only on kernels that lack SCX_ENQ_IMMED; see run_on(). */
void BPF_STRUCT_OPS(now_cpu_release, s32 cpu, struct scx_cpu_release_args *args)
{
	scx_bpf_reenqueue_local();
}
