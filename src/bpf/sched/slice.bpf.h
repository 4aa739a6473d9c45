/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The slice of a CPU's current task, and the one moment at which the CPU picks again. The tick or
 * the timer enforces it. All of this is under the run queue lock.
 */
#pragma once

#include "../boost/locks.bpf.h"
#include "../boost/review.bpf.h"
#include "../power/frequency.bpf.h"
#include "../topology/siblings.bpf.h"
#include "../topology/tickless.bpf.h"
#include "../trace/waits.bpf.h"

/* The end of the slice, or before that the moment when a waiter is due or the quota runs out. */
static __always_inline u64 resched_at(const struct cpu_ctx *c)
{
	return time_earlier(c->shown.hold.ends_at, c->sched.due_at);
}

static __always_inline u64 sooner(u64 at, u64 other_at)
{
	return at && other_at ? time_earlier(at, other_at) : at | other_at;
}

/*
 * When to look at the throttled tasks. A CPU that is coming or going does not call dispatch(), so
 * that moment can stay in the past. A timer for it would ring at every switch, and nothing would
 * run.
 */
static __always_inline u64 check_at(const struct cpu_ctx *c)
{
	u64 at = c->throttle.check_at, started_at = c->shown.hold.started_at;

	return at && !time_after(at, started_at) ? (started_at + QUANTUM_NS) | 1 : at;
}

/* A task that has the CPU to itself, and no quota, loses nothing by running on to the tick. */
static __always_inline void arm_timer(struct cpu_ctx *c, u64 now)
{
	u64 at = nr_runnable(c) > 1 ? resched_at(c) : c->sched.due_at;

	if (!has_timers || preempt_mode == MODE_LAZY || !c->shown.running ||
	    !needs_timer(&c->shown.hold, nr_runnable(c), at, tick_ns, now))
		at = may_lack_tick(c) ? now + tick_ns : 0;
	at = sooner(at, check_at(c));
	if (at || c->timer.wanted_at)
		set_timer(c, at, now);
}

static __always_inline void charge_for(struct task_ctx *t, struct cpu_ctx *c, u64 ran_ns, u64 now)
{
	account_charge(&t->account, &c->shown.runq, ran_ns);
	t->charged_ns += ran_ns;
	c->charged_at = now;
	member_charge(t, ran_ns);
	power_charge(c, ran_ns);
	throttle_charge(t, ran_ns, now);
}

/* By the clock, since the kernel's own count can be short. */
static __always_inline void charge(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	u64 stolen = stolen_ns(c->id),
	    ran_ns = time_delta(now, c->charged_at + time_delta(stolen, c->stolen_ns));

	if (!ran_ns)
		return;
	c->stolen_ns = stolen;
	charge_for(t, c, ran_ns, now);
}

__noinline int catch_up(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	struct task_ctx *t = current_ctx(c->id);

	if (t && t->state == STATE_RUNNING)
		charge(t, c, now);
	return 0;
}

/* The kernel keeps the current task only while it has some slice, and we alone take that away. */
static __always_inline void end_slice(struct task_struct *p)
{
	scx_bpf_task_set_slice(p, 0);
}

/* @p has been chosen. If it had the CPU already, neither stopping() nor running() is called. */
static __always_inline void begin_slice(struct task_struct *p, struct task_ctx *t,
					struct cpu_ctx *c, u64 now)
{
	/* A task that has the CPU to itself owes nobody anything. */
	if (nr_runnable(c) == 1)
		WRITE_ONCE(c->shown.runq.level, time_later(level_of(c), t->account.vtime));
	c->charged_at = now;
	c->stolen_ns = stolen_ns(c->id);
	keep_time(c, now);
	c->sched.renewed = false;
	show_hold(c, &t->account, rank_of(t), now);
	if (t->member.limiter != ROOT_GROUP || t->account.class == CLASS_BOOSTED)
		c->sched.due_at = time_earlier(c->sched.due_at, now + exit_begin(p, t, c, now));
	else
		t->boost.outside = false;
	t->boost.slept_inside = false;
	tickless_begin(p, t, c);
	siblings_update(t, c);
	power_begin(t, c, now);
	arm_timer(c, now);
}

/*
 * @p is about to compete for @c. Returns whether it is throttled instead. If it has to leave the
 * kernel first, it is due at once.
 */
__noinline bool must_throttle(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			      const struct cpu_ctx *c __arg_nonnull, u64 now)
{
	if (!is_over_quota(p, t, now))
		return false;
	if (may_stop_here(p, t))
		return true;
	bound_wait(p, t, c, true);
	return false;
}

/* Returns the key for the queue of throttled tasks. */
static __always_inline u64 begin_throttle(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	struct allowance allowance;
	u64 key = throttle(t, c, &allowance, now);

	note_throttle(t, allowance.limiter);
	return key;
}
