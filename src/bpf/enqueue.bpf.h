/* SPDX-License-Identifier: GPL-2.0-only */
/* A task wants the CPU that it is on: it finds it free, takes it, or queues. */
#pragma once

#include "lifecycle.bpf.h"
#include "locks.bpf.h"
#include "select.bpf.h"
#include "throttle.bpf.h"
#include "turn.bpf.h"
#include "waits.bpf.h"

/*
 * A softirq inside a system call is no interrupt: over loopback it runs in the sender, which is a
 * task that talks. The bundled bpf_in_hardirq() misses that 7.3 moved the bits.
 */
static bool in_interrupt(void)
{
	u32 count = get_preempt_count();

	if (count & (LINUX_KERNEL_VERSION >= KERNEL_VERSION(7, 3, 0) ? 0x0f000000 : 0x000f0000))
		return true;
	return (count & SOFTIRQ_OFFSET) && !in_system_call(bpf_get_current_task_btf());
}

static enum cause cause_of_wakeup(const struct cpu_ctx *here)
{
	if (!here->turn.task || in_interrupt())
		return CAUSE_INTERRUPT;
	return here->waker.priority == PRIORITY_URGENT && !here->waker.wakeups ? CAUSE_URGENT_TASK
									       : CAUSE_TASK;
}

/* Put @p on @c past the queue. Where it can, the kernel hands it back if it cannot run at once. */
static void call(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 flags, u64 now)
{
	enter(t, c, LIFE_CALLED, now);
	show_activity(c, ACTIVITY_CALLED);
	WRITE_ONCE(c->shown.request_ns, t->account.request_ns);
	scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, slice_of(t), flags | SCX_ENQ_IMMED);
}

/* Returns whether @p was called. If not, the next tick finds it due. */
static bool preempt(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	bool local = c->id == bpf_get_smp_processor_id();
	enum strength strength = preempt_strength(preempt_mode, local, c->turn.background);
	u64 flag = preempt_flag(strength, local, is_endless(c),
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
		call(p, t, c, flag, now);
	return flag;
}

/* A task that has just come to @c, and is in its load, asks for it. */
__noinline int contend(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
		       struct cpu_ctx *c __arg_nonnull, enum cause cause, u64 now)
{
	enum activity activity = activity_of(c);
	bool taken = c->turn.task && activity != ACTIVITY_CALLED;
	bool away = !c->turn.task && is_away(c);
	u64 delay_ns = taken && may_preempt(p, t) ? delay_for(p, t, c, cause, now) : NEVER_NS;

	if (!c->turn.task && !away && nr_runnable(c) == 1) {
		count(dispatch_idle);
		call(p, t, c, 0, now);
		return 0;
	}
	if (delay_ns)
		count(preempt_none);
	if (ends_now(c, delay_ns, now) && preempt(p, t, c, now))
		return 0;
	queue_task(p, t, c);
	if (is_endless(c))
		kick(c->id, SCX_KICK_PREEMPT);
	else if (!taken && !away)
		kick(c->id, SCX_KICK_IDLE);
	/* A CPU may have gone idle since select_cpu() looked, and not have seen this task. */
	if (!is_pinned(p))
		call_thief(p, c, away && t->prompt);
	return 0;
}

/* Bring the account of a task that comes to @c from sleep, birth or another CPU up to date. */
__noinline int arrive(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
		      struct cpu_ctx *c __arg_nonnull, enum cause cause, u64 now)
{
	bool was_queued = t->life == LIFE_QUEUED;
	struct domain *d;

	catch_up(c, now);
	if (!nr_runnable(c) && (d = domain(c->place.domain)))
		set_progress(c, READ_ONCE(d->progress));
	enter(t, c, LIFE_QUEUED, now);
	follow_group(p, t, c, now);
	if (is_unsettled(t, now))
		settle(t, c, true, now);
	t->fresh = true;
	if (cause || !t->account.left_ns)
		renew(p, t, c, cause ? 0 : t->waker.quiet_ns);
	if (cause) {
		account_wake(&t->account, level_of(c), may_preempt(p, t) ? cause : CAUSE_TASK);
		t->since = now;
		t->yields = t->waker.wakeups = t->waker.quiet_ns = 0;
		note_wakeup(t, c, cause, now);
	} else if (was_queued && needs_early_rescue(time_delta(now, t->since), watchdog_ns)) {
		account_lend(&t->account);
		count(rescues);
	}
	note_reason(p, t, c);
	return 0;
}

/*
 * The waker is about to leave @c to @p. Partners share a quantum before the CPU picks again, which
 * saves the queue and dispatch() on most of their switches. If the waker stays, the tick ends its
 * turn.
 */
static void hand_off(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	count(dispatch_next);
	if (time_after(now, c->picked_at + QUANTUM_NS) || !may_preempt(p, t)) {
		queue_task(p, t, c);
		return;
	}
	enter(t, c, LIFE_CALLED, now);
	scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, slice_of(t), 0);
}

