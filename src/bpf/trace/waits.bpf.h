/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Who waited, and why: a histogram of every wait after a wake-up, and a table with each task's
 * longest recent wait. Nothing is streamed, so neither costs the loader anything until it is asked.
 */
#pragma once

#include "histogram.h"
#include "../cgroup/member.bpf.h"
#include "ledger.bpf.h"

_Static_assert(WAIT_BUCKETS == HIST_BUCKETS, "the loader must see every bucket");

/* By pid. When two tasks want one slot, the longer wait has it and the other is lost. */
DEFINE_HASH(long_waits, struct wait_slot, WAIT_SLOTS);

/* Too big for the stack. A value with a lock in it cannot be a global, so these are bare bytes. */
static u64 empty_slot[sizeof(struct wait_slot) / sizeof(u64)];

static struct wait_slot *slot_at(u64 index)
{
	struct wait_slot *slot = bpf_map_lookup_elem(&long_waits, &index);

	if (slot)
		return slot;
	bpf_map_update_elem(&long_waits, &index, empty_slot, BPF_NOEXIST);
	if (!(slot = bpf_map_lookup_elem(&long_waits, &index)))
		count(waits_lost);
	return slot;
}

static __always_inline void note_waker(struct task_ctx *t, s32 pid)
{
	t->trace.waker = pid;
}

/* Why @p would be waiting, unless a quota or a real-time task is the cause. */
static __always_inline void note_reason(const struct task_struct *p, struct task_ctx *t,
					const struct cpu_ctx *c)
{
	t->trace.debt_vt = time_delta(t->account.vtime, level_of(c));
	if (rank_of(t) != RANK_NORMAL)
		t->trace.reason = WAIT_POLICY;
	else if (t->trace.debt_vt)
		t->trace.reason = WAIT_OVER_SHARE;
	else
		t->trace.reason = nr_cpus > 1 && is_pinned(p) ? WAIT_PINNED : WAIT_BUSY;
}

/* A hog that meets a tick is the likeliest one to have kept others waiting. */
static void note_tick(struct cpu_ctx *c, struct task_struct *p, const struct task_ctx *t, u64 now)
{
	if (is_hog(&t->account)) {
		c->trace.held_at = now;
		name_task(&c->trace.holder, p);
	}
}

static void note_throttle(struct task_ctx *t, u64 limiter)
{
	t->trace.limiter = limiter ?: t->trace.limiter;
	t->trace.reason = WAIT_THROTTLED;
	t->trace.ledger.entries.throttles++;
}

static __always_inline void note_stop(struct cpu_ctx *c, u64 now)
{
	c->trace.stopped_at = now;
}

static void trace_init(struct cpu_ctx *c, u64 now)
{
	c->trace.held_at = c->trace.stopped_at = c->trace.visited_at = c->trace.returned_at = now;
}

/* We get the CPU back from @prev, which is not ours. Remember a long real-time visit. */
static __always_inline void note_return(struct cpu_ctx *c, struct task_struct *prev, u64 now)
{
	if (prev->prio >= MAX_RT_PRIO ||
	    time_before(now, c->trace.stopped_at + LONG_WAIT_US * USEC / 2))
		return;
	c->trace.visited_at = c->trace.stopped_at;
	c->trace.returned_at = now;
	name_task(&c->trace.visitor, prev);
}

static void explain(struct long_wait *wait, const struct task_ctx *t, const struct cpu_ctx *c)
{
	struct task_struct *waker =
		wait->woken && t->trace.waker ? bpf_task_from_pid(t->trace.waker) : NULL;
	const struct cgroup_totals *totals;

	wait->waker.pid = wait->woken ? t->trace.waker : 0;
	if (waker) {
		name_task(&wait->waker, waker);
		bpf_task_release(waker);
	}
	wait->span_ns = time_delta(t->since, t->trace.ledger.previous.at);
	wait->ran_ns = t->charged_ns - t->trace.ledger.previous.charged_ns;
	wait->debt_ns = to_ns(t->trace.debt_vt, t->account.share);
	if (wait->reason == WAIT_THROTTLED) {
		wait->limiter = t->trace.limiter;
		if ((totals = bpf_map_lookup_elem(&cgroup_totals, &wait->limiter)))
			wait->behind = totals->spender;
		return;
	}
	if (wait->reason == WAIT_REALTIME)
		wait->behind = c->trace.visitor;
	else if (time_after(c->trace.held_at, wait->ended_at - wait->wait_ns / 2))
		wait->behind = c->trace.holder;
	else /* We are in the middle of the switch, so this is the task that is making way. */
		name_task(&wait->behind, bpf_get_current_task_btf());
}

