/* SPDX-License-Identifier: GPL-2.0-only */
/* Taking a waiter from another CPU: rather than idle, ahead of a busy task, or to even levels. */
#pragma once

#include "queue.bpf.h"

enum motive {
	MOTIVE_IDLE,
	MOTIVE_ASKED,  /* by the CPU that has the waiter */
	MOTIVE_PROMPT, /* a task under its share should not wait there while a busy one runs here */
	MOTIVE_BALANCE, /* see balance.h */
};

/* A task that sleeps now and then cannot wait for the levels to drift apart. */
static bool is_better_off(const struct task_ctx *t, const struct cpu_ctx *c,
			  const struct cpu_ctx *from)
{
	return t->prompt && evens_loads(standing_of(c), standing_of(from), t->account.share);
}

/* Is @p, which waits on @from, worth moving to @c? */
__noinline bool is_worth_stealing(struct task_struct *p __arg_trusted,
				  struct cpu_ctx *c __arg_nonnull,
				  struct cpu_ctx *from __arg_nonnull, enum motive motive)
{
	struct task_ctx *t;
	u64 wait_ns;

	if (is_pinned(p) || !may_run_on(p, c))
		return false;
	if (!(t = task_ctx(p)))
		return motive <= MOTIVE_ASKED;
	wait_ns = time_delta(c->clock, t->since);
	switch (motive) {
	case MOTIVE_IDLE:
		/* A task that is interrupted for a moment keeps its cache. */
		return t->prompt || wait_ns >= QUANTUM_NS ||
		       READ_ONCE(from->shown.request_ns) >= QUANTUM_NS || is_away(from);
	case MOTIVE_ASKED:
		return t->prompt || !nr_runnable(c);
	case MOTIVE_PROMPT:
		return (t->prompt && is_covered(&t->account, level_of(from))) ||
		       is_better_off(t, c, from);
	default:
		if (is_away(from))
			return wait_ns >= SHORT_SLICE_NS;
		/* It is next, behind a task that is about to sleep. */
		if (nr_runnable(from) <= 2 && wait_ns < slice_ns &&
		    activity_of(from) != ACTIVITY_BUSY)
			return false;
		if (wait_ns >= QUANTUM_NS && is_better_off(t, c, from))
			return true;
		return should_pull(standing_of(c), standing_of(from), t->account.share,
				   wait_ns < QUANTUM_NS);
	}
}

/* @p is now ours, under our lock. */
static void adopt(struct task_ctx *t, struct cpu_ctx *c, struct cpu_ctx *from, enum motive motive)
{
	struct standing own = standing_of(c), peer = standing_of(from);

	if (c->place.domain != from->place.domain)
		count(dispatch_stolen);
	count(steals);
	/* A thief can only take a task by running it. One that is not due goes on to its queue. */
	t->passing = t->prompt && nr_runnable(c) && !is_due(&t->account, level_of(from));
	if (!nr_runnable(c)) {
		set_progress(c, peer.progress);
	} else if (motive == MOTIVE_BALANCE) {
		account_compensate(&t->account, own, peer,
				   hog_turn_ns(c) < slice_ns ? SHORT_SLICE_NS : SLICE_NS);
		set_progress(c, own.progress + progress_correction(own, peer));
	}
	enter(t, c, LIFE_CALLED, c->clock);
}

/* Only from dispatch(). */
__noinline bool steal_from(struct cpu_ctx *c __arg_nonnull, s32 cpu, enum motive motive)
{
	struct cpu_ctx *from = cpu_ctx(cpu);
	struct budget budget = { BATCH };
	struct task_struct *p;

	if (!from || cpu == c->id)
		return false;
	bpf_for_each(scx_dsq, p, queue_of(from), 0) {
		if (is_worth_stealing(p, c, from, motive) &&
		    scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, SCX_DSQ_LOCAL, 0)) {
			struct task_ctx *t = task_ctx(p);

			if (t && scx_bpf_task_cpu(p) == c->id)
				adopt(t, c, from, motive);
			return true;
		}
		if (!spend(&budget))
			break;
	}
	return false;
}

static bool belongs_on_list(const struct cpu_ctx *c, enum list list)
{
	if (list == LIST_PROMPT)
		return READ_ONCE(c->shown.nr_prompt);
	return nr_runnable(c) > (activity_of(c) != ACTIVITY_NONE && !is_away(c));
}

/* The next CPU on a list of @domain, or -1 if it is empty. */
__noinline s32 next_listed(u32 domain, enum list list)
{
	struct bpf_cpumask *cpus = list_of(domain, list);
	struct cpu_ctx *c;

	if (!cpus || !(c = cpu_ctx(bpf_cpumask_any_distribute(cast_mask(cpus)))))
		return -1;
	/* Look again after striking it off, in case it has just found itself listed. */
	if (!belongs_on_list(c, list) && bpf_cpumask_test_and_clear_cpu(c->id, cpus) &&
	    belongs_on_list(c, list))
		bpf_cpumask_set_cpu(c->id, cpus);
	return c->id;
}

