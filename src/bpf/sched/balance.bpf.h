/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Work that changes CPU. There is one way: a CPU pulls a waiter from another's queue, if
 * should_pull() says so. It looks when it would idle, when it has no urgent task, and when it is
 * asked, which a CPU with waiters does at its tick. No task is ever pushed, since older kernels
 * race with a change of affinity there.
 */
#pragma once

#include "../power/packing.bpf.h"
#include "../topology/affine.bpf.h"
#include "../topology/hotplug.bpf.h"
#include "turn.bpf.h"

static __always_inline struct claimant waiters_claim(const struct task_ctx *t,
						     const struct cpu_ctx *c)
{
	struct claimant who = claimant_of(&t->account, &c->shown.runq, rank_of(t), false, true);

	look_from(&who, c);
	return who;
}

static __always_inline bool can_move_to(const struct task_struct *p, const struct cpu_ctx *c)
{
	return !is_pinned(p) && may_run_on(p, c);
}

/* By their loads and levels, should @t leave @from for @c? */
__noinline bool is_better_on(const struct task_ctx *t __arg_nonnull,
			     const struct cpu_ctx *c __arg_nonnull,
			     const struct cpu_ctx *from __arg_nonnull, u64 now)
{
	struct claimant who = waiters_claim(t, from);
	struct standing own = standing_of(c, now), peer = standing_of(from, now);
	struct waiter w;

	/*
	 * It has to outweigh the urgent tasks there. But a CPU that always has some must not stay
	 * ahead for that, so at the bound it takes one that its next pick will put behind them.
	 */
	if (READ_ONCE(c->shown.runq.urgent_load) >= share_beside(&who, &c->shown.turn) &&
	    (is_urgent(&t->account) ||
	     time_delta(own.progress, peer.progress) < max_gap_vt(own, peer)))
		return false;
	/* Urgent tasks soon sleep, so they are no reason for another to leave. */
	if (!is_urgent(&t->account))
		peer.load = time_delta(peer.load, READ_ONCE(from->shown.runq.urgent_load));
	w = (struct waiter){
		.share = t->account.share,
		.rival_share = c->shown.turn.share,
		.pressing = (is_urgent(&t->account) &&
			     is_victim_of(&who, &c->shown.turn, &c->shown.runq,
					  load_seen_by(&who, c), now)) ||
			    (time_after(now, t->since + slice_ns) && is_away(from)),
	};
	if (has_nodes && !is_same_node(c, from)) {
		w.leaves_home = is_abroad(&t->topology.home, c->place.node);
		w.comes_home = !w.leaves_home && is_abroad(&t->topology.home, from->place.node);
	}
	return should_pull(&own, &peer, &w);
}

/* Should @c take @p, which waits on @from? An idle CPU that declines has to look again. */
__noinline bool is_worth_pulling(struct task_struct *p __arg_trusted,
				 struct cpu_ctx *c __arg_nonnull,
				 const struct cpu_ctx *from __arg_nonnull, u64 now)
{
	struct task_ctx *t;

	if (!can_move_to(p, c))
		return false;
	if (!(t = task_ctx(p)))
		return !nr_runnable(c);
	/* A throttled task has to be on a CPU that can release it. */
	if (t->state == STATE_THROTTLED)
		return !time_after(p->scx.dsq_vtime, now);
	if (keeps_off(t, c, now, now) || must_throttle(p, t, now))
		return false;
	if (is_worth_waiting(t, from, c, now)) {
		if (!nr_runnable(c))
			look_again_in(c, QUANTUM_NS, now);
		return false;
	}
	return c->shown.state == CPU_RESTING || is_better_on(t, c, from, now);
}

/*
 * @t is now on @c, under its lock. A CPU can take a task only by running it, so it picks again at
 * once if that has passed urgent tasks which outweigh it, or is due only a tiny part of the CPU. A
 * crowd would otherwise come one after another, and keep the CPU from its own tasks.
 */
static void adopt(struct task_ctx *t, struct cpu_ctx *c, struct cpu_ctx *from, u64 now)
{
	count(steals);
	count_by(dispatch_stolen, c->place.llc != from->place.llc);
	if (c->shown.runq.urgent_load >= t->account.share ||
	    load_of(c) > EQUAL_FACTOR * EQUAL_FACTOR * t->account.share)
		look_again_in(c, 0, now);
	if (!nr_runnable(c))
		set_progress(c, time_later(standing_of(c, now).progress,
					   standing_of(from, now).progress));
	else if (!t->woken)
		compensate(t, c, from, now);
	if (t->state == STATE_THROTTLED)
		unthrottle(t, c, now);
	else
		set_state(t, c, STATE_WAITING);
}

