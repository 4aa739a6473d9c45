/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Where a task belongs. It starts where there is most room, goes back to the node that has its
 * memory, and stays with its warm cache if that pays. A thread goes toward its process's LLC.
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

/* The first CPU of LLC @index. */
static __always_inline s32 first_cpu(u32 index)
{
	const struct llc_shape *shape = llc_shape(index);

	return shape ? shape->cpus[0] : -1;
}

/* The CPU nearest to @c on @node, or @c itself if that node has none. */
__noinline s32 nearest_on(u32 node, const struct cpu_ctx *c __arg_nonnull)
{
	u32 nth;

	bpf_for(nth, 1, nr_llcs) {
		const struct llc_shape *shape = llc_shape(nth_nearest_llc(c, nth));

		if (shape && shape->node == node)
			return shape->cpus[0];
	}
	return c->id;
}

/* @p runs on @c. Its page faults are served there, unless its memory policy says otherwise. */
static __always_inline void home_update(const struct task_struct *p, struct task_ctx *t,
					const struct cpu_ctx *c)
{
	struct home *home = &t->topology.home;
	const struct cpu_ctx *source = c;
	s32 node;

	if (!has_nodes)
		return;
	if ((node = policy_node_of(p, c->place.node)) != c->place.node)
		source =
			cpu_ctx(node == home->node && home->lead ? home->cpu : nearest_on(node, c));
	if (source)
		home_learn(home, source->place.node, source->id, faults_of(p));
}

/* @cpu if @p may use it, and otherwise @c. */
static __always_inline struct cpu_ctx *if_allowed(struct task_struct *p, s32 cpu, struct cpu_ctx *c)
{
	struct cpu_ctx *other = cpu_ctx(cpu);

	return other && !other->topology.offline && !is_nohz_full(other) && may_run_on(p, other)
		       ? other
		       : c;
}

/* @c, unless @p is abroad there. It is then the CPU on which @p last ran at home. */
static __always_inline struct cpu_ctx *homeward(struct task_struct *p, const struct task_ctx *t,
						struct cpu_ctx *c)
{
	if (!has_nodes || !is_abroad(&t->topology.home, c->place.node))
		return c;
	return if_allowed(p, t->topology.home.cpu, c);
}

/*
 * A CPU of the LLC, among those near @c, that has most idle cores. A tie goes to the nearer. A
 * task that has just been started from @here may not show yet, so its LLC is passed over.
 */
__noinline s32 roomiest(const struct cpu_ctx *c __arg_nonnull, struct cpu_ctx *here __arg_nonnull)
{
	u32 most = idle_part(c->id);
	u64 now = clock_now();
	s32 last = time_before(now, here->topology.started_at + SLICE_NS)
			   ? here->topology.started_on
			   : -1;
	s32 best = c->id;

	for (u32 nth = 1; nth <= SEARCH_LIMIT && nth < nr_llcs; nth++) {
		s32 cpu = first_cpu(nth_nearest_llc(c, nth));
		u32 part = cpu == last ? 0 : idle_part(cpu);

		best = part > most ? cpu : best;
		most = at_least(most, part);
	}
	here->topology.started_on = best;
	here->topology.started_at = now;
	return best;
}

/* The CPU from which the wakee @p is placed. That is mostly @prev, where it last ran. */
static __always_inline struct cpu_ctx *origin_of(struct task_struct *p, const struct task_ctx *t,
						 struct cpu_ctx *here, struct cpu_ctx *prev)
{
	const struct cpu_ctx *first;

	if (nr_llcs == 1 || READ_ONCE(saving_power))
		return homeward(p, t, prev);
	if (t->state == STATE_NEW)
		return if_allowed(p, roomiest(prev, here), prev);
	if (p->pid != p->tgid && !(++here->topology.wakeups % GATHER_INTERVAL) &&
	    (first = cpu_ctx(cpu_of(p->group_leader))) && first->place.llc != prev->place.llc &&
	    is_same_node(prev, first) && idle_part(first->id) >= UNIT / 2)
		return if_allowed(p, first->id, prev);
	return homeward(p, t, prev);
}

static __always_inline void warmth_sleep(struct task_ctx *t, const struct cpu_ctx *c)
{
	warmth_learn(&t->topology.warmth, t->account.burst_ns, t->topology.slept_on != c->id);
	t->topology.slept_on = c->id;
}

/* Is the waiter @t likely to have @from for less than a move to @to would cost? */
static __always_inline bool is_worth_waiting(const struct task_ctx *t, const struct cpu_ctx *from,
					     const struct cpu_ctx *to, u64 now)
{
	return has_timers && is_held(from) &&
	       wait_to_come_ns(&from->shown.turn, t->waits_from, now) <
		       move_cost_ns(cold_ns(t->topology.warmth, from->place.llc != to->place.llc),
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
