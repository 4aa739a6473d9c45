/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which CPU a wakee goes to: an idle one, its waker's if that is about to be free, a victim, or the
 * one where it was. Whether it preempts there is for enqueue() to decide, under that CPU's lock.
 */
#pragma once

#include "balance.bpf.h"
#include "wake.bpf.h"

static bool is_usable(struct task_struct *p, const struct cpu_ctx *c)
{
	return may_run_on(p, c) && !is_away(c) && !is_tickless(c);
}

/*
 * A task on a tickless CPU is left in peace if the wakee can soon have its own CPU, or this one.
 * Tasks that wait there already are taken to need @burst_ns, as it does.
 */
static bool can_spare_tickless(struct task_struct *p, const struct cpu_ctx *prev, u64 burst_ns)
{
	const struct cpu_ctx *c = is_tickless(prev) ? cpu_ctx(bpf_get_smp_processor_id()) : prev;

	if (!c || !is_usable(p, c))
		return false;
	return turn_wait_ns(&c->shown.turn, c->shown.clock) +
		       time_delta(nr_runnable(c), 1) * burst_ns <
	       QUANTUM_NS;
}

/* Claim @prev if @p can take it, unless it can take one of half the load. Returns -1 for none. */
__noinline s32 claim_busy_cpu(struct task_struct *p __arg_trusted,
			      const struct task_ctx *t __arg_nonnull,
			      struct cpu_ctx *prev __arg_nonnull)
{
	struct cpu_ctx *home = cpu_ctx(t->cpu), *best;
	struct account a = t->account;
	struct hunt hunt = { .under_load = NEVER_NS, .victim = -1 };
	struct runq runq;
	u64 now = clock_now();

	if (!home || preempt_mode == MODE_OFF)
		return -1;
	/* What enqueue() will make of its account, on a CPU whose pool allows it. */
	runq = (struct runq){ .level = level_of(home), .load = load_of(home) };
	account_return(&a, &runq, idle_sleep_ns(t, home, now));
	account_wake(&a, &runq, slice_of(p), trace_origin(t, now));
	hunt.who = claimant_of(&a, &runq, rank_of(t), t->wake.patient, false);
	hunt.who.easy_load =
		easy_load(&a, load_seen_by(&hunt.who, prev), prev->shown.runq.urgent_load);
	look_from(&hunt.who, prev);

	if (try_victim(p, &hunt, prev->id))
		hunt.under_load = hunt.under_load / 2 + 1;
	best = cpu_ctx(find_victim(p, &hunt, prev));
	if (best && is_tickless(best) && can_spare_tickless(p, prev, usual_ns(&a)))
		return -1;
	return best && claim_victim(best) ? best->id : -1;
}

/* It has to queue, on @prev if it can. Children spread out, by one comparison of loads each. */
__noinline s32 shorter_queue(struct task_struct *p __arg_trusted,
			     const struct cpu_ctx *prev __arg_nonnull, bool fork)
{
	bool usable = is_usable(p, prev);
	struct cpu_ctx *other;

	if (usable && !fork)
		return prev->id;
	other = sample_llc(prev);
	if (!other || !may_run_on(p, other))
		other = cpu_ctx(bpf_cpumask_any_distribute(p->cpus_ptr));
	if (!other || !is_usable(p, other))
		other = cpu_ctx(usable ? prev->id : bpf_get_smp_processor_id());
	if (!other || !is_usable(p, other))
		return prev->id;
	return !usable || load_of(other) + prev->shown.turn.share < load_of(prev) ? other->id
										  : prev->id;
}

static __always_inline s32 select_idle(struct task_struct *p, const struct task_ctx *t,
				       const struct cpu_ctx *prev)
{
	bool saving = READ_ONCE(saving_power);
	u32 reaches;
	s32 cpu;

	if (saving && (cpu = claim_packed_cpu(p)) >= 0)
		return cpu;
	if (!has_classes && !saving && claim_if_idle(p, prev))
		return prev->id;
	reaches = reaches_worth_a_move(p, t, prev);
	return reaches ? claim_idle_cpu(p, prev, reaches) : prev->id;
}

/*
 * The timer that ends a shared turn is set. So while no CPU is idle, partners go on following each
 * other with no search, and with no enqueue().
 */
static __always_inline bool keeps_following(struct task_struct *p, struct task_ctx *t,
					    struct cpu_ctx *here)
{
	u64 now = here->sched.woke_at;

	if (t->cpu != here->id || !here->shown.turn.shared || !may_run_on(p, here) ||
	    !can_follow(p, t, here, now) || any_idle(p->cpus_ptr))
		return false;
	follow_waker(p, t, here, now);
	return true;
}

/* Tasks with one allowed CPU skip this callback. */
s32 BPF_STRUCT_OPS(now_select_cpu, struct task_struct *p, s32 prev_cpu, u64 wake_flags)
{
	struct cpu_ctx *here = cpu_ctx(bpf_get_smp_processor_id()), *prev;
	struct task_ctx *t = task_ctx(p);
	bool joins;
	s32 cpu;

	/* Older kernels ask at exec too, and no enqueue() follows. */
	if (!here || !t || !(wake_flags & (SCX_WAKE_TTWU | SCX_WAKE_FORK)))
		return prev_cpu;
	note_wakeup(p, t, here);
	if (keeps_following(p, t, here))
		return here->id;
	if (!(prev = cpu_ctx(prev_cpu)))
		return prev_cpu;
	prev = origin_of(p, t, here, prev);
	joins = t->wake.cause >= CAUSE_KIN && is_same_node(prev, here) && may_run_on(p, here) &&
		should_join_waker(here->sched.tail_ns, nr_runnable(here), nr_runnable(prev));
	/* Partners in two LLCs come together even beside idle CPUs, and then spread out in one. */
	if (joins && t->wake.cause == CAUSE_PARTNER && prev->place.llc != here->place.llc)
		return here->id;
	if ((cpu = select_idle(p, t, prev)) >= 0)
		return cpu;
	if (joins)
		return here->id;
	if ((cpu = claim_busy_cpu(p, t, prev)) >= 0)
		return cpu;
	return shorter_queue(p, prev, wake_flags & SCX_WAKE_FORK);
}