/*
 * Only from dispatch(). Returns whether it has pulled one of the first @most waiters of @queue, or
 * is to try again. A CPU with tasks of its own weighs only a few, or a crowd that is not worth
 * moving would slow each of its picks.
 */
__noinline bool pull_queue(struct cpu_ctx *c __arg_nonnull, struct cpu_ctx *from __arg_nonnull,
			   u64 queue, u32 most, u64 now)
{
	struct budget budget = { most }, refusals = { SEARCH_LIMIT };
	struct task_struct *p;
	struct task_ctx *t;

	bpf_for_each(scx_dsq, p, queue, 0) {
		if (is_worth_pulling(p, c, from, now)) {
			/*
			 * The move lets go of our lock. If a sibling picks for us meanwhile, under
			 * core scheduling, older kernels deadlock at our next. So start again.
			 */
			if (!scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, SCX_DSQ_LOCAL, SCX_ENQ_IMMED))
				kick(c->id, 0);
			else if ((t = task_ctx(p)) && cpu_of(p) == c->id)
				adopt(t, c, from, now);
			return true;
		}
		if (!spend(&budget) || (nr_runnable(c) && can_move_to(p, c) && !spend(&refusals)))
			break;
	}
	return false;
}

static __always_inline bool pull_from(struct cpu_ctx *c, s32 cpu, u64 now)
{
	struct cpu_ctx *from = cpu_ctx(cpu);

	if (!from || cpu == c->id)
		return false;
	return help_to_leave(c, from) || pull_queue(c, from, queue_of(from), WALK_LIMIT, now) ||
	       (from->throttle.check_at && is_away(from) &&
		pull_queue(c, from, throttled_queue_of(from), WALK_LIMIT, now));
}

/* Pull from the listed CPUs of LLC @index; unless @c is nearly idle, only for an urgent waiter. */
__noinline bool pull_within(struct cpu_ctx *c __arg_nonnull, u32 index, u64 now)
{
	s32 member = c->place.member, first = -1;

	for (int i = 0; i < SEARCH_LIMIT; i++) {
		struct cpu_ctx *from;
		bool spare;

		if ((member = next_member(index, member + 1)) < 0 || member == first)
			break;
		first = i ? first : member;
		from = cpu_ctx(listed_cpu(index, member));
		if (!has_waiter_for(from, c))
			continue;
		spare = c->shown.state == CPU_RESTING || is_nearly_idle(load_of(c), load_of(from));
		if ((spare || has_urgent_waiters(from)) &&
		    pull_queue(c, from, queue_of(from), spare ? WALK_LIMIT : SEARCH_LIMIT, now))
			return true;
	}
	return false;
}

/* Look from near to far. LLCs that are further still ask for help. */
static __always_inline bool pull_anywhere(struct cpu_ctx *c, u64 now)
{
	for (u32 nth = 0; nth <= SEARCH_LIMIT && nth < nr_llcs; nth++) {
		u32 index = nth_nearest_llc(c, nth);

		if (any_listed(index) && pull_within(c, index, now))
			return true;
	}
	return false;
}

/* Would pull_anywhere() find a CPU to look at? */
static __always_inline bool any_listed_near(const struct cpu_ctx *c)
{
	bool any = false;

	for (u32 nth = 0; nth <= SEARCH_LIMIT && nth < nr_llcs; nth++)
		any |= any_listed(nth_nearest_llc(c, nth));
	return any;
}

/* A random CPU of the LLC of @c. */
static struct cpu_ctx *sample_llc(const struct cpu_ctx *c)
{
	const struct llc_shape *shape = llc_shape(c->place.llc);

	if (!shape)
		return NULL;
	return cpu_ctx(
		shape->cpus[HEAP_INDEX(bpf_get_prandom_u32() % at_least(shape->nr_cpus, 1))]);
}

/* Ask @busy, which may be NULL, to pull @p from @c. Returns whether it is coming. */
__noinline bool ask_busy_cpu(struct task_struct *p __arg_trusted,
			     const struct cpu_ctx *c __arg_nonnull, struct cpu_ctx *busy, u64 now)
{
	if (!busy || busy->id == c->id || !is_running(busy) || !is_worth_pulling(p, busy, c, now) ||
	    !claim_victim(busy))
		return false;
	ask_to_pull(busy->id, c, SCX_KICK_PREEMPT);
	return true;
}

/* The victim of @p, which waits on @c. To one that cannot preempt, any lighter CPU will do. */
__noinline s32 waiters_victim(struct task_struct *p __arg_trusted,
			      const struct task_ctx *t __arg_nonnull,
			      const struct cpu_ctx *c __arg_nonnull)
{
	struct hunt hunt = { { .share = EQUAL_FACTOR * load_of(c), .rank = RANK_NORMAL },
			     NEVER_NS,
			     -1 };

	if (is_urgent(&t->account))
		hunt.who = waiters_claim(t, c);
	return find_victim(p, &hunt, c);
}

