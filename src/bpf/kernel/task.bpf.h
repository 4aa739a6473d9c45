/* SPDX-License-Identifier: GPL-2.0-only */
/* What the kernel knows of a task, and task work. */
#pragma once

#include "cpu.bpf.h"

#define TASK_UNINTERRUPTIBLE 0x002
#define TASK_WAKING 0x200
#define TASK_NOLOAD 0x400
#define TASK_NEW 0x800
#define NICE_0_PRIO 120

#define SIGNAL_BIT(number) (1UL << ((number) - 1))
#define SIGKILL 9
#define SIGSTOP 19
#define JOBCTL_STOP_OR_FREEZE (1UL << 17 | 1UL << 19 | 1UL << 23)

/* Earlier kernels can deadlock if a CPU goes offline while they free task storage. */
static __always_inline bool has_safe_task_storage(void)
{
	return LINUX_KERNEL_VERSION >= KERNEL_VERSION(7, 0, 0);
}

/*
 * Entering a BPF program disables migration for the current task, except from 6.18 on kernels
 * without PREEMPT_RCU. The bundled is_migration_disabled() needs a configuration file to know that.
 */
static __always_inline bool has_migration_disabled(const struct task_struct *p)
{
	if (p->migration_disabled != 1)
		return p->migration_disabled;
	return p != bpf_get_current_task_btf() ||
	       (LINUX_KERNEL_VERSION >= KERNEL_VERSION(6, 18, 0) &&
		!bpf_core_field_exists(p->rcu_read_lock_nesting));
}

static __always_inline bool is_pinned(const struct task_struct *p)
{
	return p->nr_cpus_allowed == 1 || has_migration_disabled(p);
}

static __always_inline bool is_runnable(const struct task_struct *p)
{
	return p->scx.flags & SCX_TASK_QUEUED;
}

static s32 cpu_of(const struct task_struct *p)
{
	return p->thread_info.cpu;
}

/* The kernel's default slice, as the tasks that have asked for none show it. */
u64 default_slice_ns;

static void learn_default_slice(const struct task_struct *p)
{
	if (!p->se.custom_slice && !(p->flags & PF_KTHREAD) && p->se.slice != default_slice_ns)
		WRITE_ONCE(default_slice_ns, p->se.slice);
}

/* A program that reads its attributes and writes them back seems to have asked for the default. */
static __always_inline u64 requested_slice_ns(const struct task_struct *p)
{
	return p->se.custom_slice && p->se.slice != default_slice_ns ? p->se.slice : 0;
}

static bool is_in_iowait(const struct task_struct *task)
{
	return BPF_CORE_READ_BITFIELD(task, in_iowait);
}

