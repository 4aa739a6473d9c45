/* SPDX-License-Identifier: GPL-2.0-only */
/* What is kept for each task, and the one function that moves it through its life. */
#pragma once

#include "cpu.bpf.h"
#include "hierarchy.bpf.h"

#define TASK_UNINTERRUPTIBLE 2

/*
 *   NEW, ASLEEP --enqueue--> CALLED ----------------> RUNNING --> ASLEEP
 *                     |----> QUEUED --dispatch----------^ |
 *                     '----> PARKED --> QUEUED            '--> STOPPED --enqueue--> ...
 *
 * From QUEUED on, a task is part of its CPU's load.
 */
enum life {
	LIFE_NEW,
	LIFE_ASLEEP, /* or in another class */
	LIFE_PARKED, /* by cpu.max */
	LIFE_QUEUED,
	LIFE_CALLED, /* on its way to a CPU, past the queue */
	LIFE_RUNNING,
	LIFE_STOPPED, /* it has lost its CPU, and enqueue() is next */
};

/* A task's dealings with its cgroups. */
struct membership {
	u64 source; /* see task_group_of() */
	u64 group;
	u64 settled_at;
	u64 ran_ns;    /* since then */
	u64 active_ns; /* likewise; see struct visit */
	u32 claim;     /* what it has added to the group's load, or 0 */
	bool idle;     /* some group above it has cpu.idle */
	bool limited;  /* or a quota */
};

/* A total of run time, and when it was read. */
struct mark {
	u64 at;
	u64 charged_ns;
};

/* What a task has had since it last reported to its cgroup; see ledger.bpf.h. */
struct ledger {
	struct mark opened, previous;
	struct entries {
		u64 wake_wait_ns;
		u64 waited_ns[NR_WAIT_REASONS];
		u64 throttles;
		u64 waits[CGROUP_WAIT_BUCKETS / 4]; /* four counts of 16 bits in each */
	} entries;
};

/* Written under the lock of the task's run queue. */
struct task_ctx {
	struct account account;
	enum life life;
	s32 cpu; /* against whose level the vtime is measured */
	u32 weight;
	u32 yields;	/* since it last gave way */
	u64 charged_ns; /* the kernel's total of its run time, at the last charge */
	u64 since;	/* when it last stopped or woke */
	u64 left_level; /* the level when it left the load */
	bool fresh;	/* it has asked for a CPU, and has not had it since; see may_cut_in() */
	bool passing;	/* it is to leave the CPU as soon as it has got it */
	bool prompt;	/* it is counted in nr_prompt */

	struct membership member;
	struct meter earning; /* what it has added to its group's */
	struct task_waker {
		u64 quiet_ns;
		u32 partner;
		u32 wakeups;
		u32 heir; /* the pid of its latest child */
		bool hands_off;
	} waker;
	struct task_throttle {
		u64 ran_ns;   /* since it was last parked */
		u64 asked_at; /* @charged_ns when found over its quota in the kernel, or 0 */
		bool outside; /* it may be parked where it is; see resume.bpf.h */
	} throttle;
	struct task_lock {
		u64 address; /* of the lock that it last waited for; for LOCK_USER, of its owner */
		enum {
			LOCK_NONE,
			LOCK_MUTEX,
			LOCK_RWSEM,
			LOCK_USER
		} kind;
		s32 last_owner; /* the thread id in the last pthread mutex that it waited for */
		bool in_iowait; /* its sleep is for I/O or a page lock */
	} lock;
	struct task_trace {
		enum wait_reason reason;
		s32 ran_on;
		u64 debt_vt; /* when it began to wait */
		bool woken;
	} trace;
	struct ledger ledger;
};

/*
 * By the address of the task. Task storage would do, but some kernels deadlock if a CPU goes
 * offline while they free it.
 */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, struct task_ctx);
} tasks SEC(".maps");

static struct task_ctx *task_at(u64 address)
{
	return bpf_map_lookup_elem(&tasks, &address);
}

/* NULL if there was no memory for it. Such a task still runs, in turn and at the default weight. */
static struct task_ctx *task_ctx(const struct task_struct *p)
{
	return task_at((u64)p);
}

/*
 * Entering a BPF program disables migration for the current task, except from 6.18 on kernels
 * without PREEMPT_RCU. The bundled is_migration_disabled() needs a configuration file to know that.
 */
