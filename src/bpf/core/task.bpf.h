/* SPDX-License-Identifier: GPL-2.0-only */
/* What is kept for each task, and the one function that moves it from state to state. */
#pragma once

#include "cpu.bpf.h"

/*
 *   NEW, ASLEEP --enqueue--> WAITING --dispatch--> RUNNING --> ASLEEP
 *                             |   ^                   |
 *                             v   |                   '--> STOPPED --enqueue--> WAITING
 *                           THROTTLED
 *
 * From WAITING on, a task is part of its CPU's load.
 */
enum task_state {
	STATE_NEW,
	STATE_ASLEEP, /* or in another class */
	STATE_THROTTLED,
	STATE_WAITING,
	STATE_RUNNING,
	STATE_STOPPED, /* it has lost its CPU, and enqueue() is next */
};

/* Written under the lock of the task's run queue. Each struct belongs to one other folder. */
struct task_ctx {
	struct account account;
	u64 charged_ns; /* its run time */
	u64 left_ns;	/* the kernel's total of that, when it last left for another class */
	u64 since;	/* when it last stopped or woke */
	u64 waits_from; /* see waits_after_turn() */
	s32 cpu;	/* against whose level the vtime is measured; -1 before it has one */
	u32 weight;
	u8 state;
	u8 rank;	  /* by its policy alone */
	bool woken;	  /* it has not run since it woke */
	u64 urgent_share; /* what it has added to its CPU's urgent load */

	struct task_wake wake;
	struct task_topology topology;
	struct task_boost boost;
	struct task_power power;
	struct task_member member;
	struct task_trace trace;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct task_ctx);
} task_storage SEC(".maps");

/*
 * Where task storage is not safe, only the tasks that do not fit in here use it. The key is the
 * task's address, and the entry goes before the task does.
 */
DEFINE_HASH(tasks, struct task_ctx, 1);

/* NULL if there was no memory for it. Such a task still runs, and each enqueue() tries again. */
static __always_inline struct task_ctx *task_ctx(struct task_struct *p)
{
	u64 address = (u64)p;
	struct task_ctx *t;

	if (!has_safe_task_storage() && (t = bpf_map_lookup_elem(&tasks, &address)))
		return t;
	return bpf_task_storage_get(&task_storage, p, NULL, 0);
}

/* Of the task that @cpu runs. The kernels that lack a safe pointer to it have the hash. */
static __always_inline struct task_ctx *current_ctx(s32 cpu)
{
	struct task_struct *curr;
	u64 address;

	if (has_safe_task_storage())
		return (curr = scx_bpf_cpu_curr(cpu)) ? task_ctx(curr) : NULL;
	address = (u64)current_of(cpu);
	return bpf_map_lookup_elem(&tasks, &address);
}

static __always_inline void create_task_ctx(struct task_struct *p)
{
	static struct task_ctx new = { .account.share = NICE_0_SHARE, .cpu = -1 };
	u64 address = (u64)p;

	if ((has_safe_task_storage() || bpf_map_update_elem(&tasks, &address, &new, BPF_ANY)) &&
	    !bpf_task_storage_get(&task_storage, p, &new, BPF_LOCAL_STORAGE_GET_F_CREATE))
		complain(NOTICE_NO_TASK);
}

static void delete_task_ctx(struct task_struct *p)
{
	u64 address = (u64)p;

	if (!has_safe_task_storage())
		bpf_map_delete_elem(&tasks, &address);
}

static __always_inline bool is_in_load(const struct task_ctx *t)
{
	return t->state >= STATE_WAITING;
}

/* A throttled task's lag stands still, so its vtime is kept against a level of 0. */
static __always_inline u64 level_for(const struct task_ctx *t, const struct cpu_ctx *c)
{
	return t->state == STATE_THROTTLED ? 0 : level_of(c);
}

static __always_inline void add_to_load(struct cpu_ctx *c, s64 share, s32 count)
{
	__sync_fetch_and_add(&c->shown.runq.load, share);
	/* Only an atomic whose result is used is a barrier, which enlist() needs. */
	count = __sync_fetch_and_add(&c->shown.nr_runnable, count);
	barrier_var(count);
}

static __always_inline void add_to_urgent_load(struct task_ctx *t, struct cpu_ctx *c, u64 share)
{
	if (share != t->urgent_share)
		__sync_fetch_and_add(&c->shown.runq.urgent_load, share - t->urgent_share);
	t->urgent_share = share;
}

