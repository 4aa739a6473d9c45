/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A task on its CPU: it starts, meets ticks, perhaps yields, and stops. These callbacks hold the
 * lock of the task's run queue, but may be called from another CPU.
 */
#pragma once

#include "frequency.bpf.h"
#include "locks.bpf.h"
#include "resume.bpf.h"
#include "review.bpf.h"
#include "steal.bpf.h"
#include "tickless.bpf.h"
#include "turn.bpf.h"
#include "waits.bpf.h"

/*
 * A task that talks would pay for running on to the tick, and so would the threads that a hog spins
 * for; see turn_limit_ns(). In a crowd they wait long either way, and short turns would only have
 * partners wake for less.
 */
static bool overrun_would_cost(const struct task_struct *p, const struct task_ctx *t,
			       const struct cpu_ctx *c, u64 now)
{
	const struct account *a = &t->account;

	if (needs_exact_end(a->share, c->shown.runq.load, nr_runnable(c)))
		return true;
	if (expected_ns(a) <= QUANTUM_NS || nr_runnable(c) > BATCH)
		return false;
	if (!time_before(now, c->waker.quiet_since + slice_ns))
		return p->signal->nr_threads > 1;
	return !(c->shown.nr_prompt && p->signal->nr_threads > 1) &&
	       !has_credit_for(a, level_of(c), tick_ns);
}

/* @p has been chosen. If it had the CPU already, neither stopping() nor running() is called. */
__noinline int begin_turn(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			  struct cpu_ctx *c __arg_nonnull, u64 now)
{
	clear_turn_alarm(c);
	/* A task that has the CPU to itself owes nobody anything. */
	if (nr_runnable(c) == 1)
		WRITE_ONCE(c->shown.runq.level, time_later(level_of(c), t->account.vtime));
	c->turn = (struct turn){ (u64)p, now, now, .process = p->tgid,
				 .background = is_background(p, t) };
	c->waker.priority = t->account.priority;
	t->fresh = false;
	if (t->member.limited)
		stop_at_resume(p, t, c, now);
	show_turn(t, c);
	show_activity(c, activity_for(t, c, now));
	if (nr_runnable(c) > 1) {
		if (is_lasting(c))
			ends_now(c, at_least(shortest_delay(c, now), QUANTUM_NS), now);
		if (overrun_would_cost(p, t, c, now))
			set_turn_alarm(c, slice_of(t), now);
	}
	if (needs_alarm(c))
		set_turn_alarm(c, tick_ns, now);
	if (is_nohz_full(c))
		start_tickless(p, t, c);
	return 0;
}

/*
 * One reading serves both ends of a switch, unless the CPU was idle or in another class in between.
 * The reading that called a task here serves too, unless a wake-up has to be timed from it.
 */
static bool needs_new_reading(const struct task_ctx *t, const struct cpu_ctx *c,
			      const struct task_struct *prev)
{
	if (t->life == LIFE_CALLED && t->since == c->clock)
		return t->trace.woken;
	return c->last_task != (u64)prev && !is_idle_task(prev);
}

void BPF_STRUCT_OPS(now_running, struct task_struct *p)
{
	struct cpu_ctx *c = cpu_ctx(scx_bpf_task_cpu(p));
	struct task_struct *prev = bpf_get_current_task_btf();
	struct task_ctx *t = task_ctx(p);
	u64 now;

	if (!c)
		return;
	if (!t) {
		WRITE_ONCE(c->shown.runq.level,
			   level_of(c) + to_vt(SHORT_SLICE_NS, c->shown.runq.load + NICE_0_SHARE));
		return;
	}
	if (needs_new_reading(t, c, prev))
		c->clock = clock_now();
	now = c->clock;
	if (c->last_task != (u64)prev)
		note_return(c, prev, now);
	c->last_task = 0;
	c->steal.looked_again = false;
	end_wait(p, t, c, now);
	if (c->frequency.resting)
		resume_speed(c, now);

	enter(t, c, LIFE_RUNNING, now);
	follow_group(p, t, c, now);
	WRITE_ONCE(c->waker.quiet_since, now - t->waker.quiet_ns);
	c->waker.partner = t->waker.partner;
	c->waker.hands_off = t->waker.hands_off;
	c->waker.wakeups = t->waker.wakeups;
	begin_turn(p, t, c, now);
	if (t->passing) {
		t->passing = false;
		t->throttle.outside = true;
		account_end_turn(&t->account);
		kick(c->id, SCX_KICK_PREEMPT);
	}
}

static bool turn_is_over(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	if (is_endless(c))
		return nr_runnable(c) > 1 || t->member.limited || c->throttle.has_parked;
	if (!t->account.left_ns || is_throttled(p, t, now) ||
	    scx_bpf_dsq_nr_queued(SCX_DSQ_LOCAL_ON | c->id) > 0)
		return true;
	return nr_runnable(c) > 1 && ends_now(c, shortest_delay(c, now), now);
}

