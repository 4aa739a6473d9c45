/* SPDX-License-Identifier: GPL-2.0-only */
/* What the kernel knows of a CPU: its clock, its current task and its context; and kicks. */
#pragma once

#include "registers.bpf.h"

#define SCHED_BATCH 3
#define SCHED_IDLE 5
#define SCHED_EXT 7
#define MAX_RT_PRIO 100
#define RQCF_REQ_SKIP 1

static __always_inline struct rq *run_queue(s32 cpu)
{
	return bpf_per_cpu_ptr(&runqueues, cpu);
}

static __always_inline struct task_struct *current_of(s32 cpu)
{
	struct rq *rq = run_queue(cpu);

	return rq ? rq->curr : NULL;
}

extern unsigned long pending_timer_softirq __ksym __weak;

/* With threadirqs, a real-time thread runs the timers. Is that the only one that wants @cpu? */
__noinline bool is_taken_by_timers(s32 cpu)
{
	unsigned long *pending =
		&pending_timer_softirq ? bpf_per_cpu_ptr(&pending_timer_softirq, cpu) : NULL;
	struct rq *rq = run_queue(cpu);

	return pending && *pending && rq && rq->rt.rt_nr_running == 1;
}

/* Is @cpu about to leave idle for a real-time task? */
static __always_inline bool is_being_taken(s32 cpu)
{
	struct rq *rq = run_queue(cpu);

	return rq && rq->rt.rt_queued && (rq->curr->flags & PF_IDLE);
}

/*
 * Earlier kernels call dispatch() before they look at the higher classes. Later ones call it only
 * to run our task, which may be ahead of a real-time one on the reservation.
 */
static bool dispatches_early(void)
{
	return LINUX_KERNEL_VERSION < KERNEL_VERSION(6, 19, 0);
}

/*
 * Does a higher class have @cpu? The kernel does not always say when one comes or goes. A task that
 * has gone to sleep stays current during the pick, so then it is the next that counts.
 */
__noinline bool is_taken_away(s32 cpu)
{
	struct rq *rq = run_queue(cpu);
	struct task_struct *curr;

	if (!rq)
		return false;
	if (((curr = rq->curr)->flags & PF_IDLE) || curr->__state)
		return rq->rt.rt_queued;
	return curr->prio < MAX_RT_PRIO || (partial && curr->policy != SCHED_EXT);
}

extern struct cpuhp_cpu_state cpuhp_state __ksym __weak;

/* Is @cpu on its way offline or online? It then calls neither enqueue() nor dispatch(). */
__noinline bool is_in_transit(s32 cpu)
{
	struct cpuhp_cpu_state *hotplug = &cpuhp_state ? bpf_per_cpu_ptr(&cpuhp_state, cpu) : NULL;

	return hotplug && hotplug->state != hotplug->target;
}

/* The bundled types are from a kernel that does not account for interrupts. */
struct rq___irq {
	struct sched_avg avg_irq;
} __attribute__((preserve_access_index));

/* The part of @cpu, out of 1024, that higher classes and interrupts have taken of late. */
__noinline u64 pressure_on(s32 cpu)
{
	struct rq *rq = run_queue(cpu);
	struct rq___irq *irq = (void *)rq;

	if (!rq)
		return 0;
	return rq->avg_rt.util_avg + rq->avg_dl.util_avg +
	       (bpf_core_field_exists(irq->avg_irq) ? irq->avg_irq.util_avg : 0);
}

struct rq___core {
	unsigned int core_enabled;
} __attribute__((preserve_access_index));

/* Under core scheduling a task that has been picked may still wait, for the other thread. */
static __always_inline bool has_core_scheduling(s32 cpu)
{
	struct rq___core *rq = NULL;

	return has_smt && bpf_core_field_exists(rq->core_enabled) &&
	       (rq = (void *)run_queue(cpu)) && rq->core_enabled;
}

/* It came with the change that moved the bits of a hard interrupt, which bpf_in_hardirq() misses.
 */
