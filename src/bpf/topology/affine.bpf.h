/* SPDX-License-Identifier: GPL-2.0-only */
/* Tasks that share data share a cache: a wakee goes toward its partner's LLC, or its process's. */
#pragma once

#include "idle.bpf.h"

/* Looking costs a cache miss, so only one wake-up in this many does. */
#define GATHER_INTERVAL 32

static bool is_same_node(const struct cpu_ctx *a, const struct cpu_ctx *b)
{
	const struct llc_shape *first = llc_shape(a->place.llc), *second = llc_shape(b->place.llc);

	return first && second && first->node == second->node;
}

/* A task's memory stays on its node, so it leaves that only for lack of a CPU. */
static __always_inline bool may_follow(const struct cpu_ctx *prev, const struct cpu_ctx *to)
{
	return prev->place.llc == to->place.llc || is_same_node(prev, to);
}

/*
 * Claim an idle CPU in the LLC where the first thread of the process of @p last ran, or else where
 * its @partner runs, if there is room. Returns -1 if it is to stay in that of @prev.
 */
static __always_inline s32 claim_affine_cpu(struct task_struct *p, struct cpu_ctx *here,
					    const struct cpu_ctx *prev, bool partner)
{
	const struct cpu_ctx *near = here;

	if (nr_llcs == 1 || ++here->topology.wakeups % GATHER_INTERVAL)
		return -1;
	if (p->pid != p->tgid)
		near = cpu_ctx(cpu_of(p->group_leader));
	else if (!partner)
		return -1;
	if (!near || near->place.llc == prev->place.llc || !is_same_node(prev, near))
		return -1;
	return claim_cpu_beside(p, near);
}
