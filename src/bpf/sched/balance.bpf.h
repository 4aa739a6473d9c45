/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Work that changes CPU. There is one way: a CPU pulls a waiter from another's queue, if
 * should_pull() says so. It looks when it would idle, when it has only hogs, at its tick, and when
 * it is asked. No task is ever pushed, since older kernels race with a change of affinity there.
 */
#pragma once

#include "../power/packing.bpf.h"
#include "../topology/affine.bpf.h"
#include "../topology/hotplug.bpf.h"
#include "slice.bpf.h"

/* Should @c take @p, which waits on @from? */
__noinline bool is_worth_pulling(struct task_struct *p __arg_trusted,
				 const struct cpu_ctx *c __arg_nonnull,
				 const struct cpu_ctx *from __arg_nonnull, u64 now)
{
	struct standing own, peer;
	struct task_ctx *t;
	struct waiter w;

	if (is_pinned(p) || !may_run_on(p, c))
		return false;
	if (!(t = task_ctx(p)))
		return !nr_runnable(c);
	/* A throttled task has to be on a CPU that can release it. */
	if (t->state == STATE_THROTTLED)
		return !time_after(p->scx.dsq_vtime, now);
	own = standing_of(c);
	peer = standing_of(from);
	w = (struct waiter){
		.share = t->account.share,
		.wait_ns = from->shown.running || from->shown.called
				   ? wait_to_come_ns(&from->shown.hold, t->since, now)
				   : NEVER_NS,
		.move_ns = cost_of_move(t, from, c),
		.rival_share = c->shown.hold.share,
		.covered = t->counted && !READ_ONCE(c->shown.nr_light) &&
			   is_covered(&t->account, level_of(from)),
	};
	return should_pull(&own, &peer, &w) && !is_over_quota(p, t, now);
}

/* @p is now on @c, under its lock. A CPU can take a task only by running it. */
static void adopt(struct task_ctx *t, struct cpu_ctx *c, struct cpu_ctx *from, u64 now)
{
	struct standing own = standing_of(c), peer = standing_of(from);

	count(steals);
	count_by(dispatch_stolen, c->place.llc != from->place.llc);
	if (!nr_runnable(c)) {
		set_progress(c, peer.progress);
	} else if (!t->woken) {
		account_compensate(&t->account, own, peer);
		set_progress(c, own.progress + progress_correction(own, peer));
	}
	warmth_pull(t, c);
	if (t->state == STATE_THROTTLED)
		unthrottle(t, c, now);
	else
		set_state(t, c, STATE_WAITING, now);
	c->sched.due_at = now + (nr_runnable(c) > 1 ? QUANTUM_NS : NEVER_NS);
}

/* Look for a waiter in @queue of @from. With @take, which is only for dispatch(), pull it. */
static __always_inline bool search_queue(struct cpu_ctx *c, struct cpu_ctx *from, u64 queue,
					 bool take, u64 now)
{
	struct budget budget = { SEARCH_LIMIT };
	struct task_struct *p;
	struct task_ctx *t;

	bpf_for_each(scx_dsq, p, queue, 0) {
		if (is_worth_pulling(p, c, from, now)) {
			if (!take)
				return true;
			/*
			 * The move lets go of our lock. If a sibling picks for us meanwhile, under
			 * core scheduling, older kernels deadlock at our next. So start again.
			 */
			if (!scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, SCX_DSQ_LOCAL, 0))
				kick(c->id, 0);
			else if ((t = task_ctx(p)) && cpu_of(p) == c->id)
				adopt(t, c, from, now);
			return true;
		}
		if (!spend(&budget))
			break;
	}
	return false;
}

__noinline bool pull_queue(struct cpu_ctx *c __arg_nonnull, struct cpu_ctx *from __arg_nonnull,
			   u64 queue, u64 now)
{
	return search_queue(c, from, queue, true, now);
}

static __always_inline bool pull_from(struct cpu_ctx *c, s32 cpu, u64 now)
{
	struct cpu_ctx *from = cpu_ctx(cpu);

	if (!from || cpu == c->id)
		return false;
	return help_to_leave(c, from) || pull_queue(c, from, queue_of(from), now) ||
	       (from->throttle.check_at && is_away(from) &&
		pull_queue(c, from, throttled_queue_of(from), now));
}

/* Pull from the listed CPUs of LLC @index; unless @c is nearly idle, only those with a light
 * waiter. */
__noinline bool pull_within(struct cpu_ctx *c __arg_nonnull, u32 index, u64 now)
{
	s32 member = c->place.member, first = -1;

	for (int i = 0; i < SEARCH_LIMIT; i++) {
		struct cpu_ctx *from;

		if ((member = next_member(index, member + 1)) < 0 || member == first)
			break;
		first = i ? first : member;
		from = cpu_ctx(listed_cpu(index, member));
		if (from && from->id != c->id &&
		    (is_nearly_idle(load_of(c), load_of(from)) ||
		     READ_ONCE(from->shown.nr_light)) &&
		    pull_queue(c, from, queue_of(from), now))
			return true;
	}
	return false;
}

static __always_inline bool pull_in_llc(struct cpu_ctx *c, u32 index, u64 now)
{
	const struct llc *llc = llc_at(index);

	return llc && any_listed(llc) && pull_within(c, index, now);
}

