/* SPDX-License-Identifier: GPL-2.0-only */
/* The state of each CPU, and of each domain: the CPUs that share a last-level cache. */
#pragma once

#include "base.bpf.h"
#include "cpu_heap.h"

_Static_assert(MAX_DOMAIN_CPUS == HEAP_CPUS, "a domain must fit its heap");

/* What a CPU is doing, as far as we know. A task of a higher class may be ahead of all that. */
enum activity {
	ACTIVITY_NONE,	  /* no task of ours has it */
	ACTIVITY_CALLED,  /* one is on its way, past the queue */
	ACTIVITY_BRIEF,	  /* its task is expected to sleep soon */
	ACTIVITY_BUSY,	  /* see is_busy() */
	ACTIVITY_ENDLESS, /* busy and alone on a nohz_full CPU, whose tick may be off */
};

/*
 * What a CPU shows to the others, which read it with no lock and treat it as a hint. It is written
 * under the CPU's run queue lock. A thief does not hold that when it takes a task out of the load
 * and the counts, so those change atomically.
 */
struct cpu_shown {
	struct runq runq;
	u64 progress_offset; /* see balance.h */
	u64 idled_at;
	u64 request_ns; /* of its task, or of the one on its way */
	u32 nr_runnable;
	u32 nr_prompt; /* waiters that have slept of late, and may preempt */
	enum activity activity;
} __cacheline_aligned;

/* What others ask of a CPU. Anyone may write it, atomically. */
struct cpu_asked {
	u32 claimed;   /* a waker has chosen it as a victim; taken by compare-and-swap */
	u32 steal;     /* one more than the CPU that has a task for it */
	u32 favourite; /* the pid of a waiter that is to be lent a turn */
} __cacheline_aligned;

/* The task that has a CPU, or is on its way. Under the run queue lock. */
struct turn {
	u64 task; /* its address, once it runs */
	u64 started_at;
	u64 charged_at;
	u64 deadline;
	u64 share;
	s32 process;
	bool background;
	bool yielded;
	bool expired; /* its task has been given a new request, and has not begun on that */
	bool has_alarm;
	u64 yielded_to;
};

/*
 * The running task as a waker. Only code that runs on this CPU writes it, with interrupts off, and
 * select_cpu() leaves @claim for the enqueue() that follows it.
 */
struct waker {
	u64 quiet_since; /* when it last woke, or woke another */
	u32 partner;	 /* the pid of the task that it woke last */
	u32 wakeups;	 /* since it woke */
	enum priority priority;
	bool hands_off; /* last time, it woke one task and slept right away */
	struct {
		s32 cpu; /* -1 for none */
		bool idle;
	} claim;
};

struct cpu_ctx {
	struct cpu_shown shown;
	struct cpu_asked asked;
	/* Fixed. */
	struct cpu_place place;
	s32 id;

	/* The rest is under the run queue lock. */
	struct turn turn __cacheline_aligned;
	struct waker waker;
	u64 clock;     /* the latest reading made on or for this CPU */
	u64 picked_at; /* the last dispatch() */
	u64 last_task; /* the address of the task that made way, until the next one runs */
	bool offline;
	struct cpu_victim {
		bool in_heap;
	} victim;
	struct cpu_steal {
		u32 ticks;
		u32 pull;	/* one more than the CPU that it is to balance with */
		bool displaced; /* by a task of a higher class */
		bool looked_again;
	} steal;
	struct cpu_review {
		u64 reviewed_at;
		u64 rescues_paid_at;
		u64 swept; /* the address of the waiter whose share was refreshed last */
	} review;
	struct cpu_throttle {
		bool has_parked;
		u64 check_at;
	} throttle;
	struct cpu_tickless {
		bool has_dispatched;
	} tickless;
	struct cpu_frequency {
		u64 window_at;
		u64 busy_ns;
		u64 awake_at; /* when it last left idle */
		u32 speed;
		u32 usage; /* other CPUs read it */
		bool resting;
		bool ramping;
	} frequency;
	struct cpu_trace {
		s32 ticked_pid;
		u64 stopped_at;
		u64 held_at;
		u64 visited_at;
		u64 returned_at;
		struct task_name holder;
		struct task_name visitor;
	} trace;
};

struct domain {
	struct bpf_spin_lock heap_lock;
	struct cpu_heap heap;
	u64 progress;	  /* of some CPU that had waiters lately; any may write it */
	u64 contested_at; /* see hog_turn_ns(); likewise */
};

/* The loader sizes the arrays to the machine. */
#define DEFINE_ARRAY(name, value_type, flags)                                                      \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);                                                  \
		__uint(map_flags, flags);                                                          \
		__uint(max_entries, 1);                                                            \
		__type(key, u32);                                                                  \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

/* It fills these two. */
DEFINE_ARRAY(cpu_places, struct cpu_place, 0);
DEFINE_ARRAY(domain_shapes, struct domain_shape, 0);
/* Only an array that can be mapped starts on a cache line. */
DEFINE_ARRAY(cpus, struct cpu_ctx, BPF_F_MMAPABLE);
DEFINE_ARRAY(domains, struct domain, 0);

static struct cpu_ctx *cpu_ctx(u32 cpu)
{
	return bpf_map_lookup_elem(&cpus, &cpu);
}

static struct domain *domain(u32 index)
{
	return bpf_map_lookup_elem(&domains, &index);
}

static const struct domain_shape *domain_shape(u32 index)
{
	return bpf_map_lookup_elem(&domain_shapes, &index);
}

static bool is_nohz_full(const struct cpu_ctx *c)
{
	return has_nohz_full && (c->place.traits & CPU_NOHZ_FULL);
}

static enum activity activity_of(const struct cpu_ctx *c)
{
	return READ_ONCE(c->shown.activity);
}

static bool is_endless(const struct cpu_ctx *c)
{
	return has_nohz_full && activity_of(c) == ACTIVITY_ENDLESS;
}

static u64 level_of(const struct cpu_ctx *c)
{
	return READ_ONCE(c->shown.runq.level);
}

static u32 nr_runnable(const struct cpu_ctx *c)
{
	return READ_ONCE(c->shown.nr_runnable);
}

static struct standing standing_of(const struct cpu_ctx *c)
{
	return (struct standing){ level_of(c) + READ_ONCE(c->shown.progress_offset),
				  READ_ONCE(c->shown.runq.load) };
}

/* Only under the run queue lock of @c. */
static void set_progress(struct cpu_ctx *c, u64 progress)
{
	WRITE_ONCE(c->shown.progress_offset, progress - level_of(c));
}

/* Does a task of a higher class have @c? The kernel does not always say when one comes or goes. */
static bool is_away(const struct cpu_ctx *c)
{
	struct rq *rq = run_queue(c->id);
	struct task_struct *curr = rq ? rq->curr : NULL;

	if (!curr || is_idle_task(curr))
		return false;
	return curr->prio < MAX_RT_PRIO || (partial && curr->policy != SCHED_EXT);
}

static s32 cpu_init(u32 cpu, u64 now)
{
	struct cpu_place *place = bpf_map_lookup_elem(&cpu_places, &cpu);
	struct cpu_ctx *c = cpu_ctx(cpu);

	if (!place || !c)
		return -ENOENT;
	c->place = *place;
	c->id = cpu;
	c->shown.runq.level = VTIME_START;
	c->waker.claim.cpu = -1;
	c->clock = c->shown.idled_at = c->frequency.window_at = now;
	c->review = (struct cpu_review){ now, now };
	c->trace.held_at = c->trace.stopped_at = c->trace.visited_at = c->trace.returned_at = now;
	return 0;
}