/* A lock's waiter sleeps in this way, and neither an idle worker nor a waiter for I/O does. */
static __always_inline bool may_sleep_for_lock(const struct task_struct *p)
{
	return (p->__state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE &&
	       !is_in_iowait(p);
}

static u32 faults_of(const struct task_struct *p)
{
	return p->min_flt + p->maj_flt;
}

/* The node on which a page fault of @p is served, if it happens on @node. Up to 64 are known. */
static __always_inline s32 policy_node_of(const struct task_struct *p, u32 node)
{
	const struct mempolicy *policy;
	u64 nodes;

	if (!bpf_core_field_exists(p->mempolicy) || !(policy = p->mempolicy))
		return node;
	nodes = policy->nodes.bits[0];
	return !nodes || nodes >> node % 64 & 1 ? node : ctzll(nodes);
}

/* It exits, or will as soon as it runs. The kernel turns any fatal signal into this one. */
static __always_inline bool is_dying_task(const struct task_struct *p)
{
	return (p->flags & PF_EXITING) || (p->pending.signal.sig[0] & SIGNAL_BIT(SIGKILL));
}

/* It has to run in order to stop or freeze. Signals that it could catch do not count. */
static bool has_to_stop(struct task_struct *p)
{
	u64 pending = p->pending.signal.sig[0] | p->signal->shared_pending.signal.sig[0];

	return (pending & SIGNAL_BIT(SIGSTOP)) || (p->jobctl & JOBCTL_STOP_OR_FREEZE);
}

/* It was preempted in an RCU read-side section, and no grace period can end. */
static bool holds_up_rcu(struct task_struct *p)
{
	return bpf_core_field_exists(p->rcu_blocked_node) && BPF_CORE_READ(p, rcu_blocked_node);
}

/* Its name in 6.18 and 6.19 is the second. */
int bpf_task_work_schedule_resume(struct task_struct *p, struct bpf_task_work *work, void *map,
				  bpf_task_work_callback_t callback) __ksym __weak;
int bpf_task_work_schedule_resume_impl(struct task_struct *p, struct bpf_task_work *work, void *map,
				       bpf_task_work_callback_t callback, void *aux) __ksym __weak;

/* From 6.18. */
static __always_inline bool has_task_work(void)
{
	return bpf_core_type_exists(struct bpf_task_work);
}

/* Have @p call @callback on its way back to user space. */
static __always_inline void add_task_work(struct task_struct *p, struct bpf_task_work *work,
					  void *map, bpf_task_work_callback_t callback)
{
	if (bpf_ksym_exists(bpf_task_work_schedule_resume))
		bpf_task_work_schedule_resume(p, work, map, callback);
	else if (bpf_ksym_exists(bpf_task_work_schedule_resume_impl))
		bpf_task_work_schedule_resume_impl(p, work, map, callback, NULL);
}

/* Far more turns of a loop than a CPU needs to take an interrupt that it has sent itself. */
#define KICK_SPINS 2048

/*
 * From task work, have the current task @p lose its CPU just after that work. The kernel runs it
 * with migration disabled, and a task that stopped there could not leave a CPU that goes offline or
 * to a real-time task. So the kick has to land while preemption is off, and that has to come back
 * on while interrupts are off. The next chance to preempt is then the kernel's migrate_enable().
 */
static __always_inline void preempt_after_task_work(struct task_struct *p)
{
	unsigned long flags;

	bpf_preempt_disable();
	kick(bpf_get_smp_processor_id(), SCX_KICK_PREEMPT_LAZY ?: SCX_KICK_PREEMPT);
	for (struct budget spins = { KICK_SPINS };
	     READ_ONCE(p->scx.slice) && spend(&spins) && can_loop;)
		;
	bpf_local_irq_save(&flags);
	bpf_preempt_enable();
	bpf_local_irq_restore(&flags);
}

extern struct pt_regs *const __irq_regs __ksym __weak;

/* Only from tick(). An interrupt from user space saves its registers where the task's own go. */
static bool tick_came_from_user(struct task_struct *p)
{
	return &__irq_regs && *(u64 *)bpf_this_cpu_ptr(&__irq_regs) == (u64)bpf_task_pt_regs(p);
}

/*
 * The kernel lists each CPU's runnable tasks from the longest wait down, for its watchdog. This is
 * the address of the task after the one at @address, or 0. Needs the run queue lock of @cpu.
 */
__noinline u64 next_runnable(s32 cpu, u64 address)
{
	u64 offset = bpf_core_field_offset(struct task_struct, scx.runnable_node), first, node;
	struct rq *rq = run_queue(cpu);

	if (!rq)
		return 0;
	first = (u64)BPF_CORE_READ(rq, scx.runnable_list.next);
	node = address ? (u64)BPF_CORE_READ((struct list_head *)(address + offset), next) : first;
	return node == (u64)BPF_CORE_READ((struct list_head *)first, prev) ? 0 : node - offset;
}

/* Any address will do: a read that faults gives 0. */
static __always_inline struct task_struct *task_struct_at(u64 address)
{
	return bpf_core_cast((void *)address, struct task_struct);
}