/* Count one more wait, in a ring from which the seconds since the last one are cleared. */
__noinline int count_long_wait(struct wait_counts *ring __arg_nonnull, u32 second, bool anew)
{
	u32 skipped = anew ? RECENT_WAIT_SECS
			   : at_most(time_delta(second, ring->second), RECENT_WAIT_SECS);
	u64 index = second % RECENT_WAIT_SECS;
	u32 i;

	bpf_for(i, 0, skipped) {
		u64 stale = (second + RECENT_WAIT_SECS - i) % RECENT_WAIT_SECS;

		barrier_var(stale);
		if (stale < RECENT_WAIT_SECS)
			ring->counts[stale] = 0;
	}
	barrier_var(index);
	if (index < RECENT_WAIT_SECS)
		ring->counts[index]++;
	ring->second = second;
	return 0;
}

static bool is_recent(const struct long_wait *wait, u64 now)
{
	return wait->wait_ns && time_before(now, wait->ended_at + RECENT_WAIT_SECS * 1000 * MSEC);
}

#define ORDINARY_BURST_NS (20 * MSEC)

/* A task that sleeps now and then is in the middle of some request, whenever it has to wait. */
static bool is_ordinary_turn(const struct task_ctx *t)
{
	if (t->woken || t->trace.reason == WAIT_REALTIME)
		return false;
	return !t->account.usual_ns || t->account.burst_ns >= ORDINARY_BURST_NS;
}

__noinline int record_long_wait(struct task_struct *p __arg_trusted,
				struct task_ctx *t __arg_nonnull,
				const struct cpu_ctx *c __arg_nonnull, u64 wait_ns, u64 now)
{
	u64 visited_ns =
		time_delta(c->trace.returned_at, time_later(c->trace.visited_at, t->since));
	u32 index = 2 * (u32)p->pid % WAIT_SLOTS, second = now / (1000 * MSEC);
	bool anew, is_longest, is_latest;
	struct wait_slot *slot;
	struct long_wait wait;

	if (visited_ns > wait_ns / 2 && t->trace.reason != WAIT_THROTTLED)
		t->trace.reason = WAIT_REALTIME;
	if (is_ordinary_turn(t))
		index++;
	if (!(slot = slot_at(index)))
		return 0;

	anew = slot->longest.task.pid != p->pid;
	is_longest = !is_recent(&slot->longest, now) || wait_ns > slot->longest.wait_ns;
	if (anew && is_recent(&slot->longest, now))
		count(waits_lost);
	if (anew && !is_longest)
		return 0;
	is_latest = is_longest || second != slot->ring.second || wait_ns > slot->latest.wait_ns;
	count_long_wait(&slot->ring, second, anew);
	if (!is_latest)
		return 0;

	wait = (struct long_wait){
		.wait_ns = wait_ns,
		.ended_at = now,
		.cpu = c->id,
		.reason = t->trace.reason,
		.woken = t->woken,
	};
	name_task(&wait.task, p);
	explain(&wait, t, c);
	bpf_spin_lock(&slot->lock);
	slot->latest = wait;
	if (is_longest)
		slot->longest = wait;
	bpf_spin_unlock(&slot->lock);
	return 0;
}

/* @p starts to run on @c. */
static __always_inline void end_wait(struct task_struct *p, struct task_ctx *t,
				     const struct cpu_ctx *c, u64 now)
{
	struct entries *entries = &t->trace.ledger.entries;
	u64 wait_ns = time_delta(now, t->since), reason;
	struct counters *counters;

	if (t->woken && (counters = my_counters())) {
		u64 bucket = hist_bucket(wait_ns), word = bucket / 8;

		barrier_var(bucket);
		barrier_var(word);
		if (bucket < WAIT_BUCKETS && word < WAIT_BUCKETS / 8) {
			counters->waits[bucket]++;
			entries->waits[word] += 1ULL << (bucket / 2 % 4 * 16);
		}
		counters->wakeups++;
		counters->wait_ns += wait_ns;
		entries->wake_wait_ns += wait_ns;
	}
	if (t->trace.ran_on != c->id + 1) {
		count_by(migrations, t->trace.ran_on > 0);
		t->trace.ran_on = c->id + 1;
	}
	if (wait_ns >= LONG_WAIT_US * USEC)
		record_long_wait(p, t, c, wait_ns, now);
	reason = t->trace.reason;
	barrier_var(reason);
	if (reason < NR_WAIT_REASONS)
		entries->waited_ns[reason] += wait_ns;
}

/* For the loader, which has no other way to read the clock of ended_at. */
SEC("syscall")
int read_clock(u64 *now)
{
	*now = clock_now();
	return 0;
}
