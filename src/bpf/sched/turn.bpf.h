/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The turn of a CPU's current task, and the one moment at which the CPU picks again. Each callback
 * that may have changed that moment ends in plan(), which alone arms the timer or kicks the CPU for
 * it. All of this is under the run queue lock.
 */
#pragma once

#include "../boost/locks.bpf.h"
#include "../boost/review.bpf.h"
#include "../power/frequency.bpf.h"
#include "../topology/siblings.bpf.h"
#include "../topology/tickless.bpf.h"
#include "../trace/waits.bpf.h"

/* Of two moments, either of which may be 0 for none. */
static __always_inline u64 sooner(u64 at, u64 other_at)
{
	return at && other_at ? time_earlier(at, other_at) : at | other_at;
}

static __always_inline void look_again_in(struct cpu_ctx *c, u64 delay_ns, u64 now)
{
	c->sched.look_at = sooner(c->sched.look_at, (now + delay_ns) | 1);
}

/* When @c has to pick, or 0 if nothing depends on that. */
static __always_inline u64 moment_of(const struct cpu_ctx *c)
{
	u64 at = sooner(c->sched.look_at, c->throttle.check_at);

	if (is_running(c) && (nr_runnable(c) > 1 || c->shown.turn.limited || c->shown.turn.shared))
		return sooner(at, c->shown.turn.ends_at | 1);
	return at;
}

/* Is the end of the turn left to the tick? */
static __always_inline bool leaves_to_tick(const struct cpu_ctx *c, u64 now)
{
	return !has_timers || preempt_mode == MODE_LAZY ||
	       time_after(c->shown.turn.ends_at, now + tick_ns) ||
	       !needs_timer(&c->shown.turn, nr_runnable(c), now);
}

__noinline int replan(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u64 at = moment_of(c);
	bool is_past = at && !time_after(at, now + 1);

	if (c->shown.state == CPU_CHOSEN)
		return 0;
	if (!is_running(c)) {
		if (c->shown.state == CPU_FREE && nr_runnable(c))
			kick(c->id, SCX_KICK_IDLE);
	} else if (is_tickless(c) ? nr_runnable(c) > 1 : is_past && preempt_mode != MODE_LAZY) {
		/* A CPU in transit does not call dispatch(), so one kick would follow another. */
		if (!is_in_transit(c->id)) {
			kick(c->id, SCX_KICK_PREEMPT);
			return 0;
		}
		at = (now + QUANTUM_NS) | 1;
	} else if (may_lack_tick(c)) {
		at = sooner(at, (now + tick_ns) | 1);
	} else if (leaves_to_tick(c, now)) {
		at = sooner(c->sched.look_at, c->throttle.check_at);
	}
	if (at || c->timer.wanted_at)
		set_timer(c, at, now);
	return 0;
}

/*
 * Mostly there is no moment, or it is the one that the timer is set for. A timer that has rung
 * early on another CPU has stopped, though its moment is still to come.
 */
static __always_inline int plan(struct cpu_ctx *c, u64 now)
{
	u64 at = moment_of(c);

	if (at != c->timer.wanted_at ||
	    (at && (!time_after(at, now + 1) || !READ_ONCE(c->timer.rings_at))) ||
	    is_nohz_full(c) || (!is_running(c) && nr_runnable(c)))
		replan(c, now);
	return 0;
}

static __always_inline void charge_others(struct task_ctx *t, struct cpu_ctx *c, u64 ran_ns,
					  u64 now)
{
	member_charge(t, c, ran_ns);
	power_charge(c, ran_ns);
	throttle_charge(t, c, ran_ns, now);
}

/* By the clock, since the kernel's own count can be short. */
__noinline int charge(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u64 ran_ns = take_run_time(t, c, now);

	if (t->account.class == CLASS_DEFERRED)
		open_burst(t, c);
	else if (!ran_ns)
		return 0;
	account_charge(&t->account, &c->shown.runq, ran_ns);
	count_urgency(t, c);
	if (is_running(c))
		turn_describe(&c->shown.turn, &t->account, rank_of(t), now);
	charge_others(t, c, ran_ns, now);
	return 0;
}

/* @t goes to sleep. Its account stays deferred unless a pick among rivals is next. */
static __always_inline void charge_last(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	bool rivals = nr_runnable(c) > 1 + c->sched.has_follower;
	u64 ran_ns;

	if (t->account.class != CLASS_DEFERRED || (rivals && !c->sched.has_follower)) {
		charge(t, c, now);
		return;
	}
	ran_ns = take_run_time(t, c, now);
	account_charge_deferred(&t->account, &c->shown.runq, ran_ns, rivals);
	charge_others(t, c, ran_ns, now);
}

/* The kernel keeps the current task only while it has some slice. */
static __always_inline void end_slice(struct task_struct *p)
{
	scx_bpf_task_set_slice(p, 0);
}

/* @p has the CPU. If it had that already, neither stopping() nor running() is called. */
static __always_inline int begin_turn(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c,
				      u64 now)
{
	struct turn *turn = &c->shown.turn;
	bool allowed = t->member.limiter == ROOT_GROUP || shares_allowance(t, c);
	u64 most_ns;

	turn->serving = t->wake.serves;
	turn->limited = t->member.limiter != ROOT_GROUP;
	if (t->account.class == CLASS_DEFERRED && !turn->shared && nr_runnable(c) > 1)
		open_burst(t, c);
	/* A task that has the CPU to itself owes nobody anything. */
	if (t->account.class != CLASS_DEFERRED && nr_runnable(c) == 1)
		raise_level(c, t->account.vtime);
	set_cpu_state(c, CPU_RUNNING);
	/* A follower starts at the very reading at which its partner has stopped. */
	if (!turn->shared || now != c->charged_at)
		start_run_time(c, now);
	turn_describe(turn, &t->account, rank_of(t), now);
	most_ns = allowed ? NEVER_NS : quota_begin(p, t, c, now);
	if (most_ns)
		exit_run(t);
	if (turn->shared)
		turn_share(turn, nr_runnable(c) > 1, now);
	else if (!turn->deferred)
		most_ns = at_most(most_ns, runway_ns(&t->account, &c->shown.runq));
	turn_cut(turn, now + most_ns);
	tickless_begin(p, t, c);
	siblings_update(t, c);
	power_begin(t, c, now);
	return plan(c, now);
}

/* @t has just been throttled. Returns its key for the queue of such tasks. */
__noinline u64 throttled_key(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
			     u64 now)
{
	struct allowance allowance;

	spend_quota(t->member.limiter, 0, &allowance, now);
	note_throttle(t, allowance.limiter);
	return next_check_at(c, allowance.start_at, now);
}
