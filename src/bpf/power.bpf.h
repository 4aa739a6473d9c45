/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Saving power. A light task takes the first idle CPU in a fixed order, so the later ones stay
 * asleep until the load needs them. Heavy tasks, and any on a busy machine, are placed as usual.
 */
#pragma once

#include "cores.bpf.h"

/* The most efficient CPUs, best first, and then -1. The loader may change them at any time. */
s32 packing[BATCH];

static bool is_idle(s32 cpu)
{
	const struct cpumask *idle = scx_bpf_get_idle_cpumask();
	bool found = bpf_cpumask_test_cpu(cpu, idle);

	scx_bpf_put_idle_cpumask(idle);
	return found;
}

__noinline s32 claim_packed_cpu(struct task_struct *p __arg_trusted)
{
	for (int i = 0; i < BATCH; i++) {
		struct cpu_ctx *c = cpu_ctx(READ_ONCE(packing[i]));

		if (c && may_run_on(p, c) && scx_bpf_test_and_clear_cpu_idle(c->id))
			return c->id;
	}
	return -1;
}

/* Will @c be done with @ahead of its tasks within a quantum, if they are like the one that runs? */
__noinline bool is_soon_free(const struct cpu_ctx *c __arg_nonnull, u32 ahead)
{
	return activity_of(c) < ACTIVITY_BUSY &&
	       ahead * READ_ONCE(c->shown.request_ns) < QUANTUM_NS && !is_away(c);
}

/* A CPU for which @p should wait a moment, since those that are awake are enough; or -1. */
__noinline s32 soon_free_cpu(struct task_struct *p __arg_trusted)
{
	struct appetite appetite = {};
	u32 usage = 0, fewest = ~0U;
	s32 soon = -1;

	appetite_of(p, &appetite);
	for (int i = 0; i < BATCH && appetite.frugal; i++) {
		struct cpu_ctx *c = cpu_ctx(READ_ONCE(packing[i]));

		if (!c || !may_run_on(p, c))
			break;
		if (is_idle(c->id))
			return is_enough(i, usage) ? soon : -1;
		usage += READ_ONCE(c->frequency.usage);
		if (nr_runnable(c) < fewest && is_soon_free(c, nr_runnable(c))) {
			fewest = nr_runnable(c);
			soon = c->id;
		}
	}
	return -1;
}
