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
	/* Releasing throttled tasks is work that their quota should not pay for. */
	if ((t->member.limiter != ROOT_GROUP && !c->sched.has_follower) ||
	    has_core_scheduling(c->id))
		return true;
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
	bool unpicked;
	u64 now;

	if (!c || !t)
		return;
	if (needs_new_reading(t, c, prev))
		set_clock(c, clock_now());
	now = c->shown.clock;
	if (c->sched.stopped != (u64)prev)
		note_return(c, prev, now);
	c->sched.stopped = 0;
	if (t->state == STATE_WAITING)
		c->sched.has_follower = false;
	end_wait(p, t, c, now);
	t->woken = t->wake.gave_way = false;

	/*
	 * A running task whose group, policy or affinity changes is stopped and started with no
	 * pick. It goes on with the turn that it had. A task that is astray tries to join its own
	 * group at once, or it would have a quota beside that of the rest.
	 */
	unpicked = t->state != STATE_WAITING || t->cpu != c->id;
	if (unpicked)
		change_cpu(t, c, STATE_RUNNING);
	else
		start_running(t);
	if (unpicked || t->member.astray)
		member_update(p, t, c, unpicked ? SETTLE_NS : 0, now);
	c->shown.turn.started_at = now;
	begin_turn(p, t, c, now);
}

/* With the tick off, another CPU calls this on our behalf once a second. */
void BPF_STRUCT_OPS(now_tick, struct task_struct *p)
{
	struct cpu_ctx *c = cpu_ctx(cpu_of(p));
	struct task_ctx *t = task_ctx(p);
	bool ends;
	u64 at, now;

	if (!c || !t || t->state != STATE_RUNNING) {
		end_slice(p);
		return;
	}
	set_clock(c, now = clock_now());
	charge(t, c, now);
	start_run_time(c, now);
	member_update(p, t, c, SETTLE_NS / 2, now);
	t->wake.serves /= 2;
	power_begin(t, c, now);
	home_update(p, t, c);
	locks_tick(c->id);
	poll_timers(now);
	note_tick(c, p, t, now);
	keep_ledger(p, t, now);
	balance_tick(c, now);

	/* A lone task needs no timer, but picks too: it may have a better CPU, or a new quota. */
	at = moment_of(c);
	ends = is_tickless(c) ? !can_be_tickless(t, c) : !time_before(now, c->shown.turn.ends_at);
	if (!ends && (!at || time_after(at, now)) && !is_over_quota(p, t, now)) {
		plan(c, now);
		return;
	}
	if (tick_came_from_user(p))
		set_outside(p, t);
	/* A task in a system call may finish it, unless that would keep a wakee waiting. */
	if (preempt_mode == MODE_AUTO)
		scx_bpf_task_set_lazy_resched(p, !has_urgent_waiters(c) && rank_of(t) != RANK_IDLE);
	end_slice(p);
}

bool BPF_STRUCT_OPS(now_yield, struct task_struct *from, struct task_struct *to)
{
	struct cpu_ctx *c = cpu_ctx(cpu_of(from));
	struct task_ctx *t = task_ctx(from);
	u64 now;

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
	t->wake.has_yielded = true;
	if (nr_runnable(c) == 1 ||
	    !is_worth_a_pick(&c->shown.turn, t->wake.ignored++, now = clock_now()))
		return false;
	t->wake.ignored = 0;
	t->wake.yields = yields_in_a_row(t->wake.yields, time_delta(now, c->charged_at));
	c->sched.yielded = true;
	end_slice(from);
	return false;
}

static __always_inline void go_to_sleep(struct task_struct *p, struct task_ctx *t,
					struct cpu_ctx *c, u64 now)
{
	t->since = now;
	change_state(t, c, c, STATE_ASLEEP);
	/* A change of its group, policy or affinity looks the same, and is no sleep. */
	if (!p->__state)
		return;
	member_sleep(t, c, now);
	keep_ledger(p, t, now);
	if (t->wake.patient)
		patience_learn(&t->wake.doubts, &t->account, time_delta(now, t->wake.at));
	account_sleep(&t->account);
	t->wake.yields = t->wake.has_yielded = t->wake.serves = t->wake.patient = 0;
	tail_end(&t->wake.tail, t->account.burst_ns);
	warmth_sleep(t, c);
	exit_sleep(p, t);
	locks_sleep(p, t, c);
	power_sleep(p, t, c);
}

void BPF_STRUCT_OPS(now_stopping, struct task_struct *p, bool runnable)
{
	struct cpu_ctx *c = cpu_ctx(cpu_of(p));
	struct task_ctx *t = task_ctx(p);
	bool displaced;
	u64 now;

	if (!c)
		return;
	/* No pick has come first, so a higher class is taking the CPU. */
	displaced = runnable && is_running(c) && (p->scx.slice || !c->sched.has_follower);
	if (is_running(c))
		set_cpu_state(c, displaced		 ? CPU_TAKEN
				 : c->sched.has_follower ? CPU_CHOSEN
							 : CPU_FREE);
	tickless_stop(c);
	if (!t || t->state != STATE_RUNNING)
		return;
	/* Whatever ended a slice has just left its reading. */
	if (!runnable || displaced || c->sched.has_follower)
		set_clock(c, clock_at_switch(c));
	c->sched.stopped = (u64)p;
	now = c->shown.clock;
	if (runnable)
		charge(t, c, now);
	else
		charge_last(t, c, now);
	note_stop(t, c, now);
	home_update(p, t, c);
	if (!runnable) {
		go_to_sleep(p, t, c, now);
		return;
	}

	t->since = now;
	t->waits_from =
		waits_after_turn(t->waits_from, time_delta(now, c->shown.turn.started_at), now);
	change_state(t, c, c, STATE_STOPPED);
	note_reason(p, t, c);
	keep_ledger(p, t, now);
	/* With a slice left, the kernel would keep @p here, where no other CPU can take it. */
	end_slice(p);
	if (displaced) {
		siblings_update(NULL, c);
		/* Before 6.19 this does nothing, and cpu_release() hands the follower back. */
		if (c->sched.has_follower)
			scx_bpf_reenqueue_local_from_anywhere();
	}
	/* Around hotplug we are not asked for work, and older kernels go idle with @p runnable. */
	if (c->topology.offline)
		kick(c->id, 0);
}