static bool is_pinned(const struct task_struct *p)
{
	bool by_us = LINUX_KERNEL_VERSION < KERNEL_VERSION(6, 18, 0) ||
		     bpf_core_field_exists(p->rcu_read_lock_nesting);

	if (p->nr_cpus_allowed == 1 || p->migration_disabled > 1)
		return true;
	return p->migration_disabled && (!by_us || p != bpf_get_current_task_btf());
}

static bool may_run_on(const struct task_struct *p, const struct cpu_ctx *c)
{
	return bpf_cpumask_test_cpu(c->id, p->cpus_ptr);
}

static bool is_runnable(const struct task_struct *p)
{
	return p->scx.flags & SCX_TASK_QUEUED;
}

static bool is_background(const struct task_struct *p, const struct task_ctx *t)
{
	return p->policy == SCHED_IDLE || t->member.idle;
}

static bool may_preempt(const struct task_struct *p, const struct task_ctx *t)
{
	return preempt_mode != MODE_OFF && p->policy != SCHED_BATCH && !is_background(p, t);
}

static bool is_in_load(const struct task_ctx *t)
{
	return t->life >= LIFE_QUEUED;
}

static void add_to_load(struct cpu_ctx *c, s64 share, s32 count)
{
	__sync_fetch_and_add(&c->shown.runq.load, share);
	__sync_fetch_and_add(&c->shown.nr_runnable, count);
}

static void set_prompt(struct task_ctx *t, struct cpu_ctx *c, bool prompt)
{
	if (t->prompt != prompt)
		__sync_fetch_and_add(&c->shown.nr_prompt, prompt ? 1 : -1);
	t->prompt = prompt;
}

/* A task that was out of the load has earned credit as the level moved on. */
static void credit_absence(struct task_ctx *t, const struct cpu_ctx *c, bool idled, u64 now)
{
	u64 vtime = t->account.vtime, advance_vt = time_delta(level_of(c), t->left_level);

	account_return(&t->account, &c->shown.runq, idled ? time_delta(now, t->since) | 1 : 0);
	if (t->member.group != ROOT_GROUP && t->life == LIFE_ASLEEP && !idled)
		t->member.active_ns += earning_ns(
			time_delta(now, t->since),
			time_delta(advance_vt, time_delta(t->account.vtime, vtime)), advance_vt);
}

/* The part of enter() for a task that joins a load, leaves one, or changes CPU. */
__noinline int change_load(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
			   bool is_in, u64 now)
{
	struct cpu_ctx *home = t->cpu == c->id ? c : cpu_ctx(t->cpu);
	bool was_in = is_in_load(t), moves = home != c;

	if (!home)
		return 0;
	set_prompt(t, home, false);
	if (was_in && (moves || !is_in)) {
		add_to_load(home, -t->account.share, -1);
		t->left_level = level_of(home);
	}
	if (moves) {
		u64 from_level = level_of(home);

		account_move(&t->account, from_level, level_of(c));
		t->left_level += time_offset(level_of(c), from_level);
		t->cpu = c->id;
	}
	if (is_in && !was_in) {
		bool idled = t->life != LIFE_NEW &&
			     !time_before(READ_ONCE(home->shown.idled_at), t->since);

		credit_absence(t, c, idled, now);
	}
	if (is_in && (moves || !was_in))
		add_to_load(c, t->account.share, 1);
	return 0;
}

/* The one place where a task's life or CPU changes. Needs the run queue lock of @c. */
static __always_inline void enter(struct task_ctx *t, struct cpu_ctx *c, enum life life, u64 now)
{
	bool is_in = life >= LIFE_QUEUED;

	if (t->cpu != c->id || is_in != is_in_load(t))
		change_load(t, c, is_in, now);
	else
		set_prompt(t, c, false);
	t->life = life;
}

/*
 * Tell a task's groups what it has done, and whether it is @runnable, and take its share from
 * them. @c is the CPU whose load it is in, if it is in any.
 */
__noinline int settle(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
		      bool runnable, u64 now)
{
	struct membership *m = &t->member;
	u32 claim = runnable ? claim_in_group(m->group, t->weight, UNIT) : 0;
	struct visit v = {
		.now = now,
		.ran_ns = m->ran_ns,
		.active_ns = at_most(m->active_ns, METER_NS),
		.load = (s64)claim - m->claim,
		.width = (claim ? UNIT : 0) - (m->claim ? UNIT : 0),
		.share = share_of_weight(t->weight),
		.weight = t->weight,
	};

	v.earning = meter_add(&t->earning, v.active_ns * v.weight, now);
	visit_groups(m->group, &v);
	*m = (struct membership){ m->source, m->group, now, 0, 0, claim, v.idle, v.limited };
	if (!runnable)
		return 0;
	if (is_in_load(t))
		add_to_load(c, v.share - t->account.share, 0);
	account_reweigh(&t->account, level_of(c), v.share);
	return 0;
}

