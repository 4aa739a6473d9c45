/* SPDX-License-Identifier: GPL-2.0-only */
/* CPUs that come and go. Only one that the loader has never seen needs a restart. */
#pragma once

#include "../cgroup/throttle.bpf.h"

/* Hand back the tasks in @queue. The kernel finds them a new CPU once they run. */
static void drain(u64 queue, s32 cpu)
{
	struct task_struct *p;

	bpf_for_each(scx_dsq, p, queue, 0)
		scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, SCX_DSQ_LOCAL_ON | cpu, 0);
}

void BPF_STRUCT_OPS(now_cpu_offline, s32 cpu)
{
	struct cpu_ctx *c = cpu_ctx(cpu);

	if (!c)
		return;
	c->topology.offline = true;
	WRITE_ONCE(unplugging, true);
	drain(queue_of(c), cpu);
	drain(throttled_queue_of(c), cpu);
}

void BPF_STRUCT_OPS(now_cpu_online, s32 cpu)
{
	struct cpu_ctx *c = cpu_ctx(cpu);

	WRITE_ONCE(unplugging, false);
	if (c && (c->place.traits & CPU_KNOWN))
		c->topology.offline = false;
	else
		scx_bpf_exit(SCX_ECODE_ACT_RESTART | SCX_ECODE_RSN_HOTPLUG, "CPU %d is new", cpu);
}
