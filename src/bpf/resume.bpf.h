/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Where a task stops for cpu.max. Inside the kernel it may hold any lock, so it goes on until its
 * return to user space, where task work takes the CPU from it. A task that is known to be outside
 * stops at once: the tick has found it in user space, or it wakes from an interruptible sleep.
 *
 * Before 6.18 BPF has no task work, and a task stops wherever it is, as it does in the fair class
 * of those kernels.
 */
#pragma once

#include "task.bpf.h"

/* A task that has not come out after this much run time stops where it is. */
#define GRACE_NS SLICE_NS

/* Its name in 6.18 and 6.19 is the second. */
int bpf_task_work_schedule_resume(struct task_struct *p, struct bpf_task_work *work, void *map,
				  bpf_task_work_callback_t callback) __ksym __weak;
int bpf_task_work_schedule_resume_impl(struct task_struct *p, struct bpf_task_work *work, void *map,
				       bpf_task_work_callback_t callback, void *aux) __ksym __weak;

extern struct pt_regs *const __irq_regs __ksym __weak;

struct resume {
	struct bpf_task_work work;
};

/* By the address of the task, from when it is first over its quota inside the kernel. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 32768);
	__type(key, u64);
	__type(value, struct resume);
} resumes SEC(".maps");

static bool has_task_work(void)
{
	return bpf_core_type_exists(struct bpf_task_work);
}

static bool is_over_quota(const struct task_struct *p, const struct task_ctx *t, u64 now)
{
	return t->member.limited && !(p->flags & (PF_EXITING | PF_KTHREAD)) &&
	       t->account.priority != PRIORITY_LOAN && group_is_throttled(t->member.group, now);
}

/* How long it has run since it was asked to stop. */
static u64 overstay_ns(const struct task_ctx *t)
{
	return t->throttle.asked_at ? time_delta(t->charged_ns, t->throttle.asked_at) : 0;
}

static bool may_stop_here(const struct task_ctx *t)
{
	return !has_task_work() || t->throttle.outside || overstay_ns(t) > GRACE_NS;
}

static bool is_throttled(const struct task_struct *p, const struct task_ctx *t, u64 now)
{
	return t->member.limited && may_stop_here(t) && is_over_quota(p, t, now);
}

/* A task that has to leave the kernel first gets one turn at once, whatever it owes. */
__noinline bool park_or_hasten(struct task_struct *p __arg_trusted,
			       struct task_ctx *t __arg_nonnull,
			       const struct cpu_ctx *c __arg_nonnull, u64 now)
{
	if (!is_over_quota(p, t, now))
		return false;
	if (may_stop_here(t))
		return true;
	if (overstay_ns(t) < QUANTUM_NS)
		account_hasten(&t->account, &c->shown.runq, 0);
	return false;
}

/* The same as is_throttled(), for a task that is in no queue, and is about to compete for @c. */
static __always_inline bool must_park(struct task_struct *p, struct task_ctx *t,
				      const struct cpu_ctx *c, u64 now)
{
	return t->member.limited && park_or_hasten(p, t, c, now);
}

/* Only from tick(). An interrupt from user space saves its registers where the task's own go. */
static bool tick_came_from_user(struct task_struct *p)
{
	return has_task_work() && &__irq_regs &&
	       *(u64 *)bpf_this_cpu_ptr(&__irq_regs) == (u64)bpf_task_pt_regs(p);
}

/* The current task is about to return to user space. */
static int on_resume(struct bpf_map *map, void *address, void *resume)
{
	struct task_ctx *t = task_ctx(bpf_get_current_task_btf());

	if (!t)
		return 0;
	/* The kick would land inside the kernel's own RCU read-side section around it. */
	bpf_preempt_disable();
	t->throttle.outside = true;
	kick(bpf_get_smp_processor_id(), SCX_KICK_PREEMPT);
	bpf_preempt_enable();
	return 0;
}

/*
 * @p is to run on @c. If it is over its quota, have it stop on its way out. This is tried again at
 * each tick, so a failure costs little. It is done only on @c itself, since older kernels race if
 * the callback runs while another CPU is still adding it.
 */
__noinline int stop_at_resume(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			      const struct cpu_ctx *c __arg_nonnull, u64 now)
{
	struct resume *resume, new = {};
	u64 address = (u64)p;

	if (!has_task_work() || !is_over_quota(p, t, now)) {
		t->throttle.asked_at = 0;
		t->throttle.outside = false;
		return 0;
	}
	/* The kernel calls running() once more as it switches away from task work. */
	if (t->throttle.outside)
		return 0;
	t->throttle.asked_at = t->throttle.asked_at ?: t->charged_ns | 1;
	if (c->id != bpf_get_smp_processor_id() || !may_interrupt())
		return 0;
	if (!bpf_map_lookup_elem(&resumes, &address))
		bpf_map_update_elem(&resumes, &address, &new, BPF_NOEXIST);
	if (!(resume = bpf_map_lookup_elem(&resumes, &address)))
		count(degraded);
	else if (bpf_ksym_exists(bpf_task_work_schedule_resume))
		bpf_task_work_schedule_resume(p, &resume->work, &resumes, on_resume);
	else if (bpf_ksym_exists(bpf_task_work_schedule_resume_impl))
		bpf_task_work_schedule_resume_impl(p, &resume->work, &resumes, on_resume, NULL);
	return 0;
}
