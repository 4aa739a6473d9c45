/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Holding tasks back for cpu.max.
 *
 * A task whose group has overspent is parked on its CPU, in order of when it is next to be looked
 * at. An alarm has the CPU do that from dispatch(), so nothing runs while nothing is parked.
 */
#pragma once

#include "alarm.bpf.h"
#include "queue.bpf.h"
#include "resume.bpf.h"

#define SIGNAL_BIT(number) (1UL << ((number) - 1))
#define KILL_OR_STOP (SIGNAL_BIT(9) | SIGNAL_BIT(19) | SIGNAL_BIT(20))
#define JOBCTL_STOP_OR_FREEZE (1UL << 17 | 1UL << 19 | 1UL << 23)

/* When may a parked task go? A time that has passed means now. */
__noinline u64 release_time(const struct task_ctx *t __arg_nonnull, u64 now)
{
	struct parole parole = { t->since, t->throttle.ran_ns, share_of_weight(t->weight),
				 t->weight, now };

	for (u64 id = t->member.group; id != ROOT_GROUP && can_loop;)
		id = ask_group(id, &parole);
	return parole.release_at;
}

/* Among very many parked tasks each is looked at less often, so that it costs no more in all. */
static u64 next_check_at(const struct cpu_ctx *c, u64 release_at, u64 now)
{
	u64 most_ns =
		at_least(PARK_CHECK_NS, scx_bpf_dsq_nr_queued(parked_queue_of(c)) * QUANTUM_NS);

	return now + at_least(at_most(time_delta(release_at, now), most_ns), QUANTUM_NS);
}

static void check_parked_at(struct cpu_ctx *c, u64 at, u64 now)
{
	c->throttle.check_at = c->throttle.has_parked ? time_earlier(c->throttle.check_at, at) : at;
	c->throttle.has_parked = true;
	set_alarm(c, ALARM_PARKED, time_delta(c->throttle.check_at, now), now);
}

/* Returns the key for the queue of parked tasks. It stays in its group's load, for its part. */
__noinline u64 begin_parking(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
			     u64 now)
{
	u64 at;

	count(throttles);
	t->ledger.entries.throttles++;
	enter(t, c, LIFE_PARKED, now);
	settle(t, c, true, now);
	t->trace.reason = WAIT_THROTTLED;
	at = next_check_at(c, release_time(t, now), now);
	check_parked_at(c, at, now);
	return at;
}

/* Only from enqueue(). */
static void park_task(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	scx_bpf_dsq_insert_vtime(p, parked_queue_of(c), slice_of(t), begin_parking(t, c, now), 0);
}

/* A task has to run in order to die, stop or freeze. Signals that it could catch do not count. */
static bool is_signalled(struct task_struct *p)
{
	u64 pending = p->pending.signal.sig[0] | p->signal->shared_pending.signal.sig[0];

	return (pending & ~p->blocked.sig[0] & KILL_OR_STOP) || (p->jobctl & JOBCTL_STOP_OR_FREEZE);
}

/*
 * It was preempted in an RCU read-side section, and no grace period can end. Or it is to change
 * CPU, and was parked with migration disabled, as it is in task work.
 */
static bool holds_up_kernel(struct task_struct *p)
{
	if (bpf_core_field_exists(p->rcu_blocked_node) && BPF_CORE_READ(p, rcu_blocked_node))
		return true;
	return BPF_CORE_READ(p, migration_pending);
}

static void unpark(struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	count_by(throttled_ns, time_delta(now, t->since));
	enter(t, c, LIFE_QUEUED, now);
	t->throttle.ran_ns = 0;
	t->fresh = true;
	advertise(p, t, c);
}

/* Look at one parked task. Returns 0 if it is to be queued, or when to look again. */
__noinline u64 review_parked(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			     struct cpu_ctx *c __arg_nonnull, u64 now)
{
	u64 release_at;

	follow_group(p, t, c, now);
	settle(t, c, true, now);
	release_at = release_time(t, now);
	if (time_after(release_at, now)) {
		/* Having been on a CPU is all that the watchdog asks. */
		t->passing = time_after(now, t->since + watchdog_ns / 2);
		if (!t->passing && !is_signalled(p) && !holds_up_kernel(p))
			return next_check_at(c, release_at, now) | 1;
		count_by(quota_overruns, t->passing);
		account_lend(&t->account);
	} else if (!t->account.left_ns) {
		renew(p, t, c, t->waker.quiet_ns);
	}
	unpark(p, t, c, now);
	if (nr_runnable(c) > 1 && !is_pinned(p))
		call_thief(p, c, false);
	return 0;
}

/* Only from dispatch(). */
__noinline int release_parked(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	struct budget budget = { BATCH };
	struct task_struct *p;

	c->throttle.has_parked = false;
	clear_alarm(c, ALARM_PARKED);
	bpf_for_each(scx_dsq, p, parked_queue_of(c), 0) {
		struct task_ctx *t = task_ctx(p);
		u64 at = p->scx.dsq_vtime;

		if (time_after(at, now) || !spend(&budget)) {
			check_parked_at(c, time_later(at, now + QUANTUM_NS), now);
			break;
		}
		if (!t) {
			scx_bpf_dsq_move(BPF_FOR_EACH_ITER, p, SCX_DSQ_LOCAL, 0);
		} else if ((at = review_parked(p, t, c, now))) {
			scx_bpf_dsq_move_set_vtime(BPF_FOR_EACH_ITER, at);
			scx_bpf_dsq_move_vtime(BPF_FOR_EACH_ITER, p, parked_queue_of(c), 0);
			check_parked_at(c, at, now);
		} else {
			requeue_task(BPF_FOR_EACH_ITER, p, t, c);
		}
	}
	return 0;
}
