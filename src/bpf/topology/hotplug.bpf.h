/* SPDX-License-Identifier: GPL-2.0-only */
/* CPUs that come and go. Only one that the loader has never seen needs a restart. */
#pragma once

#include "../cgroup/throttle.bpf.h"

/* Hand back the first task in @queue, or @all. The kernel finds them a new CPU once they run. */
static bool hand_back(u64 queue, s32 cpu, bool all)
{
	struct task_struct *p;

	bpf_for_each(scx_dsq, p, queue, 0) {
		scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, SCX_DSQ_LOCAL_ON | cpu, 0);
		if (!all)
			return true;
	}
	return false;
}

/*
 * A CPU stops calling dispatch() a whole RCU grace period before cpu_offline(), and a task in its
 * queues may be a reader that holds that up. So its timer has other CPUs hand those back. @c moves
 * only one and starts again, as after a pull.
 */
__noinline bool help_to_leave(const struct cpu_ctx *c __arg_nonnull,
			      const struct cpu_ctx *from __arg_nonnull)
{
	if (!is_stranded(from))
		return false;
	if (!hand_back(queue_of(from), from->id, false))
		hand_back(throttled_queue_of(from), from->id, false);
	kick(from->id, 0);
	kick(c->id, 0);
	return true;
}

void BPF_STRUCT_OPS(now_cpu_offline, s32 cpu)
{
	struct cpu_ctx *c = cpu_ctx(cpu);

	if (!c)
		return;
	c->topology.offline = true;
	set_unplugging(true);
	hand_back(queue_of(c), cpu, true);
	hand_back(throttled_queue_of(c), cpu, true);
}

void BPF_STRUCT_OPS(now_cpu_online, s32 cpu)
{
	struct cpu_ctx *c = cpu_ctx(cpu);

	set_unplugging(false);
	if (c && (c->place.traits & CPU_KNOWN))
		c->topology.offline = false;
	else
		scx_bpf_exit(SCX_ECODE_ACT_RESTART | SCX_ECODE_RSN_HOTPLUG, "CPU %d is new", cpu);
}
