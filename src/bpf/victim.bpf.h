/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Finding the CPU that a wakee should take.
 *
 * Each domain keeps the CPUs that run busy tasks in a heap, by victim_key(). Tasks that talk are
 * never busy, so quick switches do not take the lock. Wakers read the heap without it, check each
 * CPU that it names, and claim the one that they choose.
 */
#pragma once

#include "task.bpf.h"

static bool uses_heap(const struct domain_shape *shape)
{
	return force_heap || shape->nr_cpus > SCAN_CPUS;
}

__noinline int heap_update(u32 index, u32 member, bool present, u64 key)
{
	struct domain *d = domain(index);

	if (!d)
		return 0;
	bpf_spin_lock(&d->heap_lock);
	if (present)
		cpu_heap_set(&d->heap, member, key);
	else
		cpu_heap_clear(&d->heap, member);
	bpf_spin_unlock(&d->heap_lock);
	return 0;
}

__noinline int offer_as_victim(struct cpu_ctx *c __arg_nonnull, bool busy)
{
	const struct domain_shape *shape = domain_shape(c->place.domain);

	if (shape && uses_heap(shape)) {
		heap_update(c->place.domain, c->place.member, busy, victim_key(standing_of(c)));
		c->victim.in_heap = busy;
	}
	return 0;
}

/* Needs the run queue lock. Between two tasks the heap is left alone: the next may be busy too. */
static __always_inline void show_activity(struct cpu_ctx *c, enum activity activity)
{
	WRITE_ONCE(c->shown.activity, activity);
	if (activity == ACTIVITY_BUSY || c->victim.in_heap)
		offer_as_victim(c, activity == ACTIVITY_BUSY);
}

static bool is_victim(const struct task_struct *p, const struct cpu_ctx *c)
{
	return activity_of(c) == ACTIVITY_BUSY && !READ_ONCE(c->asked.claimed) &&
	       !READ_ONCE(c->shown.nr_prompt) && may_run_on(p, c) && !is_away(c);
}

/* Whoever claims a CPU must release it, once the CPU shows what has come of that. */
static bool claim_victim(struct cpu_ctx *c)
{
	return !__sync_val_compare_and_swap(&c->asked.claimed, false, true);
}

static void release_victim(struct cpu_ctx *c)
{
	WRITE_ONCE(c->asked.claimed, false);
}

/* Returns the better victim for @p of @best, which may be -1, and @cpu. */
__noinline s32 better_victim(struct task_struct *p __arg_trusted, s32 best, s32 cpu)
{
	struct cpu_ctx *c = cpu_ctx(cpu), *other;

	if (!c || !is_victim(p, c))
		return best;
	if (!(other = cpu_ctx(best)))
		return cpu;
	return time_after(victim_key(standing_of(c)), victim_key(standing_of(other))) ? cpu : best;
}

/* The best victim for @p in domain @index, unclaimed, or -1. */
__noinline s32 find_victim(struct task_struct *p __arg_trusted, u32 index)
{
	const struct domain_shape *shape = domain_shape(index);
	struct domain *d = domain(index);
	s32 best = -1;

	if (!shape || !d)
		return -1;
	if (!uses_heap(shape)) {
		for (u32 i = 0; i < SCAN_CPUS && i < shape->nr_cpus; i++)
			best = better_victim(p, best, shape->cpus[i]);
		return best;
	}
	if (!READ_ONCE(d->heap.size))
		return -1;
	for (u32 choice = 0; choice < HEAP_CHOICES; choice++) {
		s32 member = cpu_heap_find(&d->heap, choice);

		if (member >= 0 &&
		    (best = better_victim(p, -1, shape->cpus[HEAP_INDEX(member)])) >= 0) {
			count(heap_hits);
			return best;
		}
	}
	count(heap_misses);
	/* A narrow mask may have ruled out all that we tried. */
	return better_victim(p, -1, bpf_cpumask_any_distribute(p->cpus_ptr));
}
