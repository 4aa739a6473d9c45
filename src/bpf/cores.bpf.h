/* SPDX-License-Identifier: GPL-2.0-only */
/* CPUs by class and distance, and which class a task wants. place.h has the order. */
#pragma once

#include "task.bpf.h"

/* From near a domain to anywhere. */
enum reach {
	REACH_DOMAIN,
	REACH_NODE,
	REACH_MACHINE,
	NR_REACHES,
};

struct mask {
	struct bpf_cpumask __kptr *cpus;
};

/* One mask for each domain, class and reach. */
DEFINE_ARRAY(search_masks, struct mask, 0);

/* A bit for each class that has a CPU. */
u32 cores_present;

/* The loader changes it at any time; see power.bpf.h. */
bool saving_power;

static u32 search_index(u32 domain, u32 core, u32 reach)
{
	return (domain * NR_CORES + core) * NR_REACHES + reach;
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

	if (!mask || !(cpus = bpf_cpumask_create()))
		return -ENOMEM;
	cpus = bpf_kptr_xchg(&mask->cpus, cpus);
	if (cpus)
		bpf_cpumask_release(cpus);
	return 0;
}

/* The bundled types are from a kernel without uclamp. The value is the first 11 bits of each. */
struct uclamp_se___now {
	unsigned int value : 11;
} __attribute__((preserve_access_index));

struct task_struct___uclamp {
	struct uclamp_se___now uclamp_req[2];
} __attribute__((preserve_access_index));

struct task_group___uclamp {
	struct uclamp_se___now uclamp[2];
} __attribute__((preserve_access_index));

static struct clamp read_clamp(const void *pair)
{
	struct uclamp_se___now values[2] = {};

	bpf_probe_read_kernel(values, sizeof(values), pair);
	return (struct clamp){ *(u32 *)&values[0] & 0x7ff, *(u32 *)&values[1] & 0x7ff };
}

/* The task's own, within its cgroup's. The kernel works that out only once the task is queued. */
static struct clamp clamp_of(const struct task_struct *p, const struct task_ctx *t)
{
	const struct task_group___uclamp *tg = (void *)t->member.source;
	const struct task_struct___uclamp *task = (void *)p;
	struct clamp own = { 0, FULL_SPEED }, group = own;

	if (!sizes.little && !sizes.medium)
		return own;
	if (bpf_core_field_exists(task->uclamp_req))
		own = read_clamp(&task->uclamp_req);
	if (bpf_core_field_exists(tg->uclamp) && t->member.group != ROOT_GROUP &&
	    !(t->member.group & AUTOGROUP))
		group = read_clamp(&tg->uclamp);
	return (struct clamp){ at_most(at_least(own.min, group.min), group.max),
			       at_most(at_least(own.max, group.min), group.max) };
}

struct appetite {
	enum core core;
	bool picky;  /* it leaves an idle CPU, and even its cache, for one of a better class */
	bool frugal; /* it is light, and power is being saved */
};

__noinline int appetite_of(struct task_struct *p __arg_trusted, struct appetite *out __arg_nonnull)
{
	struct sizes own_sizes = { sizes.little, sizes.medium };
	struct task_ctx *t = task_ctx(p);
	bool saving = READ_ONCE(saving_power), heavy, clamped;
	struct clamp clamp;

	if (!t)
		return 0;
	/* Nothing is known of a new task, and it has no cache to lose. */
	heavy = t->account.burst_ns > SHORT_SLICE_NS || (t->life == LIFE_NEW && !saving);
	clamp = clamp_of(p, t);
	clamped = is_clamped(clamp, own_sizes);
	out->core = wanted_core(saving && !heavy, clamp, own_sizes);
	out->picky = heavy || saving || clamped;
	out->frugal = saving && !heavy && !(clamped && clamp.min);
	return 0;
}

/* Put @cpu into each search from domain @from that should find it, and take it out of the rest. */
__noinline int add_to_searches(u32 from, u32 cpu)
{
	const struct cpu_place *place = bpf_map_lookup_elem(&cpu_places, &cpu);
	const struct domain_shape *origin = domain_shape(from), *own;
	enum reach nearest = REACH_MACHINE;
	struct cpu_ctx *c = cpu_ctx(cpu);
	u32 i;

	if (!origin || !c || !place || !(place->traits & CPU_KNOWN) ||
	    !(own = domain_shape(place->domain)))
		return 0;
	if (own->node == origin->node)
		nearest = place->domain == from ? REACH_DOMAIN : REACH_NODE;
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

static void sort_cpus(void)
{
	u32 i;

	bpf_for(i, 0, nr_domains * nr_cpus)
		add_to_searches(i / nr_cpus, i % nr_cpus);
}

/* The loader runs this when it has changed classes in cpu_places. */
SEC("syscall")
int follow_classes(void *unused)
{
	sort_cpus();
	return 0;
}

static s32 cores_init(void)
{
	u32 i;

	bpf_for(i, 0, search_index(nr_domains, 0, 0)) {
		if (create_mask(&search_masks, i))
			return -ENOMEM;
	}
	sort_cpus();
	return 0;
}
