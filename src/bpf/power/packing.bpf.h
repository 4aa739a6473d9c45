/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Saving power. A light task takes the first idle CPU in a fixed order, so the later ones stay
 * asleep until the load needs them. Heavy tasks, and any on a busy machine, are placed as usual.
 */
#pragma once

#include "../topology/idle.bpf.h"

#define PACKED_CPUS 8

/* The most efficient CPUs, best first, and then -1. The loader may change them at any time. */
s32 packing[PACKED_CPUS];

/* Claim the first idle CPU in that order if @p is light, or return -1. */
__noinline s32 claim_packed_cpu(struct task_struct *p __arg_trusted)
{
	struct need need = {};

	need_of(p, &need);
	for (int i = 0; i < PACKED_CPUS && need.frugal; i++) {
		struct cpu_ctx *c = cpu_ctx(READ_ONCE(packing[i]));

		if (c && may_run_on(p, c) && scx_bpf_test_and_clear_cpu_idle(c->id))
			return c->id;
	}
	return -1;
}