/* Ask an idle CPU to pull @p from @c or, if @busy_too, a victim. Returns whether one is coming. */
static __always_inline bool call_for_help(struct task_struct *p, const struct task_ctx *t,
					  const struct cpu_ctx *c, bool busy_too, u64 now)
{
	s32 cpu;

	while ((cpu = claim_idle_cpu(p, c, NR_REACHES)) >= 0 && can_loop) {
		if (ask_to_pull(cpu, c, SCX_KICK_IDLE))
			return true;
	}
	return busy_too && ask_busy_cpu(p, c, cpu_ctx(waiters_victim(p, t, c)), now);
}

/*
 * @p has been queued on @c. Show it to the other CPUs, and call one unless it will soon run. If
 * that is a wrong guess, offer_waiters() follows in a quantum.
 */
static __always_inline void advertise(struct task_struct *p, const struct task_ctx *t,
				      struct cpu_ctx *c, u64 now)
{
	WRITE_ONCE(c->shown.usable, c->shown.usable | affinity_bits(p));
	/* One that may no longer use @c is about to be moved by the kernel. */
	if (!can_move_to(p, c))
		return;
	enlist(c);
	if (nr_runnable(c) == 1 && is_ringing(c, now))
		return;
	if (is_worth_waiting(t, c, c, now)) {
		if (!c->sched.look_at && any_idle(p->cpus_ptr))
			look_again_in(c, QUANTUM_NS, now);
	} else if (nr_runnable(c) > 1 || is_away(c) ||
		   (c->shown.state == CPU_RESTING && rank_of(t) == RANK_IDLE)) {
		/*
		 * A CPU may have gone idle since select_cpu() looked, and missed this task. Other
		 * than idle work, a task makes its CPU rest only when it has called a better one.
		 */
		call_for_help(p, t, c, is_urgent(&t->account) && is_away(c), now);
	}
}

/*
 * Offer the waiters that no CPU has come for, because it looked too early or is too far away.
 * With a @peer, which is a busy CPU that may be ahead, they are offered to busy ones too.
 */
__noinline int offer_waiters(struct cpu_ctx *c __arg_nonnull, struct cpu_ctx *peer, u64 now)
{
	struct budget budget = { WALK_LIMIT }, calls = { SEARCH_LIMIT };
	struct task_struct *p;
	struct task_ctx *t;

	bpf_for_each(scx_dsq, p, queue_of(c), 0) {
		if (!is_pinned(p) && (t = task_ctx(p))) {
			enlist(c);
			if (call_for_help(p, t, c, peer && calls.left, now) ||
			    (calls.left && ask_busy_cpu(p, c, peer, now)))
				break;
			/* One that may use an idle CPU can be behind many that may not. */
			if (!spend(&calls) && !any_idle_of(READ_ONCE(c->shown.usable)))
				break;
		}
		if (!spend(&budget))
			break;
	}
	return 0;
}

/* One tick in this many compares with any CPU, and the others with one of the own LLC. */
#define FAR_INTERVAL 4

static __always_inline void balance_tick(struct cpu_ctx *c, u64 now)
{
	struct llc *llc = llc_at(c->place.llc);
	struct cpu_ctx *peer;

	if (nr_cpus == 1 || !llc)
		return;
	update_heap(c, load_of(c));
	release_victim(c);
	/* A CPU that has idled has served its tasks as well as any, and never falls back for it. */
	if (!time_before(c->shown.idled_at + 2 * tick_ns, now))
		set_progress(c, time_later(progress_of(c), READ_ONCE(llc->progress)));
	peer = bpf_get_prandom_u32() % FAR_INTERVAL ? sample_llc(c)
						    : cpu_ctx(bpf_get_prandom_u32() % nr_cpus);
	/* A peer has a say only if its waiters could come here. */
	if (peer && nr_runnable(peer) > 1 && has_waiter_for(peer, c))
		set_progress(c, progress_beside(standing_of(c, now), standing_of(peer, now)));
	/* We get no tick from a CPU that a higher class has. */
	if (peer && is_away(peer))
		offer_waiters(peer, c, now);
	if (nr_runnable(c) < 2)
		return;
	recount_usable(c);
	/* An idle CPU would wake only to decline a waiter that was left here a moment ago. */
	if (!c->sched.look_at)
		offer_waiters(c, peer, now);
	WRITE_ONCE(llc->progress, progress_of(c));
}
