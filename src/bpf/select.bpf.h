/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which CPU a wakee goes to: an idle one, its waker's if that is about to be free, one that runs a
 * busy task, or the one where it was. Whether it preempts there is for enqueue() to decide, under
 * that CPU's lock, so no insert ever moves a task. Older kernels lose its flags if one does.
 */
#pragma once

#include "queue.bpf.h"

/* Sockets and pipes call every message "sync", so only a waker that kept its word is believed. */
static bool is_about_to_sleep(const struct waker *waker)
{
	return waker->hands_off && !waker->wakeups;
}

static bool is_handed_cpu(struct task_struct *p, const struct cpu_ctx *here,
			  const struct cpu_ctx *prev)
{
	if (!is_about_to_sleep(&here->waker) || !here->turn.task)
		return false;
	if (here == prev)
		return may_run_on(p, here);
	return here->place.domain == prev->place.domain &&
	       should_join_waker(here->waker.partner == p->pid, nr_runnable(here),
				 nr_runnable(prev)) &&
	       may_run_on(p, here);
}

/* Claim @prev if it has a victim, unless another CPU has a far better one. Returns -1 for none. */
static s32 claim_busy_cpu(struct task_struct *p, struct cpu_ctx *prev)
{
	struct cpu_ctx *best = cpu_ctx(find_victim(p, prev->place.domain));

	if (is_victim(p, prev) &&
	    (!best || !is_worth_a_move(standing_of(prev), standing_of(best))) && claim_victim(prev))
		return prev->id;
	return best && claim_victim(best) ? best->id : -1;
}

static bool is_usable(struct task_struct *p, const struct cpu_ctx *c)
{
	return may_run_on(p, c) && !is_away(c) && !is_endless(c);
}

/* A random CPU of @prev's domain or, if @p may not run there, the next one where it may. */
static struct cpu_ctx *sample_cpu(struct task_struct *p, const struct cpu_ctx *prev)
{
	const struct domain_shape *shape = domain_shape(prev->place.domain);
	struct cpu_ctx *c;
	u32 cpu;

	if (!shape)
		return NULL;
	c = cpu_ctx(shape->cpus[HEAP_INDEX(bpf_get_prandom_u32() % at_least(shape->nr_cpus, 1))]);
	if (c && may_run_on(p, c))
		return c;
	cpu = bpf_cpumask_any_distribute(p->cpus_ptr);
	return cpu_ctx(cpu == prev->id ? bpf_cpumask_any_distribute(p->cpus_ptr) : cpu);
}

/* It has to queue. Compare @prev with one other CPU; over many wake-ups that finds short queues. */
static s32 shorter_queue(struct task_struct *p, const struct cpu_ctx *prev)
{
	bool usable = is_usable(p, prev);
	struct cpu_ctx *other;

	if (usable && nr_runnable(prev) <= 2)
		return prev->id;
	other = sample_cpu(p, prev);
	if (!other || !is_usable(p, other))
		other = cpu_ctx(usable ? prev->id : bpf_get_smp_processor_id());
	if (other && is_usable(p, other) &&
	    (!usable || is_shorter(nr_runnable(other), nr_runnable(prev))))
		return other->id;
	return prev->id;
}

/* Tasks with one allowed CPU skip this callback. */
s32 BPF_STRUCT_OPS(now_select_cpu, struct task_struct *p, s32 prev_cpu, u64 wake_flags)
{
	struct cpu_ctx *here = cpu_ctx(bpf_get_smp_processor_id()), *prev = cpu_ctx(prev_cpu);
	s32 cpu;

	/* Older kernels ask at exec too, and no enqueue() follows. */
	if (!here || !prev || !(wake_flags & (SCX_WAKE_TTWU | SCX_WAKE_FORK)))
		return prev_cpu;
	if (READ_ONCE(saving_power) && (cpu = soon_free_cpu(p)) >= 0)
		return cpu;
	cpu = claim_idle_cpu(p, prev_cpu);
	here->waker.claim.idle = cpu >= 0;
	if (cpu < 0 && (wake_flags & SCX_WAKE_SYNC) && is_handed_cpu(p, here, prev))
		return here->id;
	if (cpu < 0)
		cpu = claim_busy_cpu(p, prev);
	here->waker.claim.cpu = cpu;
	return cpu >= 0 ? cpu : shorter_queue(p, prev);
}
