/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A task stays with its warm cache if that pays, and goes back to the node that has its memory. A
 * thread goes toward its process's LLC.
 */
#pragma once

#include "idle.bpf.h"
#include "tickless.bpf.h"

/* Looking costs a cache miss, so only one wake-up in this many does. */
#define GATHER_INTERVAL 32

static __always_inline bool is_same_node(const struct cpu_ctx *a, const struct cpu_ctx *b)
{
	return a->place.node == b->place.node;
}

static __always_inline void home_update(const struct task_struct *p, struct task_ctx *t,
					const struct cpu_ctx *c)
{
	if (has_nodes)
		home_learn(&t->topology.home, c->place.node, c->id, faults_of(p));
}

/* @c, unless @p is abroad there. It is then the CPU on which @p last ran at home. */
static __always_inline struct cpu_ctx *homeward(struct task_struct *p, const struct task_ctx *t,
						struct cpu_ctx *c)
{
	struct cpu_ctx *home;

	if (!has_nodes || !is_abroad(&t->topology.home, c->place.node))
		return c;
	home = cpu_ctx(t->topology.home.cpu);
	return home && !home->topology.offline && may_run_on(p, home) ? home : c;
}

/*
 * Claim an idle CPU in the LLC where the first thread of the process of @p last ran, if there is
 * room. Returns -1 if it is to stay in that of @prev.
 */
static __always_inline s32 claim_affine_cpu(struct task_struct *p, struct cpu_ctx *here,
					    const struct cpu_ctx *prev)
{
	const struct cpu_ctx *near;

	if (nr_llcs == 1 || p->pid == p->tgid || ++here->topology.wakeups % GATHER_INTERVAL)
		return -1;
	near = cpu_ctx(cpu_of(p->group_leader));
	if (!near || near->place.llc == prev->place.llc || !is_same_node(prev, near))
		return -1;
	return claim_cpu_beside(p, near);
}

static __always_inline void warmth_sleep(struct task_ctx *t, const struct cpu_ctx *c)
{
	warmth_learn(&t->topology.warmth, t->account.burst_ns, t->topology.slept_on != c->id);
	t->topology.slept_on = c->id;
}

/* A burst that moves near its end is hardly longer for it, and must not pass for a cheap move. */
static __always_inline void warmth_pull(struct task_ctx *t, const struct cpu_ctx *c)
{
	if (!t->woken)
		t->topology.slept_on = c->id;
}

static __always_inline u64 cost_of_move(const struct task_ctx *t, const struct cpu_ctx *from,
					const struct cpu_ctx *to)
{
	return move_cost_ns(cold_ns(t->topology.warmth, from->place.llc != to->place.llc),
			    t->account.burst_ns, is_tickless(to));
}

/* How far the wakee @p may go for less than it would wait on @prev; NR_REACHES is anywhere. */
static __always_inline u32 reaches_worth_a_move(struct task_struct *p, const struct task_ctx *t,
						const struct cpu_ctx *prev)
{
	u64 wait_ns, far_ns;

	if (!is_held(prev))
		return NR_REACHES;
	/* Those that wait there already are taken to be like it. */
	wait_ns = (u64)(nr_runnable(prev) - 1) * t->topology.warmth.stayed_ns;
	far_ns = at_most(cold_ns(t->topology.warmth, true), QUANTUM_NS);
	if (wait_ns >= far_ns || !may_run_on(p, prev))
		return NR_REACHES;
	wait_ns += turn_wait_ns(&prev->shown.turn, clock_now());
	return wait_ns >= far_ns ? NR_REACHES : wait_ns >= cold_ns(t->topology.warmth, false);
}