/* The waker's side of a wake-up, once the wakee has been judged. */
static void finish_wakeup(struct task_struct *p, struct cpu_ctx *here, const struct cpu_ctx *c,
			  enum cause cause, bool parked)
{
	struct waker *waker = &here->waker;
	struct cpu_ctx *claimed = waker->claim.cpu < 0 ? NULL : cpu_ctx(waker->claim.cpu);

	/* Only going idle again puts a CPU back among the idle ones. */
	if (claimed && waker->claim.idle && (claimed != c || parked))
		kick(claimed->id, SCX_KICK_IDLE);
	else if (claimed)
		release_victim(claimed);
	waker->claim.cpu = -1;
	if (cause != CAUSE_INTERRUPT) {
		WRITE_ONCE(waker->quiet_since, c->clock);
		waker->partner = p->pid;
		waker->wakeups++;
		if (waker->priority == PRIORITY_LOAN)
			end_loan(here);
	}
}

/* The task has lost @c, which is about to run another or to go idle. */
static void put_back(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 enq_flags)
{
	bool away = (enq_flags & SCX_ENQ_REENQ) || c->steal.displaced;
	bool brief = activity_of(c) == ACTIVITY_CALLED && c->shown.request_ns < QUANTUM_NS;

	enter(t, c, LIFE_QUEUED, c->clock);
	if (!t->account.left_ns)
		renew(p, t, c, t->waker.quiet_ns);
	queue_task(p, t, c);
	/* A task that is interrupted for a moment keeps its cache. */
	if (!is_pinned(p) && !brief)
		call_thief(p, c, away && t->prompt);
}

/* If @p is alone on @c, send it to a better CPU that is idle. Returns whether it went. */
static bool move_up(struct task_struct *p, struct task_ctx *t, const struct cpu_ctx *c)
{
	struct cpu_ctx *better;

	if (!has_unequal_cpus() || nr_runnable(c) > 1 ||
	    !(better = cpu_ctx(better_idle_cpu(p, c, true))))
		return false;
	enter(t, better, LIFE_CALLED, c->clock);
	scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL_ON | better->id, slice_of(t), 0);
	return true;
}

void BPF_STRUCT_OPS(now_enqueue, struct task_struct *p, u64 enq_flags)
{
	struct cpu_ctx *c = cpu_ctx(scx_bpf_task_cpu(p)),
		       *here = cpu_ctx(bpf_get_smp_processor_id());
	struct task_ctx *t = task_ctx(p);
	enum cause cause = CAUSE_NONE;
	bool arrives, parked;
	u64 now;

	if (!c || !here) {
		count(degraded);
		scx_bpf_dsq_insert(p, SCX_DSQ_GLOBAL, slice_ns, 0);
		return;
	}
	if (!t) {
		count(degraded);
		scx_bpf_dsq_insert_vtime(p, queue_of(c), SHORT_SLICE_NS, level_of(c) + SLICE_NS, 0);
		finish_wakeup(p, here, c, CAUSE_INTERRUPT, false);
		kick(c->id, is_endless(c) ? SCX_KICK_PREEMPT : SCX_KICK_IDLE);
		return;
	}

	arrives = t->cpu != c->id || (t->life != LIFE_STOPPED && !(enq_flags & SCX_ENQ_REENQ));
	if (arrives)
		c->clock = clock_of(c->id);
	now = c->clock;
	if ((enq_flags & SCX_ENQ_WAKEUP) || t->life == LIFE_NEW) {
		cause = cause_of_wakeup(here);
		t->trace.woken = t->life != LIFE_NEW;
		if (t->life == LIFE_NEW || (t->waker.heir && is_heir_exiting(t)))
			inherit(t, p->pid, here, now);
	}
	if (arrives)
		arrive(p, t, c, cause, now);

	parked = must_park(p, t, c, now);
	if (parked) {
		park_task(p, t, c, now);
	} else if (cause && cause != CAUSE_INTERRUPT && c == here && is_about_to_sleep(&c->waker)) {
		hand_off(p, t, c, now);
	} else if (arrives) {
		contend(p, t, c, cause, now);
	} else if (!(enq_flags & SCX_ENQ_LAST) || !move_up(p, t, c)) {
		put_back(p, t, c, enq_flags);
	}
	if (cause)
		finish_wakeup(p, here, c, cause, parked);
	/* This CPU is about to go idle, and only a kick brings it back. */
	if ((enq_flags & SCX_ENQ_LAST) || (here == c && is_endless(c)))
		kick(c->id, is_endless(c) ? SCX_KICK_PREEMPT : SCX_KICK_IDLE);
}

/* A real-time task took the CPU. Only on kernels that lack SCX_ENQ_IMMED; see call(). */
void BPF_STRUCT_OPS(now_cpu_release, s32 cpu, struct scx_cpu_release_args *args)
{
	scx_bpf_reenqueue_local();
}