__noinline bool steal_within(struct cpu_ctx *c __arg_nonnull, u32 domain, enum list list,
			     enum motive motive)
{
	s32 first = -1;

	for (int i = 0; i < BATCH; i++) {
		s32 cpu = next_listed(domain, list);
		struct cpu_ctx *from = cpu_ctx(cpu);

		if (!from || cpu == first)
			break;
		if (belongs_on_list(from, list) && steal_from(c, cpu, motive))
			return true;
		first = i ? first : cpu;
	}
	return false;
}

static u32 nth_nearest_domain(const struct cpu_ctx *c, u32 nth)
{
	const struct domain_shape *shape = domain_shape(c->place.domain);

	return shape ? shape->others[nth % MAX_DOMAINS] : 0;
}

/* Rather than go idle, take anything, from near before far. Further domains call for help. */
static bool steal_any(struct cpu_ctx *c)
{
	if (steal_within(c, c->place.domain, LIST_PROMPT, MOTIVE_IDLE) ||
	    steal_within(c, c->place.domain, LIST_WAITING, MOTIVE_IDLE))
		return true;
	for (u32 nth = 0; nth < BATCH && nth + 1 < nr_domains; nth++) {
		if (steal_within(c, nth_nearest_domain(c, nth), LIST_WAITING, MOTIVE_IDLE))
			return true;
	}
	return false;
}

/*
 * A random CPU of @domain that has waiters, or -1. next_listed() would not do: all lists share the
 * kernel's one cursor, so going back and forth between two reaches only the first few of each.
 */
__noinline s32 sample_waiting(const struct cpu_ctx *c __arg_nonnull, u32 domain)
{
	const struct domain_shape *shape = domain_shape(domain);
	struct bpf_cpumask *cpus = list_of(domain, LIST_WAITING);
	u32 start;

	if (!shape || !cpus || bpf_cpumask_empty(cast_mask(cpus)))
		return -1;
	start = bpf_get_prandom_u32();
	for (u32 i = 0; i < BATCH && i < shape->nr_cpus; i++) {
		struct cpu_ctx *from =
			cpu_ctx(shape->cpus[HEAP_INDEX((start + i) % shape->nr_cpus)]);

		if (from && from->id != c->id && belongs_on_list(from, LIST_WAITING) &&
		    bpf_cpumask_test_cpu(from->id, cast_mask(cpus)))
			return from->id;
	}
	return -1;
}

/*
 * At the tick, compare with one CPU that has waiters, now and then in another domain. Returns
 * whether dispatch() is to pull one.
 */
__noinline bool wants_to_balance(struct cpu_ctx *c __arg_nonnull)
{
	u32 ticks = ++c->steal.ticks, index = c->place.domain;
	struct budget budget = { BATCH };
	struct cpu_ctx *from;
	struct task_struct *p;

	if (nr_domains > 1 && ticks % ROOMY_TASKS == 0)
		index = nth_nearest_domain(c, ticks / ROOMY_TASKS % (nr_domains - 1));
	if (!(from = cpu_ctx(sample_waiting(c, index))))
		return false;
	bpf_for_each(scx_dsq, p, queue_of(from), 0) {
		struct standing own = standing_of(c);

		/* If we could take its tasks, what we fell behind by long ago is owed to nobody. */
		if (may_run_on(p, c))
			set_progress(c, time_later(own.progress,
						   own.progress + progress_correction(
									  own, standing_of(from))));
		if (is_worth_stealing(p, c, from, MOTIVE_BALANCE)) {
			c->steal.pull = from->id + 1;
			return true;
		}
		if (!spend(&budget))
			break;
	}
	return false;
}

/* Waiters that no idle CPU has come for, because it looked too early or was too far away. */
__noinline int call_thieves(struct cpu_ctx *c __arg_nonnull)
{
	struct budget budget = { BATCH };
	struct task_struct *p;

	bpf_for_each(scx_dsq, p, queue_of(c), 0) {
		if (!is_pinned(p)) {
			enlist(c, LIST_WAITING);
			if (call_thief(p, c, false))
				break;
		}
		if (!spend(&budget))
			break;
	}
	return 0;
}

/*
 * A CPU may find no waiter just before one is listed, and be marked idle just after its waker has
 * looked for an idle one. So it tries once more. The tick makes up for anything else.
 */
static void look_again(struct cpu_ctx *c)
{
	struct bpf_cpumask *cpus = list_of(c->place.domain, LIST_WAITING);

	if (nr_runnable(c) ||
	    (!c->steal.looked_again && cpus && !bpf_cpumask_empty(cast_mask(cpus)))) {
		c->steal.looked_again = true;
		kick(c->id, SCX_KICK_IDLE);
	}
}
