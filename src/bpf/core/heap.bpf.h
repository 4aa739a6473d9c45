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

/* @who is on @c. What a light wakee takes is too little to matter to the balance. */
static __always_inline void look_from(struct claimant *who, const struct cpu_ctx *c)
{
	if (who->loan_ns <= POOL_NS)
		who->own = (struct standing){ progress_of(c), load_of(c) };
}

static __always_inline u64 load_seen_by(const struct claimant *who, const struct cpu_ctx *c)
{
	u64 load = load_of(c) + excess_share(who, &c->shown.turn);

	return who->own.load ? load_seen_from(who->own, (struct standing){ progress_of(c), load })
			     : load;
}

/* A search, in which each victim that is found is lighter than the last. */
struct hunt {
	struct claimant who;
	u64 under_load; /* what the next has to stay under */
	s32 victim;	/* or -1 */
};

/* Returns whether @cpu is now the victim. */
__noinline bool try_victim(struct task_struct *p __arg_trusted, struct hunt *hunt __arg_nonnull,
			   s32 cpu)
{
	const struct cpu_ctx *c = cpu_ctx(cpu);
	u64 load;

	if (!c || !is_held(c))
		return false;
	load = load_seen_by(&hunt->who, c);
	if (load >= hunt->under_load || READ_ONCE(c->shown.claimed) ||
	    !is_victim_of(&hunt->who, &c->shown.turn, &c->shown.runq, load, c->shown.clock) ||
	    !may_run_on(p, c))
		return false;
	hunt->victim = cpu;
	hunt->under_load = load;
	return true;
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

/* The load of the lightest CPU of LLC @index, as the heap has it. */
static __always_inline u64 least_load(u32 index)
{
	const struct llc *llc = llc_at(index);

	return llc && READ_ONCE(llc->heap.size) ? victim_key(heap_key(&llc->heap, 0)) : NEVER_NS;
}

/* Look in LLC @index. */
__noinline int hunt_in(struct task_struct *p __arg_trusted, struct hunt *hunt __arg_nonnull,
		       u32 index)
{
	const struct llc_shape *shape = llc_shape(index);
	struct llc *llc = llc_at(index);
	u32 size, further = 0;

	if (!shape || !llc)
		return 0;
	if (!uses_heap(shape)) {
		for (u32 i = 0; i < SCAN_CPUS && i < shape->nr_cpus; i++)
			try_victim(p, hunt, shape->cpus[i]);
		return 0;
	}
	/* Many wakees at once use up the top, so the second half of a search starts anywhere. */
	if ((size = READ_ONCE(llc->heap.size)) > SEARCH_LIMIT)
		further = bpf_get_prandom_u32() % (size - SEARCH_LIMIT + 1);
	for (u32 i = 0; i < SEARCH_LIMIT; i++) {
		u32 slot = i < SEARCH_LIMIT / 2 ? i : i + further;
		s32 member = cpu_heap_find(&llc->heap, slot);

		/* Slots further on are mostly heavier still. */
		if (member < 0 || (i && victim_key(heap_key(&llc->heap, slot)) >= hunt->under_load))
			break;
		try_victim(p, hunt, shape->cpus[HEAP_INDEX(member)]);
	}
	count_by(heap_hits, hunt->victim >= 0);
	count_by(heap_misses, hunt->victim < 0);
	/* A narrow mask may have ruled out all that we tried. */
	if (hunt->victim < 0 && p->nr_cpus_allowed < nr_cpus)
		try_victim(p, hunt, bpf_cpumask_any_distribute(p->cpus_ptr));
	return 0;
}

/* A victim, unclaimed, or -1. It is in the LLC of @near, unless another has a nearly idle CPU. */
__noinline s32 find_victim(struct task_struct *p __arg_trusted, struct hunt *hunt __arg_nonnull,
			   const struct cpu_ctx *near __arg_nonnull)
{
	u64 idle_load = hunt->who.share / EQUAL_FACTOR;

	hunt_in(p, hunt, near->place.llc);
	if (hunt->under_load < idle_load)
		return hunt->victim;
	hunt->under_load = idle_load;
	for (u32 nth = 1; nth <= SEARCH_LIMIT && nth < nr_llcs; nth++) {
		u32 index = nth_nearest_llc(near, nth);

		if (hunt->under_load == idle_load && least_load(index) < idle_load)
			hunt_in(p, hunt, index);
	}
	return hunt->victim;
}
