/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * One timer for each CPU, which has it call dispatch() when its tick is too coarse or is off.
 *
 * Cancelling a timer costs more than letting it ring. So it rings when it was set to, and only then
 * finds out whether it is still wanted, and for when.
 *
 * PREEMPT_RT has no BPF timers. Slices end at the tick there, and every dispatch() and tick looks
 * whether the first of the other moments has come. A thread of the loader sleeps until then, so
 * that some CPU does.
 */
#pragma once

#include "queue.bpf.h"

struct resched_timer {
	struct bpf_timer timer;
};

DEFINE_ARRAY(timers, struct resched_timer, 0);

/* Without timers, that first moment, or 0. */
u64 first_timer_at;

/*
 * Timers run on another clock than ours, so the time is relative. It rings on the CPU that starts
 * it, and never wakes one that is idle by chance.
 */
__noinline int start_timer(struct cpu_ctx *c __arg_nonnull, u64 at, u64 now)
{
	u64 first_at = READ_ONCE(first_timer_at);
	struct resched_timer *timer;
	u32 cpu = c->id;

	if (!may_interrupt())
		return 0;
	if (!has_timers) {
		if (!first_at || time_before(at, first_at)) {
			WRITE_ONCE(first_timer_at, at);
			notify(NOTICE_TIMER, time_delta(at, now));
		}
		return 0;
	}
	WRITE_ONCE(c->timer.rings_at, at);
	timer = bpf_map_lookup_elem(&timers, &cpu);
	if (!timer || bpf_timer_start(&timer->timer, time_delta(at, now), BPF_F_TIMER_CPU_PIN)) {
		WRITE_ONCE(c->timer.rings_at, 0);
		complain(NOTICE_NO_TIMER);
	}
	return 0;
}

/* Have @c dispatch at @at, or for 0 not at all. Needs its run queue lock. */
static __always_inline void set_timer(struct cpu_ctx *c, u64 at, u64 now)
{
	u64 rings_at;

	/* The exchange orders this against on_timer(), so that one of the two sees the other. */
	__sync_lock_test_and_set(&c->timer.wanted_at, at);
	if (!at)
		return;
	/* One that should have rung a tick ago has been lost, with a CPU that went offline. */
	rings_at = READ_ONCE(c->timer.rings_at);
	if (!rings_at || time_after(rings_at, at) || time_before(rings_at + tick_ns, now))
		start_timer(c, at, now);
}

/* Has the current task of @c only made way for its timer, which takes a few microseconds? */
static __always_inline bool is_ringing(const struct cpu_ctx *c, u64 now)
{
	u64 rings_at = READ_ONCE(c->timer.rings_at);

	return rings_at && time_in_range(now, rings_at, rings_at + HANDOFF_NS) &&
	       is_taken_by_timers(c->id);
}

/* A CPU that the first movable task in @queue may use, or -1. */
__noinline s32 cpu_to_ask(u64 queue)
{
	struct budget budget = { WALK_LIMIT };
	struct task_struct *p;
	s32 cpu = -1;

	/* Older kernels verify a timer's callback as if it could sleep, as init() can. */
	bpf_rcu_read_lock();
	bpf_for_each(scx_dsq, p, queue, 0) {
		if (!is_pinned(p))
			cpu = scx_bpf_pick_any_cpu(p->cpus_ptr, 0);
		if (cpu >= 0 || !spend(&budget))
			break;
	}
	bpf_rcu_read_unlock();
	return cpu;
}

/*
 * A CPU that a higher class has, or that is going offline, cannot dispatch. Others are asked in
 * turn while it has tasks. But with threadirqs, the task that has taken it may be this very
 * timer's.
 */
__noinline int timer_expired(struct cpu_ctx *c __arg_nonnull, u64 now)
{
	bool own_thread = has_timers && c->id == bpf_get_smp_processor_id() &&
			  bpf_get_current_task_btf()->flags & PF_KTHREAD;
	const struct cpumask *online;
	s32 cpu;

	kick(c->id, SCX_KICK_PREEMPT);
	if (!has_queued(c) || !((is_away(c) && !own_thread) || is_in_transit(c->id)))
		return 0;
	if (is_in_transit(c->id)) {
		online = scx_bpf_get_online_cpumask();
		cpu = scx_bpf_pick_any_cpu(online, 0);
		scx_bpf_put_cpumask(online);
	} else if ((cpu = cpu_to_ask(queue_of(c))) < 0) {
		cpu = cpu_to_ask(throttled_queue_of(c));
	}
	if (cpu >= 0)
		ask_to_pull(cpu, c, SCX_KICK_PREEMPT);
	start_timer(c, (now + SLICE_NS) | 1, now);
	return 0;
}

static int on_timer(void *map, int *cpu, struct resched_timer *timer)
{
	struct cpu_ctx *c = cpu_ctx(*cpu);
	u64 rang_at, wanted_at, now;

	if (!c)
		return 0;
	rang_at = __sync_lock_test_and_set(&c->timer.rings_at, 0);
	if (!(wanted_at = READ_ONCE(c->timer.wanted_at)))
		return 0;
	/* An idle CPU's cached clock can be stale, and a timer can be late. Each bounds the time.
	 */
	now = time_later(rang_at ?: wanted_at, clock_now());
	/* If it rang on a waker's CPU it must not stay there. @c starts it again when it picks. */
	if (time_after(wanted_at, now) && (c->id == bpf_get_smp_processor_id() || is_away(c)))
		start_timer(c, wanted_at, now);
	else
		timer_expired(c, now);
	return 0;
}

__noinline int expire_timers(u64 now)
{
	u32 cpu;

	__sync_lock_test_and_set(&first_timer_at, 0);
	bpf_for(cpu, 0, nr_cpus) {
		struct cpu_ctx *c = cpu_ctx(cpu);
		u64 at = c ? READ_ONCE(c->timer.wanted_at) : 0;

		if (c && at && time_after(at, now))
			start_timer(c, at, now);
		else if (c && at)
			timer_expired(c, now);
	}
	return 0;
}

static __always_inline void poll_timers(u64 now)
{
	if (!has_timers && READ_ONCE(first_timer_at) && !time_before(now, first_timer_at))
		expire_timers(now);
}

/* The value of @map begins with a timer. */
static __always_inline s32 timer_init(void *map, u32 cpu, void *callback)
{
	struct bpf_timer *timer;

	if (!has_timers)
		return 0;
	if (!(timer = bpf_map_lookup_elem(map, &cpu)) ||
	    bpf_timer_init(timer, map, CLOCK_MONOTONIC))
		return -ENOMEM;
	return bpf_timer_set_callback(timer, callback);
}