extern unsigned long local_interrupt_disable_state __ksym __weak;

/* A softirq inside a system call is no interrupt: over loopback it runs in the sender. */
static __always_inline bool in_interrupt(void)
{
	u32 count = get_preempt_count();

	if (count & (&local_interrupt_disable_state ? 0x0f000000 : 0x000f0000))
		return true;
	return (count & SOFTIRQ_OFFSET) && !in_system_call(bpf_get_current_task_btf());
}

/* Older kernels leave the tick off if a task with a finite slice takes over from the idle task. */
static bool restarts_tick(void)
{
	return LINUX_KERNEL_VERSION >= KERNEL_VERSION(7, 3, 0);
}

/* From when a CPU begins to go offline until any comes online. It only saves asking the kernel. */
bool unplugging;

static void set_unplugging(bool now)
{
	WRITE_ONCE(unplugging, now);
}

/*
 * A CPU still wakes a task or two after it has gone offline. A kick or a timer from there would
 * queue irq_work that is never run, and that blocks all later irq_work once the CPU is back. A
 * detach that begins on that CPU then hangs the machine. Every other CPU is about to dispatch
 * anyway, since all were stopped for this.
 */
__noinline bool is_dying(void)
{
	const struct cpumask *online = scx_bpf_get_online_cpumask();
	bool dying = !bpf_cpumask_test_cpu(bpf_get_smp_processor_id(), online);

	scx_bpf_put_cpumask(online);
	return dying;
}

static bool may_interrupt(void)
{
	return !READ_ONCE(unplugging) || !is_dying();
}

/* The only way in which a CPU is kicked. */
static void kick(s32 cpu, u64 flags)
{
	if (may_interrupt())
		scx_bpf_kick_cpu(cpu, flags);
}

/* Would scx_bpf_now() answer from this run queue's cache, and not from the hardware? */
static bool clock_is_cached(void)
{
	struct rq *rq = bpf_this_cpu_ptr(&runqueues);

	return !force_ktime && (rq->scx.flags & SCX_RQ_CLK_VALID);
}

/* The only clock. CPUs may disagree a little, which time_delta() absorbs. */
static __always_inline u64 clock_now(void)
{
	if (count_clock) {
		count(clock_calls);
		count_by(clock_reads, !clock_is_cached());
	}
	return force_ktime ? bpf_ktime_get_ns() : scx_bpf_now();
}

/*
 * The time on @cpu, whose run queue we have locked. scx_bpf_now() can only answer from this CPU's
 * cache, and that only until the kernel begins to pick. But the kernel has just put a reading there
 * for the wake-up or the switch that we are part of, so this is what it would have said.
 */
static __always_inline u64 clock_of(s32 cpu)
{
	struct rq *rq;

	if (force_ktime || !bpf_core_field_exists(struct scx_rq, clock) || !(rq = run_queue(cpu)))
		return clock_now();
	if (count_clock)
		count(clock_calls);
	return rq->scx.clock;
}

/*
 * Will the next __schedule() on @cpu leave its clock as it is? 7.3 asks for that by mistake when
 * dispatch() finds work for an idle CPU; see docs/compatibility.md.
 */
static __always_inline bool will_skip_clock(s32 cpu)
{
	struct rq *rq = run_queue(cpu);

	return rq && (rq->clock_update_flags & RQCF_REQ_SKIP);
}

/* The total time that interrupts and the hypervisor have taken from @cpu, if the kernel counts it.
 */
static __always_inline u64 stolen_ns(s32 cpu)
{
	struct rq *rq = run_queue(cpu);

	return rq ? rq->clock - rq->clock_task : 0;
}

/* Is @cpu working through wake-ups that other CPUs have sent it? It does so in an interrupt. */
static __always_inline bool has_queued_wakeups(s32 cpu)
{
	struct rq *rq = run_queue(cpu);

	return rq && rq->ttwu_pending;
}
