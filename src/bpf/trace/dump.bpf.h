/* SPDX-License-Identifier: GPL-2.0-only */
/* Our part of the kernel's exit dump. Virtual times are given relative to the level. */
#pragma once

#include "../cgroup/throttle.bpf.h"

void BPF_STRUCT_OPS(now_dump_cpu, struct scx_dump_ctx *dump, s32 cpu, bool idle)
{
	struct cpu_ctx *c = cpu_ctx(cpu);

	if (!c || !(c->place.traits & CPU_KNOWN))
		return;
	scx_bpf_dump(
		"now: llc=%u level=%llu load=%llu runnable=%u state=%u queued=%d throttled=%d\n",
		c->place.llc, level_of(c), c->shown.runq.load / UNIT, nr_runnable(c),
		c->shown.state, scx_bpf_dsq_nr_queued(queue_of(c)),
		scx_bpf_dsq_nr_queued(throttled_queue_of(c)));
}

void BPF_STRUCT_OPS(now_dump_task, struct scx_dump_ctx *dump, struct task_struct *p)
{
	struct task_ctx *t = task_ctx(p);
	struct cpu_ctx *home;

	if (!t || !(home = cpu_ctx(t->cpu)))
		return;
	scx_bpf_dump("now: vtime=%+lld slice=%llu share=%llu state=%u class=%u cgroup=%llu "
		     "limiter=%llu\n",
		     time_offset(t->account.vtime, level_for(t, home)), t->account.slice_ns,
		     t->account.share / UNIT, t->state, t->account.class, t->member.group,
		     t->member.limiter);
}
