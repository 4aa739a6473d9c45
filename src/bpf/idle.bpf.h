/* SPDX-License-Identifier: GPL-2.0-only */
/* Finding an idle CPU. The kernel tracks which CPUs are idle, and place.h says which is best. */
#pragma once

#include "power.bpf.h"

/* One for each CPU. */
DEFINE_ARRAY(scratch_masks, struct mask, 0);

static bool any_idle(const struct cpumask *cpus, bool whole)
{
	const struct cpumask *idle =
		whole ? scx_bpf_get_idle_smtmask() : scx_bpf_get_idle_cpumask();
	bool found = bpf_cpumask_intersects(idle, cpus);

	scx_bpf_put_idle_cpumask(idle);
	return found;
}

static bool core_is_idle(s32 cpu)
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
	struct appetite appetite;
	u32 until; /* the choice at which to give up */
	bool claim;
};

/* Try one choice: @prev itself, then from near it to far. Without a claim, any CPU means yes. */
__noinline s32 try_choice(struct task_struct *p __arg_trusted,
			  const struct cpu_ctx *prev __arg_nonnull, u32 choice,
			  const struct search *s __arg_nonnull)
{
	struct bpf_cpumask *scratch = mask_at(&scratch_masks, bpf_get_smp_processor_id());
	u32 core = choice / 2, reaches = nr_domains == 1 ? 1 : NR_REACHES;
	bool whole = choice == WHOLE(core);

	if (!scratch || !(READ_ONCE(cores_present) & 1U << core) || (!whole && !has_smt))
		return -1;
	if (s->claim && prev->place.core == core && may_run_on(p, prev) &&
	    (!whole || core_is_idle(prev->id)) && scx_bpf_test_and_clear_cpu_idle(prev->id))
		return prev->id;
	/* A ranking is not worth a cache to a light task. Later choices still find those CPUs. */
	if (!s->appetite.picky && choice == WHOLE(CORE_PREFERRED) && has_smt)
		reaches = 1;

	for (u32 reach = 0; reach < NR_REACHES && reach < reaches; reach++) {
		struct bpf_cpumask *cpus =
			mask_at(&search_masks, search_index(prev->place.domain, core, reach));
		s32 cpu;

		if (!cpus || !bpf_cpumask_and(scratch, cast_mask(cpus), p->cpus_ptr))
			continue;
		if (!s->claim)
			cpu = any_idle(cast_mask(scratch), whole && has_smt) ? prev->id : -1;
		else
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
		u32 choice = nth_choice(s->appetite.core, nth);
		s32 cpu;

		if (choice == s->until)
			break;
		if ((cpu = try_choice(p, prev, choice, s)) >= 0)
			return cpu;
	}
	return -1;
}

/* Claim an idle CPU for @p, or return -1. Whoever claims a CPU must wake it. */
__noinline s32 claim_idle_cpu(struct task_struct *p __arg_trusted, s32 prev_cpu)
{
	struct search s = { .appetite.core = CORE_BIG, .until = NR_CHOICES, .claim = true };
	const struct cpu_ctx *prev = cpu_ctx(prev_cpu);
	s32 cpu;

	if (!prev || !any_idle(p->cpus_ptr, false))
		return -1;
	if (has_classes || READ_ONCE(saving_power))
		appetite_of(p, &s.appetite);
	if (s.appetite.frugal && (cpu = claim_packed_cpu(p)) >= 0)
		return cpu;
	if (!s.appetite.picky && !is_nohz_full(prev) && may_run_on(p, prev) &&
	    core_is_idle(prev->id) && scx_bpf_test_and_clear_cpu_idle(prev->id))
		return prev->id;
	return search_idle(p, prev, &s);
}

static bool has_unequal_cpus(void)
{
	return has_classes || has_smt;
}

/* An idle CPU that suits @p better than @c, where it runs alone; or -1. */
__noinline s32 better_idle_cpu(struct task_struct *p __arg_trusted,
			       const struct cpu_ctx *c __arg_nonnull, bool claim)
{
	const struct cpu_ctx *sibling = cpu_ctx(c->place.sibling);
	struct search s = { .appetite.core = CORE_BIG, .claim = claim };
	bool shares_core = sibling && sibling->id != c->id && activity_of(sibling) >= ACTIVITY_BUSY;

	if (is_pinned(p) || is_nohz_full(c) || c->offline)
		return -1;
	appetite_of(p, &s.appetite);
	s.until = shares_core ? THREAD(c->place.core) : WHOLE(c->place.core);
	return s.appetite.picky && !s.appetite.frugal ? search_idle(p, c, &s) : -1;
}

static s32 idle_init(void)
{
	u32 i;

	bpf_for(i, 0, nr_cpus) {
		if (create_mask(&scratch_masks, i))
			return -ENOMEM;
	}
	return cores_init();
}
