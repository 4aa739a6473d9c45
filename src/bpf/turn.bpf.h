/* SPDX-License-Identifier: GPL-2.0-only */
/* The turn of the task that has a CPU, and when a waiter ends it. Under the run queue lock. */
#pragma once

#include "alarm.bpf.h"
#include "queue.bpf.h"

static bool is_talking(const struct cpu_ctx *c, u64 now)
{
	return time_before(now, READ_ONCE(c->waker.quiet_since) + QUANTUM_NS);
}

/* Bring what others see of the turn up to date with the account of its task. */
static void show_turn(const struct task_ctx *t, struct cpu_ctx *c)
{
	c->turn.deadline = deadline_of(&t->account, level_of(c));
	c->turn.share = t->account.share;
	WRITE_ONCE(c->shown.request_ns, t->account.request_ns);
}

static enum activity activity_for(const struct task_ctx *t, const struct cpu_ctx *c, u64 now)
{
	bool busy = c->turn.background ||
		    is_busy(&t->account, level_of(c), is_talking(c, now), slice_ns);

	return busy ? ACTIVITY_BUSY : ACTIVITY_BRIEF;
}

/* Between ticks the kernel has not added up the runner's time, so a wake-up goes by the clock. */
static void catch_up(struct cpu_ctx *c, u64 now)
{
	u64 ran_ns = time_delta(now, c->turn.charged_at);
	struct task_ctx *runner;

	if (ran_ns < QUANTUM_NS || !c->turn.task || !(runner = task_at(c->turn.task)))
		return;
	charge_for(runner, c, ran_ns, now);
	show_turn(runner, c);
}

/* How long until @p takes @c from its runner? */
__noinline u64 delay_for(struct task_struct *p __arg_trusted,
			 const struct task_ctx *t __arg_nonnull,
			 const struct cpu_ctx *c __arg_nonnull, enum cause cause, u64 now)
{
	struct runner runner = {
		.deadline = c->turn.deadline,
		.share = c->turn.share,
		.ran_ns = time_delta(now, c->turn.started_at),
		.request_ns = c->shown.request_ns,
		.sibling = c->turn.process == p->tgid,
		.talking = is_talking(c, now),
		.background = c->turn.background,
	};

	return preempt_delay_ns(&t->account, &c->shown.runq, &runner, cause);
}

/* The same for the first of the waiters to get there, or NEVER_NS. */
__noinline u64 shortest_delay(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u64 delay_ns = NEVER_NS;
	struct task_struct *p;
	struct budget budget = { BATCH };

	bpf_for_each(scx_dsq, p, queue_of(c), 0) {
		struct task_ctx *t = task_ctx(p);

		if (t && may_preempt(p, t) &&
		    may_cut_in(&t->account, t->fresh, c->shown.request_ns))
			delay_ns = at_most(delay_ns, delay_for(p, t, c, CAUSE_NONE, now));
		if (!spend(&budget))
			break;
	}
	return delay_ns;
}

static void set_turn_alarm(struct cpu_ctx *c, u64 delay_ns, u64 now)
{
	c->turn.has_alarm = true;
	set_alarm(c, ALARM_TURN, delay_ns, now);
}

static void clear_turn_alarm(struct cpu_ctx *c)
{
	if (c->turn.has_alarm)
		clear_alarm(c, ALARM_TURN);
	c->turn.has_alarm = false;
}

static bool is_lasting(const struct cpu_ctx *c)
{
	return activity_of(c) >= ACTIVITY_BUSY || c->shown.request_ns > QUANTUM_NS;
}

/* Arrange for the turn to end in @delay_ns. Returns true if the caller has to end it now. */
static bool ends_now(struct cpu_ctx *c, u64 delay_ns, u64 now)
{
	enum ending ending = turn_ending(delay_ns, tick_ns, is_lasting(c));

	if (ending == ENDING_ALARM && preempt_mode != MODE_LAZY)
		set_turn_alarm(c, delay_ns, now);
	return ending == ENDING_NOW;
}
