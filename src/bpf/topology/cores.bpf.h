/* SPDX-License-Identifier: GPL-2.0-only */
/* CPUs by class and distance, and which class a task wants. place.h has the order. */
#pragma once

#include "../cgroup/member.bpf.h"

/* From near an LLC to anywhere. */
enum reach {
	REACH_LLC,
	REACH_NODE,
	REACH_MACHINE,
	NR_REACHES,
};

struct mask {
	struct bpf_cpumask __kptr *cpus;
};

/* One mask for each LLC, class and reach. */
DEFINE_ARRAY(search_masks, struct mask, 0);

/* A bit for each class that has a CPU. */
u32 cores_present;

/* The loader changes it at any time; see power/packing.bpf.h. */
bool saving_power;

static u32 search_index(u32 llc, u32 core, u32 reach)
{
	return (llc * NR_CORES + core) * NR_REACHES + reach;
}

static struct bpf_cpumask *mask_at(void *map, u32 index)
{
	struct mask *mask = bpf_map_lookup_elem(map, &index);

	return mask ? mask->cpus : NULL;
}

static s32 create_mask(void *map, u32 index)
{
	struct mask *mask = bpf_map_lookup_elem(map, &index);
	struct bpf_cpumask *cpus;

	if (mask && mask->cpus)
		return 0;
	if (!mask || !(cpus = bpf_cpumask_create()))
		return -ENOMEM;
	cpus = bpf_kptr_xchg(&mask->cpus, cpus);
	if (cpus)
		bpf_cpumask_release(cpus);
	return 0;
}

struct need {
	enum core core;
	bool misfit; /* it leaves an idle CPU, and even its cache, for one of a better class */
	bool roams;  /* it leaves its node for a better core, since it has no memory there */
	bool frugal; /* it is light, and power is being saved */
};

__noinline int need_of(struct task_struct *p __arg_trusted, struct need *out __arg_nonnull)
{
	struct sizes own_sizes = { sizes.little, sizes.medium };
	struct task_ctx *t = task_ctx(p);
	bool saving = READ_ONCE(saving_power), heavy, clamped;
	struct clamp clamp = { 0, FULL_SPEED };

	if (!t)
		return 0;
	/* Nothing is known of a new task, and it has no cache to lose. */
	heavy = is_hog(&t->account) || (t->state == STATE_NEW && !saving);
	if (own_sizes.little || own_sizes.medium)
		clamp = clamp_of(p, is_in_cgroup(t));
	clamped = is_clamped(clamp, own_sizes);
	out->core = wanted_core(saving && !heavy, clamp, own_sizes);
	out->misfit = heavy || saving || clamped;
	out->roams = !is_abroad(&t->topology.home, -1);
	out->frugal = saving && !heavy && !(clamped && clamp.min);
	return 0;
}

/* Put @cpu into each search from LLC @from that should find it, and take it out of the rest. */
__noinline int add_to_searches(u32 from, u32 cpu)
{
	const struct cpu_place *place = bpf_map_lookup_elem(&cpu_places, &cpu);
	const struct llc_shape *origin = llc_shape(from), *own;
	enum reach nearest = REACH_MACHINE;
	struct cpu_ctx *c = cpu_ctx(cpu);
	u32 i;

	if (!origin || !c || !place || !(place->traits & CPU_KNOWN) ||
	    !(own = llc_shape(place->llc)))
		return 0;
	if (own->node == origin->node)
		nearest = place->llc == from ? REACH_LLC : REACH_NODE;
	WRITE_ONCE(c->place.core, place->core);
	cores_present |= 1U << place->core;

	bpf_rcu_read_lock();
	bpf_for(i, 0, NR_CORES * NR_REACHES) {
		u32 core = i / NR_REACHES, reach = i % NR_REACHES;
		struct bpf_cpumask *cpus = mask_at(&search_masks, search_index(from, core, reach));

		if (cpus && core == place->core && reach >= nearest)
			bpf_cpumask_set_cpu(cpu, cpus);
		else if (cpus)
			bpf_cpumask_clear_cpu(cpu, cpus);
	}
	bpf_rcu_read_unlock();
	return 0;
}

static s32 sort_cpus(void)
{
	u32 i;

	bpf_for(i, 0, search_index(nr_llcs, 0, 0)) {
		if (create_mask(&search_masks, i))
			return -ENOMEM;
	}
	bpf_for(i, 0, nr_llcs * nr_cpus)
		add_to_searches(i / nr_cpus, i % nr_cpus);
	return 0;
}
