/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Finding a victim: a CPU that a task can take at once.
 *
 * Each LLC keeps its busy CPUs in a heap, with the lightest on top. Only a tick puts a CPU there or
 * makes it heavier, so neither a switch nor a brief visit takes the lock. Wakers read the heap
 * without it, try each CPU that it names, and claim the one that they choose.
 */
#pragma once

#include "task.bpf.h"

static __always_inline bool uses_heap(const struct llc_shape *shape)
{
	return force_heap || shape->nr_cpus > SCAN_CPUS;
}

/* A @load of 0 takes @c out. Needs the run queue lock. */
__noinline int update_heap(struct cpu_ctx *c __arg_nonnull, u64 load)
{
	const struct llc_shape *shape = llc_shape(c->place.llc);
	struct llc *llc = llc_at(c->place.llc);
	u32 member = c->place.member;

	/* Other LLCs look at the top of even a small heap. */
	if (!shape || !llc || !(uses_heap(shape) || nr_llcs > 1) || load == c->heap_load)
		return 0;
	bpf_spin_lock(&llc->heap_lock);
	if (load)
		cpu_heap_set(&llc->heap, member, victim_key(load));
	else
		cpu_heap_clear(&llc->heap, member);
	bpf_spin_unlock(&llc->heap_lock);
	c->heap_load = load;
	return 0;
}

/* A CPU that has become idle, or nearly so, cannot wait for its tick to say that. */
static __always_inline void show_if_lighter(struct cpu_ctx *c)
{
	if (is_nearly_idle(load_of(c), c->heap_load))
		update_heap(c, load_of(c));
}

static __always_inline u64 load_for(const struct claimant *who, const struct cpu_ctx *c)
{
	struct standing peer = { progress_of(c), load_of(c) };

	return who->own.load ? load_seen_from(who->own, peer) : peer.load;
}

__noinline bool is_victim(struct task_struct *p __arg_trusted,
			  const struct claimant *who __arg_nonnull, s32 cpu)
{
	const struct cpu_ctx *c = cpu_ctx(cpu);

	return c && is_running(c) && !READ_ONCE(c->shown.claimed) &&
	       is_victim_of(who, &c->shown.turn, &c->shown.runq, load_for(who, c),
			    c->shown.clock) &&
	       may_run_on(p, c);
}

/* The CPU's next enqueue() or tick releases the claim. */
static __always_inline bool claim_victim(struct cpu_ctx *c)
{
	return !__sync_val_compare_and_swap(&c->shown.claimed, false, true);
}

static __always_inline void release_victim(struct cpu_ctx *c)
{
	WRITE_ONCE(c->shown.claimed, false);
}

/* The lighter of @best, which may be -1, and @cpu if that is a victim. */
__noinline s32 lighter_victim(struct task_struct *p __arg_trusted,
			      const struct claimant *who __arg_nonnull, s32 best, s32 cpu)
{
	const struct cpu_ctx *c = cpu_ctx(cpu), *other = cpu_ctx(best);

	return c && (!other || load_for(who, c) < load_for(who, other)) && is_victim(p, who, cpu)
		       ? cpu
		       : best;
}

/* The load of the lightest CPU of LLC @index, as the heap has it. */
static __always_inline u64 least_load(u32 index)
{
	const struct llc *llc = llc_at(index);

	return llc && READ_ONCE(llc->heap.size) ? victim_key(heap_key(&llc->heap, 0)) : NEVER_NS;
}

/* A light victim in LLC @index, unclaimed, or -1. */
__noinline s32 find_victim(struct task_struct *p __arg_trusted,
			   const struct claimant *who __arg_nonnull, u32 index)
{
	const struct llc_shape *shape = llc_shape(index);
	struct llc *llc = llc_at(index);
	u32 size, further = 0;
	s32 best = -1;

	if (!shape || !llc)
		return -1;
	if (!uses_heap(shape)) {
		for (u32 i = 0; i < SCAN_CPUS && i < shape->nr_cpus; i++)
			best = lighter_victim(p, who, best, shape->cpus[i]);
		return best;
	}
	/* Many wakees at once use up the top, so the second half of a search starts anywhere. */
	if ((size = READ_ONCE(llc->heap.size)) > SEARCH_LIMIT)
		further = bpf_get_prandom_u32() % (size - SEARCH_LIMIT + 1);
	for (u32 i = 0; i < SEARCH_LIMIT; i++) {
		u32 slot = i < SEARCH_LIMIT / 2 ? i : i + further;
		s32 member = cpu_heap_find(&llc->heap, slot);
		const struct cpu_ctx *c = cpu_ctx(best);

		/* The heap has nothing further that is much lighter. */
		if (member < 0 ||
		    (c && !is_worth_a_move(load_of(c), victim_key(heap_key(&llc->heap, slot)))))
			break;
		best = lighter_victim(p, who, best, shape->cpus[HEAP_INDEX(member)]);
	}
	count_by(heap_hits, best >= 0);
	count_by(heap_misses, best < 0);
	/* A narrow mask may have ruled out all that we tried. */
	if (best < 0 && p->nr_cpus_allowed < nr_cpus)
		return lighter_victim(p, who, -1, bpf_cpumask_any_distribute(p->cpus_ptr));
	return best;
}

/* The same from @near: in its LLC, unless another has a CPU that is as good as idle. */
__noinline s32 find_victim_near(struct task_struct *p __arg_trusted,
				const struct claimant *who __arg_nonnull,
				const struct cpu_ctx *near __arg_nonnull)
{
	s32 best = find_victim(p, who, near->place.llc);

	for (u32 nth = 0; nth < SEARCH_LIMIT && nth + 1 < nr_llcs; nth++) {
		const struct cpu_ctx *c = cpu_ctx(best);
		u32 index = nth_nearest_llc(near, nth);

		if (c && is_nearly_idle(load_of(c), who->share))
			break;
		if (is_nearly_idle(least_load(index), who->share) &&
		    (c = cpu_ctx(find_victim(p, who, index))) &&
		    is_nearly_idle(load_of(c), who->share))
			return c->id;
	}
	return best;
}
