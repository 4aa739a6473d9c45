/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A task on its CPU: it starts, meets ticks, perhaps yields, and stops. These callbacks hold the
 * lock of the task's run queue, but may be called from another CPU.
 */
#pragma once

#include "balance.bpf.h"
#include "wake.bpf.h"

/* One reading serves both ends of a switch, unless the CPU was idle or in another class between. */
static __always_inline bool needs_new_reading(const struct task_ctx *t, const struct cpu_ctx *c,
					      const struct task_struct *prev)
{
	/* The reading that put a task here serves too, unless a wake-up has to be timed from it. */
	if (t->since == c->shown.clock)
		return t->woken;
	return c->sched.stopped != (u64)prev && !(prev->flags & PF_IDLE);
}

void BPF_STRUCT_OPS(now_running, struct task_struct *p)
{
	struct task_struct *prev = bpf_get_current_task_btf();
	struct cpu_ctx *c = cpu_ctx(cpu_of(p));
	struct task_ctx *t = task_ctx(p);
	bool unannounced, picks;
	u64 now;

	if (!c || !t)
		return;
	if (needs_new_reading(t, c, prev))
		c->shown.clock = clock_now();
	now = c->shown.clock;
	if (c->sched.stopped != (u64)prev)
		note_return(c, prev, now);
	c->sched.stopped = 0;
	c->sched.looked_again = c->sched.resting = false;
	c->shown.called = false;
	c->shown.running = true;
	end_wait(p, t, c, now);
	t->woken = false;

	/* A running task whose group or policy changes is stopped and started, with no enqueue().
	 */
	unannounced = t->state != STATE_WAITING || t->cpu != c->id;
	picks = !time_before(now, c->sched.due_at);
	if (unannounced) {
		change_cpu(t, c, STATE_RUNNING, now);
		member_update(p, t, c, SETTLE_NS, now);
		c->sched.due_at = time_earlier(c->sched.due_at, now + slice_ns);
	} else {
		count_as_light(t, c, false);
		t->state = STATE_RUNNING;
		/* Until it has joined its own group, it would have a quota beside that of the rest.
		 */
		if (t->member.astray)
			member_update(p, t, c, 0, now);
	}
	begin_slice(p, t, c, now);
	/* Such a start is no pick, and must not put the next one off. */
	if (unannounced && nr_runnable(c) > 1 && (picks || is_slice_over(&t->account)))
		kick(c->id, SCX_KICK_PREEMPT);
}

static bool must_pick(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	if (c->throttle.check_at && !time_before(now, c->throttle.check_at))
		return true;
	if (is_tickless(c))
		return !can_be_tickless(t, c);
	return !time_before(now, resched_at(c)) || is_over_quota(p, t, now);
}

/* With the tick off, another CPU calls this on our behalf once a second. */
void BPF_STRUCT_OPS(now_tick, struct task_struct *p)
{
	struct cpu_ctx *c = cpu_ctx(cpu_of(p));
	struct task_ctx *t = task_ctx(p);
	bool pulls;
	u64 now;

	if (!c || !t || t->state != STATE_RUNNING) {
		end_slice(p);
		return;
	}
	now = c->shown.clock = clock_now();
	charge(t, c, now);
	keep_time(c, now);
	member_update(p, t, c, SETTLE_NS / 2, now);
	update_speed(t, c, now);
	locks_tick(c->id);
	poll_timers(now);
	note_tick(c, p, t, now);
	keep_ledger(p, t, now);
	pulls = balance_tick(c, now);

	if (!pulls && !must_pick(p, t, c, now)) {
		arm_timer(c, now);
		return;
	}
	if (tick_came_from_user(p))
		set_outside(p, t);
	/* A task in a system call may finish it, unless that would keep a wakee waiting. */
	if (preempt_mode == MODE_AUTO)
		scx_bpf_task_set_lazy_resched(p, !READ_ONCE(c->shown.nr_light) && !pulls &&
							 rank_of(t) != RANK_IDLE);
	end_slice(p);
}

bool BPF_STRUCT_OPS(now_yield, struct task_struct *from, struct task_struct *to)
{
	struct cpu_ctx *c = cpu_ctx(cpu_of(from));
	struct task_ctx *t = task_ctx(from);

	if (!c || !t) {
		end_slice(from);
		return false;
	}
	/* The yielder pays for its target's boost, as the waiter for a lock does. */
	if (to) {
		if (!can_lend(&t->account, level_of(c), 0, false) ||
		    !ask_for_boost(to->pid, 0, false, c->shown.clock))
			return false;
		account_pay(&t->account, level_of(c), QUANTUM_NS);
		return true;
	}
	set_outside(from, t);
	c->sched.yielded = true;
	t->wake.yields++;
	account_end_slice(&t->account);
	end_slice(from);
	return false;
}

static __always_inline void go_to_sleep(struct task_struct *p, struct task_ctx *t,
					struct cpu_ctx *c, u64 now)
{
	member_sleep(t, c, now);
	t->since = now;
	change_state(t, c, c, STATE_ASLEEP, now);
	keep_ledger(p, t, now);
	/* A change of its group, policy or affinity looks the same, and is no sleep. */
	if (!p->__state)
		return;
	wake_sleep(t, c, now);
	warmth_sleep(t, c);
	exit_sleep(p, t);
	locks_sleep(p, t, c);
	power_sleep(p, t);
}

void BPF_STRUCT_OPS(now_stopping, struct task_struct *p, bool runnable)
{
	struct cpu_ctx *c = cpu_ctx(cpu_of(p));
	struct task_ctx *t = task_ctx(p);
	/* A real-time task is taking the CPU. */
	bool displaced = runnable && p->scx.slice;
	u64 now;

	if (!c)
		return;
	c->shown.running = false;
	tickless_stop(c);
	if (!t || t->state != STATE_RUNNING)
		return;
	/* Whatever ended a slice has just left its reading. */
	if (!runnable || displaced)
		c->shown.clock = clock_at_switch(c);
	now = c->trace.stopped_at = c->shown.clock;
	c->sched.stopped = (u64)p;
	charge(t, c, now);
	if (!runnable) {
		go_to_sleep(p, t, c, now);
		return;
	}

	/* The time that dispatch() took must not count as the next slice's start; see due_at(). */
	if (c->sched.renewed)
		t->account.left_ns = t->account.slice_ns;
	t->since = now;
	t->state = STATE_STOPPED;
	note_reason(p, t, c);
	keep_ledger(p, t, now);
	/* With a slice left, the kernel would keep @p here, where no other CPU can take it. */
	if (displaced) {
		siblings_update(NULL, c);
		end_slice(p);
	}
	/* Around hotplug we are not asked for work, and older kernels go idle with @p runnable. */
	if (c->topology.offline)
		kick(c->id, 0);
}