/* Look from near to far. LLCs that are further still ask for help. */
static __always_inline bool pull_anywhere(struct cpu_ctx *c, u64 now)
{
	if (pull_in_llc(c, c->place.llc, now))
		return true;
	for (u32 nth = 0; nth < SEARCH_LIMIT && nth + 1 < nr_llcs; nth++) {
		if (pull_in_llc(c, nth_nearest_llc(c, nth), now))
			return true;
	}
	return false;
}

/* Ask an idle CPU to pull @p from @c or, if @busy_too, a victim. Returns whether one is coming. */
__noinline bool call_for_help(struct task_struct *p __arg_trusted,
			      const struct task_ctx *t __arg_nonnull,
			      const struct cpu_ctx *c __arg_nonnull, bool busy_too, u64 now)
{
	s32 cpu = claim_idle_cpu(p, c, NR_REACHES);
	struct cpu_ctx *victim;
	struct bid bid;

	if (cpu >= 0) {
		ask_to_pull(cpu, c, SCX_KICK_IDLE);
		return true;
	}
	if (!busy_too)
		return false;
	bid = bid_of(&t->account, level_of(c), rank_of(t), CAUSE_NONE);
	bid.deadline_vt -= bid.debt_vt;
	bid.debt_vt = 0;
	victim = cpu_ctx(find_victim_near(p, &bid, c));
	if (!victim || victim->id == c->id || !is_worth_pulling(p, victim, c, now) ||
	    !claim_victim(victim))
		return false;
	ask_to_pull(victim->id, c, SCX_KICK_PREEMPT);
	return true;
}

/* @p has been queued on @c. Show it to the other CPUs, and call one unless it will soon run. */
static __always_inline void advertise(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
				      u64 now)
{
	bool held = c->shown.running || c->shown.called, away = !held && is_taken_away(c->id);

	count_as_light(t, c, !is_hog(&t->account));
	if (is_pinned(p))
		return;
	enlist(c);
	if (held && hold_wait_ns(&c->shown.hold, now) < cost_of_move(t, c, c))
		return;
	/* A CPU may have gone idle since select_cpu() looked, and not have seen this task. */
	if (away || nr_runnable(c) > 1)
		call_for_help(p, t, c, away && !is_hog(&t->account), now);
}

/* Waiters that no CPU has come for, because it looked too early, is too far away or has no tick. */
__noinline int offer_waiters(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	struct budget budget = { SEARCH_LIMIT };
	struct task_struct *p;
	struct task_ctx *t;

	bpf_for_each(scx_dsq, p, queue_of(c), 0) {
		if (!is_pinned(p) && (t = task_ctx(p))) {
			enlist(c);
			if (call_for_help(p, t, c, true, now))
				break;
		}
		if (!spend(&budget))
			break;
	}
	return 0;
}

/* A random listed CPU of LLC @index, or -1. */
static s32 sample_listed(const struct cpu_ctx *c, u32 index)
{
	const struct llc_shape *shape = llc_shape(index);
	s32 member;

	if (!shape ||
	    (member = next_member(index, bpf_get_prandom_u32() % at_least(shape->nr_cpus, 1))) < 0)
		return -1;
	if (index == c->place.llc && member == c->place.member)
		member = next_member(index, member + 1);
	member = listed_cpu(index, member);
	return member == c->id ? -1 : member;
}

/* One tick in this many compares with another LLC, even if the own has waiters. */
#define FAR_INTERVAL 4

/* Compare with one CPU that has waiters. Returns whether dispatch() is to pull one. */
__noinline bool wants_to_pull(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u32 ticks = ++c->sched.ticks;
	s32 cpu = nr_llcs == 1 || ticks % FAR_INTERVAL ? sample_listed(c, c->place.llc) : -1;
	struct standing own;
	struct cpu_ctx *from;

	if (cpu < 0 && nr_llcs > 1)
		cpu = sample_listed(c, nth_nearest_llc(c, bpf_get_prandom_u32() % (nr_llcs - 1)));
	if (!(from = cpu_ctx(cpu)))
		return false;
	/* What this CPU fell behind by long ago is owed to nobody. */
	own = standing_of(c);
	set_progress(c, time_later(own.progress,
				   own.progress + progress_correction(own, standing_of(from))));
	if (!search_queue(c, from, queue_of(from), false, now))
		return false;
	WRITE_ONCE(c->shown.pull, cpu + 1);
	return true;
}

/* Returns whether the CPU has to dispatch. */
static __always_inline bool balance_tick(struct cpu_ctx *c, u64 now)
{
	struct llc *llc = llc_at(c->place.llc);

	if (nr_cpus == 1 || !llc)
		return false;
	update_heap(c, load_of(c));
	release_victim(c);
	/* A CPU that has idled has served its tasks as well as any. */
	if (!time_before(c->shown.idled_at, c->sched.ticked_at))
		set_progress(c, READ_ONCE(llc->progress));
	c->sched.ticked_at = now;
	if (nr_runnable(c) > 1) {
		offer_waiters(c, now);
		WRITE_ONCE(llc->progress, standing_of(c).progress);
	}
	return !c->shown.hold.entitled && !is_tickless(c) && wants_to_pull(c, now);
}

/*
 * A CPU may find no waiter just before one is listed, and be marked idle just after its waker has
 * looked for an idle one. So it tries once more. The tick makes up for anything else.
 */
static __always_inline void look_again(struct cpu_ctx *c)
{
	const struct llc *llc = llc_at(c->place.llc);

	if (c->sched.resting)
		return;
	if (nr_runnable(c) || (!c->sched.looked_again && llc && any_listed(llc))) {
		c->sched.looked_again = true;
		kick(c->id, SCX_KICK_IDLE);
	}
}