/* Call after anything that may have changed the class or the share of @t, whose CPU is @c. */
static __always_inline void count_urgency(struct task_ctx *t, struct cpu_ctx *c)
{
	add_to_urgent_load(t, c, is_in_load(t) && is_urgent(&t->account) ? t->account.share : 0);
}

/* For how long has a sleeper been away from @home, if that has idled meanwhile? Otherwise 0. */
static __always_inline u64 idle_sleep_ns(const struct task_ctx *t, const struct cpu_ctx *home,
					 u64 now)
{
	if (t->state != STATE_ASLEEP || time_before(READ_ONCE(home->shown.idled_at), t->since))
		return 0;
	return time_delta(now, t->since) | 1;
}

/* The one place where a task's state or CPU changes. @home is its CPU so far. */
static __always_inline void change_state(struct task_ctx *t, struct cpu_ctx *home,
					 struct cpu_ctx *c, enum task_state state)
{
	bool was_in = is_in_load(t), is_in = state >= STATE_WAITING, moves = home != c;

	if (moves)
		add_to_urgent_load(t, home, 0);
	if (moves || !was_in)
		t->waits_from = c->shown.clock;
	if (was_in && (moves || !is_in))
		add_to_load(home, -t->account.share, -1);
	if (moves || t->state == STATE_THROTTLED || state == STATE_THROTTLED)
		account_move(&t->account, level_for(t, home),
			     state == STATE_THROTTLED ? 0 : level_of(c));
	if (is_in && t->state < STATE_THROTTLED && t->account.class != CLASS_DEFERRED)
		account_return(&t->account, &c->shown.runq, idle_sleep_ns(t, home, c->shown.clock));
	if (!nr_runnable(c) && !time_before(c->shown.idled_at, c->charged_at))
		pool_rest(&c->shown.runq, time_delta(c->shown.clock, c->shown.idled_at));
	if (is_in && (moves || !was_in))
		add_to_load(c, t->account.share, 1);
	t->cpu = c->id;
	t->state = state;
	count_urgency(t, c);
}

__noinline int change_cpu(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
			  enum task_state state)
{
	struct cpu_ctx *home = cpu_ctx(t->cpu);

	if (home)
		change_state(t, home, c, state);
	return 0;
}

/* @t has been busy on @from, and is about to move to @c. */
__noinline int compensate(struct task_ctx *t __arg_nonnull, const struct cpu_ctx *c __arg_nonnull,
			  const struct cpu_ctx *from __arg_nonnull, u64 now)
{
	account_compensate(&t->account, standing_of(c, now), standing_of(from, now));
	return 0;
}

/* The commonest change, which alters no load. */
static __always_inline void start_running(struct task_ctx *t)
{
	t->state = STATE_RUNNING;
}

/* Needs the run queue lock of @c. */
static __always_inline void set_state(struct task_ctx *t, struct cpu_ctx *c, enum task_state state)
{
	if (t->cpu == c->id)
		change_state(t, c, c, state);
	else
		change_cpu(t, c, state);
}

static __always_inline void set_share(struct task_ctx *t, struct cpu_ctx *c, u64 share)
{
	if (share == t->account.share)
		return;
	if (is_in_load(t))
		add_to_load(c, share - t->account.share, 0);
	account_reweigh(&t->account, level_for(t, c), share);
	count_urgency(t, c);
}

static __always_inline u64 slice_of(const struct task_struct *p)
{
	return requested_slice_ns(p) ?: slice_ns;
}

/* Bring the deferred account of @t up to date, as if it had woken on @c just now. */
__noinline int open_burst(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull)
{
	account_return(&t->account, &c->shown.runq, t->wake.idle_ns);
	account_wake(&t->account, &c->shown.runq, t->account.slice_ns, t->wake.origin);
	count_urgency(t, c);
	return 0;
}

/* How long @t has run on @c since this was last asked. */
static __always_inline u64 take_run_time(struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	u64 stolen = stolen_ns(c->id);
	u64 ran_ns = time_delta(now, c->charged_at + time_delta(stolen, c->stolen_ns));

	c->charged_at = time_later(c->charged_at, now);
	c->stolen_ns = stolen;
	t->charged_ns += ran_ns;
	return ran_ns;
}

/* The first time that a task is seen. It is @asleep, or else has not been born. */
static void open_task(struct task_ctx *t, const struct cpu_ctx *c, bool asleep, u64 now)
{
	t->cpu = c->id;
	t->state = asleep ? STATE_ASLEEP : STATE_NEW;
	t->account.vtime = level_of(c);
	t->account.grain_ns = has_timers ? 0 : tick_ns;
	t->account.share = share_of_weight(t->weight);
	t->since = now;
}
