/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which CPU a wakee goes to: an idle one, its waker's if that is about to be free, a victim, or the
 * one where it was. Whether it preempts there is for enqueue() to decide, under that CPU's lock.
 */
#pragma once

#include "balance.bpf.h"
#include "wake.bpf.h"

static __always_inline bool joins_waker(struct task_struct *p, struct cpu_ctx *here,
					const struct cpu_ctx *prev, u64 linger_ns)
{
	bool same = here == prev;

	if (!should_join_waker(linger_ns, nr_runnable(here), nr_runnable(prev)) ||
	    !(same || (here->sched.wakeup.partner && may_follow(prev, here))) ||
	    !may_run_on(p, here))
		return false;
	here->sched.wakeup.follows = true;
	return true;
}

static bool is_usable(struct task_struct *p, const struct cpu_ctx *c)
{
	return may_run_on(p, c) && !is_away(c) && !is_tickless(c);
}

/*
 * A task on a tickless CPU is left in peace if the wakee can soon have its own CPU, or this one.
 * Light tasks that wait there already are taken to need @burst_ns, as it does.
 */
static bool can_spare_tickless(struct task_struct *p, const struct cpu_ctx *prev, u64 burst_ns)
{
	const struct cpu_ctx *c = is_tickless(prev) ? cpu_ctx(bpf_get_smp_processor_id()) : prev;

	if (!c || !is_usable(p, c))
		return false;
	return hold_wait_ns(&c->shown.hold, c->shown.clock) +
		       READ_ONCE(c->shown.nr_light) * burst_ns <
	       QUANTUM_NS;
}

/* Claim @prev if @p can take it, unless it can take a far lighter CPU. Returns -1 for none. */
__noinline s32 claim_busy_cpu(struct task_struct *p __arg_trusted,
			      struct cpu_ctx *prev __arg_nonnull, enum cause cause)
{
	struct task_ctx *t = task_ctx(p);
	struct cpu_ctx *home, *best;
	struct account a;
	struct bid bid;

	if (!t || preempt_mode == MODE_OFF || !(home = cpu_ctx(t->cpu)))
		return -1;
	/* What enqueue() will make of its account. */
	a = t->account;
	account_return(&a, &home->shown.runq, idle_sleep_ns(t, home, home->shown.clock));
	renew(p, &a);
	account_wake(&a, level_of(home), is_event(cause, rank_of(t)));
	bid = bid_of(&a, level_of(home), rank_of(t), cause);

	best = cpu_ctx(find_victim_near(p, &bid, prev));
	if ((!best || !is_worth_a_move(load_of(prev), load_of(best))) &&
	    is_victim(p, &bid, prev->id))
		best = prev;
	if (best && is_tickless(best) && can_spare_tickless(p, prev, a.last_burst_ns))
		return -1;
	return best && claim_victim(best) ? best->id : -1;
}

/* A random CPU of the LLC of @prev or, if @p may not run there, the next one where it may. */
static struct cpu_ctx *sample_cpu(struct task_struct *p, const struct cpu_ctx *prev)
{
	const struct llc_shape *shape = llc_shape(prev->place.llc);
	struct cpu_ctx *c;
	u32 cpu;

	if (!shape)
		return NULL;
	c = cpu_ctx(shape->cpus[HEAP_INDEX(bpf_get_prandom_u32() % at_least(shape->nr_cpus, 1))]);
	if (c && may_run_on(p, c))
		return c;
	cpu = bpf_cpumask_any_distribute(p->cpus_ptr);
	return cpu_ctx(cpu == prev->id ? bpf_cpumask_any_distribute(p->cpus_ptr) : cpu);
}

/* It has to queue, and does so on @prev if it can. Children spread out, by one comparison each. */
__noinline s32 shorter_queue(struct task_struct *p __arg_trusted,
			     const struct cpu_ctx *prev __arg_nonnull, bool fork)
{
	bool usable = is_usable(p, prev);
	struct cpu_ctx *other;

	if (usable && !fork)
		return prev->id;
	other = sample_cpu(p, prev);
	if (!other || !is_usable(p, other))
		other = cpu_ctx(usable ? prev->id : bpf_get_smp_processor_id());
	if (other && is_usable(p, other) && (!usable || nr_runnable(other) + 1 < nr_runnable(prev)))
		return other->id;
	return prev->id;
}

static __always_inline s32 select_idle(struct task_struct *p, struct cpu_ctx *here,
				       const struct cpu_ctx *prev)
{
	bool saving = READ_ONCE(saving_power);
	s32 cpu = saving ? claim_packed_cpu(p) : claim_affine_cpu(p, here, prev);
	u32 reaches;

	if (cpu >= 0)
		return cpu;
	if (!has_classes && !saving && claim_if_idle(p, prev))
		return prev->id;
	reaches = reaches_worth_a_move(p, prev);
	return reaches ? claim_idle_cpu(p, prev, reaches) : prev->id;
}

/* Tasks with one allowed CPU skip this callback. */
s32 BPF_STRUCT_OPS(now_select_cpu, struct task_struct *p, s32 prev_cpu, u64 wake_flags)
{
	struct cpu_ctx *here = cpu_ctx(bpf_get_smp_processor_id()), *prev = cpu_ctx(prev_cpu);
	struct wakeup *wakeup;
	struct task_ctx *t;
	u64 linger_ns;
	s32 cpu;

	/* Older kernels ask at exec too, and no enqueue() follows. */
	if (!here || !prev || !(wake_flags & (SCX_WAKE_TTWU | SCX_WAKE_FORK)))
		return prev_cpu;
	wakeup = &here->sched.wakeup;
	linger_ns = begin_wakeup(p, waker_on(here), here, wake_flags & SCX_WAKE_FORK);
	/* An idle CPU is quicker only for partners in one LLC that have their CPU to themselves. */
	if (wakeup->partner && (prev->place.llc != here->place.llc || nr_runnable(here) > 1) &&
	    joins_waker(p, here, prev, linger_ns))
		return here->id;
	if ((cpu = select_idle(p, here, prev)) >= 0) {
		if (wakeup->cause != CAUSE_INTERRUPT)
			time_wakeup(here, clock_now());
	} else if (joins_waker(p, here, prev, linger_ns)) {
		return here->id;
	} else if ((cpu = claim_busy_cpu(p, prev, wakeup->cause)) < 0) {
		cpu = shorter_queue(p, prev, wake_flags & SCX_WAKE_FORK);
	}
	wakeup->cpu = cpu;
	if (cpu != here->id && (t = task_ctx(p))) {
		t->wake.cause = wakeup->cause;
		note_waker(t, wakeup->waker);
	}
	return cpu;
}
