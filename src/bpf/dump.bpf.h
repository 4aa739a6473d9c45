/* SPDX-License-Identifier: GPL-2.0-only */
/* Our part of the kernel's exit dump. Virtual times are given relative to the level. */
#pragma once

#include "queue.bpf.h"

void BPF_STRUCT_OPS(now_dump_cpu, struct scx_dump_ctx *dump, s32 cpu, bool idle)
{
	struct cpu_ctx *c = cpu_ctx(cpu);

	if (!c || !(c->place.traits & CPU_KNOWN))
		return;
	scx_bpf_dump(
		"now: domain=%u level=%llu load=%llu runnable=%u activity=%u queued=%d parked=%d\n",
		c->place.domain, level_of(c), c->shown.runq.load / UNIT, nr_runnable(c),
		activity_of(c), scx_bpf_dsq_nr_queued(queue_of(c)),
		scx_bpf_dsq_nr_queued(parked_queue_of(c)));
}

void BPF_STRUCT_OPS(now_dump_task, struct scx_dump_ctx *dump, struct task_struct *p)
{
	struct task_ctx *t = task_ctx(p);
	struct cpu_ctx *home;

	if (!t || !(home = cpu_ctx(t->cpu)))
		return;
	scx_bpf_dump("now: vtime=%+lld request=%llu share=%llu life=%u priority=%u cgroup=%llu "
		     "limited=%d\n",
		     -lag_vt(&t->account, level_of(home)), t->account.request_ns,
		     t->account.share / UNIT, t->life, t->account.priority, t->member.group,
		     t->member.limited);
}