/* With the tick off, another CPU calls this on our behalf once a second. */
void BPF_STRUCT_OPS(now_tick, struct task_struct *p)
{
	struct cpu_ctx *c = cpu_ctx(scx_bpf_task_cpu(p));
	struct task_ctx *t = task_ctx(p);
	struct domain *d;
	bool pulls;
	u64 now;

	if (!c || !t || t->life != LIFE_RUNNING)
		return;
	now = c->clock = clock_now();
	charge(p, t, c, now);
	if (t->member.group != ROOT_GROUP && time_after(now, t->member.settled_at + SETTLE_NS / 2))
		settle(t, c, true, now);
	update_speed(c, now);
	ramp_speed(c, now);
	note_tick(c, p, now);
	keep_ledger(p, t, now);
	if (nr_runnable(c) > BATCH)
		sweep(c, now);

	show_turn(t, c);
	c->turn.background = is_background(p, t);
	if (activity_of(c) == ACTIVITY_BRIEF || activity_of(c) == ACTIVITY_BUSY)
		show_activity(c, activity_for(t, c, now));
	/* A waker that gave up on its wakee has left its claim. */
	release_victim(c);

	if (nr_cpus > 1 && nr_runnable(c) > 1) {
		call_thieves(c);
		if ((d = domain(c->place.domain)))
			WRITE_ONCE(d->progress, standing_of(c).progress);
	}
	pulls = nr_cpus > 1 && !t->account.priority && !is_endless(c) && wants_to_balance(c);
	t->throttle.outside = t->member.limited && tick_came_from_user(p);
	if (turn_is_over(p, t, c, now) || pulls)
		scx_bpf_task_set_slice(p, 0);
	else if (t->member.limited)
		stop_at_resume(p, t, c, now);
}

bool BPF_STRUCT_OPS(now_yield, struct task_struct *from, struct task_struct *to)
{
	struct cpu_ctx *c = cpu_ctx(scx_bpf_task_cpu(from));
	struct task_ctx *t = task_ctx(from);

	/* Read back, the address is a number to the verifier. */
	if (to && c) {
		c->turn.yielded_to = (u64)to;
		return ask_for_loan(READ_ONCE(c->turn.yielded_to), slice_ns);
	}
	if (c && t) {
		c->turn.yielded = true;
		t->yields++;
		account_end_turn(&t->account);
	}
	scx_bpf_task_set_slice(from, 0);
	return false;
}

/* Take the runner off @c, and keep with it what is known of it as a waker. */
static void end_turn(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	clear_turn_alarm(c);
	if (activity_of(c) != ACTIVITY_CALLED)
		WRITE_ONCE(c->shown.activity, ACTIVITY_NONE);
	c->turn.task = 0;
	c->last_task = (u64)p;
	c->trace.stopped_at = now;
	t->waker.quiet_ns = time_delta(now, c->waker.quiet_since);
	t->waker.partner = c->waker.partner;
	t->waker.wakeups = c->waker.wakeups;
}

void BPF_STRUCT_OPS(now_stopping, struct task_struct *p, bool runnable)
{
	struct cpu_ctx *c = cpu_ctx(scx_bpf_task_cpu(p));
	struct task_ctx *t = task_ctx(p);
	/* A real-time task is taking the CPU. */
	bool displaced = runnable && p->scx.slice;
	u64 now;

	if (!c)
		return;
	if (!t) {
		c->turn.task = 0;
		return;
	}
	/* Whatever ended a slice has just left its reading. */
	if (!runnable || displaced)
		c->clock = clock_of(c->id);
	now = c->clock;
	charge(p, t, c, now);
	/* The time that dispatch() took must not count as the next turn's start; see is_due(). */
	if (c->turn.expired)
		t->account.left_ns = t->account.request_ns;
	end_turn(p, t, c, now);
	c->steal.displaced = displaced;

	if (!runnable) {
		if (t->member.claim)
			settle(t, c, false, now);
		else
			t->member.active_ns += time_delta(now, t->since);
		t->since = now;
		t->waker.hands_off = c->waker.wakeups == 1 && t->waker.quiet_ns < HANDOFF_NS;
		enter(t, c, LIFE_ASLEEP, now);
		note_sleep(p, t, c);
		if (t->member.limited && p->__state)
			t->throttle.outside = !(p->__state & TASK_UNINTERRUPTIBLE);
		update_speed(c, now);
		keep_ledger(p, t, now);
		return;
	}
	t->since = now;
	enter(t, c, LIFE_STOPPED, now);
	note_reason(p, t, c);
	/* With a slice left, the kernel would keep @p here, where no other CPU can take it. */
	if (displaced) {
		show_activity(c, ACTIVITY_NONE);
		scx_bpf_task_set_slice(p, 0);
	}
	/* Around hotplug we are not asked for work, and older kernels go idle with @p runnable. */
	if (c->offline)
		kick(c->id, 0);
}

void BPF_STRUCT_OPS(now_update_idle, s32 cpu, bool idle)
{
	struct cpu_ctx *c;

	if (!idle || !(c = cpu_ctx(cpu)))
		return;
	c->last_task = 0;
	show_activity(c, ACTIVITY_NONE);
	rest_speed(c);
	if (!nr_runnable(c))
		WRITE_ONCE(c->shown.idled_at, c->clock);
	/* A CPU that is going offline is not asked for work. */
	if (!c->offline)
		look_again(c);
}
