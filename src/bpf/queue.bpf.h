/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Where tasks wait. Each CPU has a queue in order of deadline, and another for throttled tasks.
 * Each domain lists its CPUs that have a waiter which could run elsewhere.
 */
#pragma once

#include "idle.bpf.h"
#include "victim.bpf.h"

static u64 queue_of(const struct cpu_ctx *c)
{
	return c->id;
}

static u64 parked_queue_of(const struct cpu_ctx *c)
{
	return MAX_CPUS + c->id;
}

/* A CPU lists itself. Whoever then finds nothing there strikes it off. */
enum list {
	LIST_WAITING,
	LIST_PROMPT, /* see nr_prompt */
	NR_LISTS,
};

DEFINE_ARRAY(lists, struct mask, 0);

static struct bpf_cpumask *list_of(u32 domain, enum list list)
{
	return mask_at(&lists, domain * NR_LISTS + list);
}

static void enlist(const struct cpu_ctx *c, enum list list)
{
	struct bpf_cpumask *cpus = list_of(c->place.domain, list);

	if (cpus && !bpf_cpumask_test_cpu(c->id, cast_mask(cpus)))
		bpf_cpumask_set_cpu(c->id, cpus);
}

/* Have the CPU that we have claimed come and steal from @c. */
static void ask_to_steal(s32 cpu, const struct cpu_ctx *c, u64 flags)
{
	struct cpu_ctx *thief = cpu_ctx(cpu);

	if (thief && thief != c)
		WRITE_ONCE(thief->asked.steal, c->id + 1);
	kick(cpu, flags);
}

/*
 * Find another CPU for @p, which waits on @c: an idle one, or if it is @stranded a victim.
 * Returns whether one is coming.
 */
__noinline bool call_thief(struct task_struct *p __arg_trusted, struct cpu_ctx *c __arg_nonnull,
			   bool stranded)
{
	s32 cpu;

	/* To save power, it waits for a CPU that is about to be free. */
	if (READ_ONCE(saving_power) && !stranded && is_soon_free(c, nr_runnable(c) - 1))
		return false;
	cpu = claim_idle_cpu(p, c->id);
	if (cpu >= 0)
		ask_to_steal(cpu, c, SCX_KICK_IDLE);
	else if (stranded && (cpu = find_victim(p, c->place.domain)) >= 0)
		ask_to_steal(cpu, c, SCX_KICK_PREEMPT);
	return cpu >= 0;
}

/* A task has been queued on @c. Let thieves know. */
static void advertise(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c)
{
	const struct account *a = &t->account;

	set_prompt(t, c,
		   may_preempt(p, t) && a->burst_ns < slice_ns &&
			   (t->fresh || a->last_burst_ns || is_covered(a, level_of(c))));
	if (is_pinned(p))
		return;
	enlist(c, LIST_WAITING);
	if (t->prompt)
		enlist(c, LIST_PROMPT);
}

/*
 * Where @p goes in the queue of @c. The whole machine waits for kernel threads, and the watchdog
 * ejects us if its own is late. A task at the very end of its exit may lose its pid, without which
 * it could not be rescued.
 */
static u64 queue_key(const struct task_struct *p, struct task_ctx *t, const struct cpu_ctx *c)
{
	if (p->exit_state || ((p->flags & PF_KTHREAD) && t->weight >= NICE_0_WEIGHT))
		account_hasten(&t->account, &c->shown.runq, p->exit_state ? 0 : KTHREAD_WAIT_NS);
	return deadline_of(&t->account, level_of(c));
}

/* Only from enqueue(). */
static void queue_task(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c)
{
	scx_bpf_dsq_insert_vtime(p, queue_of(c), slice_of(t), queue_key(p, t, c), 0);
	advertise(p, t, c);
}

/* Move @p, which @it can reach, into the queue of @c at the deadline that it has now. */
static __always_inline bool requeue_task(struct bpf_iter_scx_dsq *it, struct task_struct *p,
					 struct task_ctx *t, const struct cpu_ctx *c)
{
	scx_bpf_dsq_move_set_slice(it, slice_of(t));
	scx_bpf_dsq_move_set_vtime(it, queue_key(p, t, c));
	return scx_bpf_dsq_move_vtime(it, p, queue_of(c), 0);
}

static s32 queues_init(void)
{
	s32 err;
	u32 i;

	bpf_for(i, 0, nr_cpus) {
		if ((err = scx_bpf_create_dsq(i, NUMA_NO_NODE)) ||
		    (err = scx_bpf_create_dsq(MAX_CPUS + i, NUMA_NO_NODE)))
			return err;
	}
	bpf_for(i, 0, nr_domains * NR_LISTS) {
		if (create_mask(&lists, i))
			return -ENOMEM;
	}
	return 0;
}
