/* SPDX-License-Identifier: GPL-2.0-only */
/* Finding an idle CPU. The kernel tracks which CPUs are idle, and place.h says which is best. */
#pragma once

#include "cores.bpf.h"

/* One for each CPU. */
DEFINE_ARRAY(scratch_masks, struct mask, 0);

static bool any_idle(const struct cpumask *cpus)
{
	const struct cpumask *idle = scx_bpf_get_idle_cpumask();
	bool found = bpf_cpumask_intersects(idle, cpus);

	scx_bpf_put_idle_cpumask(idle);
	return found;
}

/* The same for CPUs modulo 64, as affinity_bits() has them. */
__noinline bool any_idle_of(u64 bits)
{
	const struct cpumask *idle = scx_bpf_get_idle_cpumask();
	u64 found = 0;

	for (u32 i = 0; i * 64 < nr_cpus; i++)
		found |= idle->bits[i] & bits;
	scx_bpf_put_idle_cpumask(idle);
	return found;
}

static __always_inline bool core_is_idle(s32 cpu)
{
	const struct cpumask *idle;
	bool found;

	if (!has_smt)
		return true;
	idle = scx_bpf_get_idle_smtmask();
	found = bpf_cpumask_test_cpu(cpu, idle);
	scx_bpf_put_idle_cpumask(idle);
	return found;
}

struct search {
	struct need need;
	u32 until; /* the choice at which to give up */
	u32 reaches;
};

/* Try one choice: @prev itself, then from near it to far. */
__noinline s32 try_choice(struct task_struct *p __arg_trusted,
			  const struct cpu_ctx *prev __arg_nonnull, u32 choice,
			  const struct search *s __arg_nonnull)
{
	struct bpf_cpumask *scratch = mask_at(&scratch_masks, bpf_get_smp_processor_id());
	u32 core = choice / 2, reaches = nr_llcs == 1 ? 1 : s->reaches;
	bool whole = choice == WHOLE(core);

	if (!scratch || !(READ_ONCE(cores_present) & 1U << core) || (!whole && !has_smt))
		return -1;
	if (prev->place.core == core && may_run_on(p, prev) && (!whole || core_is_idle(prev->id)) &&
	    scx_bpf_test_and_clear_cpu_idle(prev->id))
		return prev->id;
	/* A ranking is not worth a cache to a light task. Later choices still find those CPUs. */
	if (!s->need.misfit && choice == WHOLE(CORE_PREFERRED) && has_smt)
		reaches = 1;

	for (u32 reach = 0; reach < NR_REACHES && reach < reaches; reach++) {
		struct bpf_cpumask *cpus =
			mask_at(&search_masks, search_index(prev->place.llc, core, reach));
		s32 cpu;

		if (!cpus || !bpf_cpumask_and(scratch, cast_mask(cpus), p->cpus_ptr))
			continue;
		cpu = scx_bpf_pick_idle_cpu(cast_mask(scratch),
					    whole && has_smt ? SCX_PICK_IDLE_CORE : 0);
		if (cpu >= 0)
			return cpu;
	}
	return -1;
}

static __always_inline s32 search_idle(struct task_struct *p, const struct cpu_ctx *prev,
				       const struct search *s)
{
	for (u32 nth = 0; nth < NR_CHOICES; nth++) {
		u32 choice = nth_choice(s->need.core, nth);
		s32 cpu;

		if (choice == s->until)
			break;
		if ((cpu = try_choice(p, prev, choice, s)) >= 0)
			return cpu;
	}
	return -1;
}

/* The commonest wake-up needs no search: its own CPU is idle, and no other could be better. */
static __always_inline bool claim_if_idle(struct task_struct *p, const struct cpu_ctx *c)
{
	return !is_held(c) && !is_nohz_full(c) && may_run_on(p, c) && core_is_idle(c->id) &&
	       scx_bpf_test_and_clear_cpu_idle(c->id);
}

/* Claim an idle CPU for @p, near @prev, or return -1. Whoever claims a CPU must wake it. */
__noinline s32 claim_idle_cpu(struct task_struct *p __arg_trusted,
			      const struct cpu_ctx *prev __arg_nonnull, u32 reaches)
{
	struct search s = { .need.core = CORE_BIG };
	s32 cpu;

	if (!any_idle(p->cpus_ptr))
		return -1;
	if (has_classes || nr_llcs > 1 || READ_ONCE(saving_power))
		need_of(p, &s.need);
	if (!s.need.misfit && claim_if_idle(p, prev))
		return prev->id;
	/* A better core is not worth leaving the node where its memory is. */
	s.until = WHOLE(CORE_TICKLESS);
	s.reaches = at_most(reaches, REACH_NODE + 1);
	if (!s.need.roams && nr_llcs > 1 && (cpu = search_idle(p, prev, &s)) >= 0)
		return cpu;
	s.until = NR_CHOICES;
	s.reaches = reaches;
	return search_idle(p, prev, &s);
}

/* Claim an idle CPU that suits @p better than @c, where it runs alone; or return -1. */
__noinline s32 claim_better_cpu(struct task_struct *p __arg_trusted,
				const struct cpu_ctx *c __arg_nonnull)
{
	const struct cpu_ctx *sibling = cpu_ctx(c->place.sibling);
	struct search s = { .need.core = CORE_BIG, .reaches = NR_REACHES };
	bool shares_core = sibling && sibling->id != c->id && is_running(sibling) &&
			   !sibling->shown.turn.urgent;

	if (is_pinned(p) || is_nohz_full(c) || c->topology.offline)
		return -1;
	need_of(p, &s.need);
	s.until = shares_core ? THREAD(c->place.core) : WHOLE(c->place.core);
	return s.need.misfit && !s.need.frugal ? search_idle(p, c, &s) : -1;
}

/* Claim a whole idle core on the node of @near, of the same class; or return -1. */
static __always_inline s32 claim_whole_core(struct task_struct *p, const struct cpu_ctx *near)
{
	struct search s = { .need.misfit = true, .reaches = REACH_NODE + 1 };

	/* Or clang makes it a constant, which the verifier lets no global function take. */
	barrier_var(s.reaches);
	return try_choice(p, near, WHOLE(near->place.core), &s);
}

/* The part, in UNITs, of the CPUs of the class and the LLC of @cpu whose whole core is idle. */
__noinline u32 idle_part(s32 cpu)
{
	struct bpf_cpumask *scratch = mask_at(&scratch_masks, bpf_get_smp_processor_id()), *cpus;
	const struct cpu_ctx *c = cpu_ctx(cpu);
	const struct cpumask *idle;

	if (!scratch || !c ||
	    !(cpus = mask_at(&search_masks, search_index(c->place.llc, c->place.core, REACH_LLC))))
		return 0;
	idle = scx_bpf_get_idle_smtmask();
	bpf_cpumask_and(scratch, cast_mask(cpus), idle);
	scx_bpf_put_idle_cpumask(idle);
	return bpf_cpumask_weight(cast_mask(scratch)) * UNIT / bpf_cpumask_weight(cast_mask(cpus));
}

/*
 * The loader runs this before attaching, and when it has changed classes in cpu_places. On
 * PREEMPT_RT a thread refills the allocator, so the loader tries again until every mask is made.
 */
SEC("syscall")
int follow_classes(void *unused)
{
	u32 i;

	bpf_for(i, 0, nr_cpus) {
		if (create_mask(&scratch_masks, i))
			return -ENOMEM;
	}
	return sort_cpus();
}
