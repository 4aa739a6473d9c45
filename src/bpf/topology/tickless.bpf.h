/* SPDX-License-Identifier: GPL-2.0-only */
/* nohz_full CPUs: no tick for a lone task, and an end to the slice of any other. */
#pragma once

#include "../cgroup/group.bpf.h"
#include "../core/heap.bpf.h"
#include "../core/queue.bpf.h"

static __always_inline bool is_tickless(const struct cpu_ctx *c)
{
	return has_nohz_full && READ_ONCE(c->topology.tickless);
}

/* While it attaches us the kernel keeps the tick, and older ones never reconsider that slice. */
static __always_inline bool can_be_tickless(const struct task_ctx *t, const struct cpu_ctx *c)
{
	return is_nohz_full(c) && c->topology.has_dispatched && !c->topology.offline &&
	       t->member.limiter == ROOT_GROUP && nr_runnable(c) == 1;
}

/* May the tick be off, though the current task needs it? */
static __always_inline bool may_lack_tick(const struct cpu_ctx *c)
{
	return is_nohz_full(c) && !restarts_tick() && !is_tickless(c);
}

/* @p begins a turn. */
static __always_inline void tickless_begin(struct task_struct *p, const struct task_ctx *t,
					   struct cpu_ctx *c)
{
	if (!is_nohz_full(c))
		return;
	WRITE_ONCE(c->topology.tickless, can_be_tickless(t, c));
	if (is_tickless(c)) {
		scx_bpf_task_set_slice(p, SCX_SLICE_INF);
		/* No tick will bring this up to date. */
		update_heap(c, load_of(c));
	} else if (p->scx.slice == SCX_SLICE_INF) {
		scx_bpf_task_set_slice(p, KERNEL_SLICE_NS);
	}
}

static __always_inline void tickless_stop(struct cpu_ctx *c)
{
	if (has_nohz_full)
		WRITE_ONCE(c->topology.tickless, false);
}

static __always_inline void tickless_dispatch(struct cpu_ctx *c)
{
	if (has_nohz_full)
		c->topology.has_dispatched = true;
}

/* Without a tick, a task would not notice for up to a second that it has been given a quota. */
void BPF_STRUCT_OPS(now_cgroup_set_bandwidth, struct cgroup *cgrp, u64 period_us, u64 quota_us,
		    u64 burst_us)
{
	u32 cpu;

	bpf_for(cpu, 0, has_nohz_full && quota_us < MAX_QUOTA_US ? nr_cpus : 0) {
		const struct cpu_ctx *c = cpu_ctx(cpu);
		const struct task_ctx *t = c && is_tickless(c) ? current_ctx(cpu) : NULL;

		if (t && is_within(t->member.group, cgrp->kn->id))
			kick(cpu, SCX_KICK_PREEMPT);
	}
}