static bool is_unsettled(const struct task_ctx *t, u64 now)
{
	return t->member.group != ROOT_GROUP && !time_before(now, t->member.settled_at + SETTLE_NS);
}

__noinline int change_group(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
			    u64 now)
{
	settle(t, c, false, now);
	group_leave(t->member.group);
	t->member.group = group_join(t->member.source);
	settle(t, c, true, now);
	return 0;
}

/* Follow a task into another cgroup or autogroup. Its lag stays as it is. */
static __always_inline void follow_group(const struct task_struct *p, struct task_ctx *t,
					 struct cpu_ctx *c, u64 now)
{
	if (t->member.source != task_group_of(p)) {
		t->member.source = task_group_of(p);
		change_group(t, c, now);
	}
}

/* Charge the task that has @c for @ran_ns. */
__noinline int charge_for(struct task_ctx *t __arg_nonnull, struct cpu_ctx *c __arg_nonnull,
			  u64 ran_ns, u64 now)
{
	account_charge(&t->account, &c->shown.runq, ran_ns);
	t->charged_ns += ran_ns;
	t->member.ran_ns += ran_ns;
	c->turn.charged_at = now;
	c->frequency.busy_ns += ran_ns;
	if (t->member.limited) {
		group_spend(t->member.group, ran_ns, now);
		t->throttle.ran_ns += ran_ns;
	}
	return 0;
}

/* The kernel has just added up its run time, without interrupts and stolen time. */
static void charge(const struct task_struct *p, struct task_ctx *t, struct cpu_ctx *c, u64 now)
{
	u64 ran_ns = time_delta(p->se.sum_exec_runtime, t->charged_ns);

	if (ran_ns)
		charge_for(t, c, ran_ns, now);
}

/*
 * A hog's lag swings by its turn, and a task that talks and has no credit left has to sit that out.
 * So hogs take short turns in a domain that has had such a task of late.
 */
__noinline u64 hog_turn_ns(const struct cpu_ctx *c __arg_nonnull)
{
	struct domain *d = domain(c->place.domain);

	if (d && time_before(c->clock, READ_ONCE(d->contested_at) + ROOMY_TASKS * slice_ns))
		return at_most(slice_ns, 2 * SHORT_SLICE_NS);
	return slice_ns;
}

static void note_contest(const struct cpu_ctx *c)
{
	struct domain *d = domain(c->place.domain);

	if (d && time_after(c->clock, READ_ONCE(d->contested_at) + slice_ns))
		WRITE_ONCE(d->contested_at, c->clock);
}

/* The longest turn for a task that last woke, or woke another, @quiet_ns of its own time ago. */
__noinline u64 turn_limit_ns(const struct account *a __arg_nonnull,
			     const struct cpu_ctx *c __arg_nonnull, u64 quiet_ns, bool has_siblings)
{
	u64 load = c->shown.runq.load, limit_ns = longest_turn_ns(slice_ns, a->share, load);

	if (quiet_ns >= slice_ns)
		return at_most(limit_ns, has_siblings ? TEAM_SLICE_NS : hog_turn_ns(c));
	if (has_credit_for(a, level_of(c), SHORT_SLICE_NS) || nr_runnable(c) == 1)
		return at_most(limit_ns, SHORT_SLICE_NS);
	note_contest(c);
	/* A thread is not stopped early for others that may need its locks. */
	return at_most(limit_ns, has_siblings && c->shown.nr_prompt
					 ? SHORT_SLICE_NS
					 : brisk_turn_ns(a->share, load));
}

static void renew(const struct task_struct *p, struct task_ctx *t, const struct cpu_ctx *c,
		  u64 quiet_ns)
{
	struct account *a = &t->account;

	if (p->se.custom_slice)
		account_renew(a, p->se.slice, p->se.slice);
	else if (preempt_mode == MODE_OFF)
		account_renew(a, slice_ns, slice_ns);
	else if (expected_ns(a) <= QUANTUM_NS)
		account_renew(a, HANDOFF_NS, slice_ns);
	else
		account_renew(a, HANDOFF_NS,
			      turn_limit_ns(a, c, quiet_ns, p->signal->nr_threads > 1));
}

/* What the kernel is told. Its count only makes it call us; ours decides. */
static u64 slice_of(const struct task_ctx *t)
{
	return at_least(t->account.left_ns, QUANTUM_NS);
}
