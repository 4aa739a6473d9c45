/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The state of each CPU and of each LLC. One lookup has to find all of a CPU's state, so it holds a
 * struct for each other folder. Only that folder writes it.
 */
#pragma once

#include "../kernel/task.bpf.h"
#include "cpu_heap.h"

#include "../boost/state.h"
#include "../cgroup/state.h"
#include "../power/state.h"
#include "../sched/state.h"
#include "../topology/state.h"
#include "../trace/state.h"

_Static_assert(MAX_LLC_CPUS == HEAP_CPUS, "an LLC must fit its heap");

/*
 * What a CPU shows to the others, which read it with no lock and treat it as a hint. It is written
 * under the CPU's run queue lock. A CPU that pulls a task does not hold that when it takes the task
 * out of the load and the counts, so those change atomically.
 */
struct cpu_shown {
	struct runq runq;
	u64 progress_offset; /* see balance.h */
	u64 idled_at;
	u64 clock; /* the latest reading made on or for this CPU */
	u32 nr_runnable;
	u32 nr_light; /* waiters that are no hogs */
	bool running; /* a task of ours has the CPU */
	bool called;  /* one is on its way, past the queue, and @hold is that one's */
	u32 claimed;  /* a waker has chosen it as a victim; taken by compare-and-swap */
	u32 pull;     /* one more than the CPU that it is asked to pull from; anyone may write it */
	struct hold hold;
};

struct cpu_ctx {
	/* Fixed, so every CPU can keep a copy of this line. */
	struct cpu_place place;
	s32 id;

	struct cpu_shown shown __cacheline_aligned;

	/* The rest is under the run queue lock. */
	u64 charged_at __cacheline_aligned;
	u64 stolen_ns;	  /* until then */
	u64 ktime_offset; /* of our clock, if the next switch will not read that; or 0 */
	struct {
		u64 wanted_at; /* 0 for not at all */
		u64 rings_at;  /* 0 if it is not running */
	} timer;
	u64 heap_load; /* its load as the heap has it, or 0 if it is not there */
	struct cpu_throttle throttle;
	struct cpu_status topology;
	struct cpu_sched sched;
	struct cpu_boost boost;
	struct cpu_power power;
	struct cpu_trace trace;
};

#define LLC_WORDS (MAX_LLC_CPUS / 64)

struct llc {
	/* A bit for each member that has a waiter which could run elsewhere; see queue.bpf.h. */
	u64 listed[LLC_WORDS];
	u64 progress; /* of some CPU that had waiters lately; any may write it */
	u64 padding[11];
	struct bpf_spin_lock heap_lock;
	struct cpu_heap heap;
};

/* The loader fills these two. */
DEFINE_ARRAY(cpu_places, struct cpu_place, 0);
DEFINE_ARRAY(llc_shapes, struct llc_shape, 0);
/* Only an array that can be mapped starts on a cache line. */
DEFINE_ARRAY(cpus, struct cpu_ctx, BPF_F_MMAPABLE);
DEFINE_ARRAY(llcs, struct llc, 0);

static __always_inline struct cpu_ctx *cpu_ctx(u32 cpu)
{
	return bpf_map_lookup_elem(&cpus, &cpu);
}

static __always_inline struct llc *llc_at(u32 index)
{
	return bpf_map_lookup_elem(&llcs, &index);
}

static __always_inline const struct llc_shape *llc_shape(u32 index)
{
	return bpf_map_lookup_elem(&llc_shapes, &index);
}

static u32 nth_nearest_llc(const struct cpu_ctx *c, u32 nth)
{
	const struct llc_shape *shape = llc_shape(c->place.llc);

	return shape ? shape->others[nth % MAX_LLCS] : 0;
}

static __always_inline bool is_nohz_full(const struct cpu_ctx *c)
{
	return has_nohz_full && (c->place.traits & CPU_NOHZ_FULL);
}

static __always_inline bool may_run_on(const struct task_struct *p, const struct cpu_ctx *c)
{
	return bpf_cpumask_test_cpu(c->id, p->cpus_ptr);
}

static __always_inline u64 level_of(const struct cpu_ctx *c)
{
	return READ_ONCE(c->shown.runq.level);
}

static __always_inline u64 load_of(const struct cpu_ctx *c)
{
	return READ_ONCE(c->shown.runq.load);
}

static __always_inline u32 nr_runnable(const struct cpu_ctx *c)
{
	return READ_ONCE(c->shown.nr_runnable);
}

/* Is a task of a higher class keeping ours off @c? */
static __always_inline bool is_away(const struct cpu_ctx *c)
{
	return !c->shown.running && is_taken_away(c->id);
}

static struct standing standing_of(const struct cpu_ctx *c)
{
	return (struct standing){ level_of(c) + READ_ONCE(c->shown.progress_offset),
				  load_under(load_of(c), pressure_on(c->id)) };
}

/* Only under the run queue lock of @c. */
static void set_progress(struct cpu_ctx *c, u64 progress)
{
	WRITE_ONCE(c->shown.progress_offset, progress - level_of(c));
}

/* The task with @a has @c, or is about to. */
static __always_inline void show_hold(struct cpu_ctx *c, const struct account *a, enum rank rank,
				      u64 now)
{
	hold_begin(&c->shown.hold, a, level_of(c), rank, now);
}

/* A task has @c from @now on. */
static __always_inline void keep_time(struct cpu_ctx *c, u64 now)
{
	c->ktime_offset = will_skip_clock(c->id) ? (now - bpf_ktime_get_ns()) | 1 : 0;
}

/* The time at which @c switches. */
static __always_inline u64 clock_at_switch(struct cpu_ctx *c)
{
	u64 offset = c->ktime_offset;

	c->ktime_offset = 0;
	return offset ? bpf_ktime_get_ns() + offset : time_later(clock_of(c->id), c->charged_at);
}

static s32 cpu_init(struct cpu_ctx *c, u32 cpu, u64 now)
{
	struct cpu_place *place = bpf_map_lookup_elem(&cpu_places, &cpu);

	if (!place)
		return -ENOENT;
	c->place = *place;
	c->id = cpu;
	c->shown.runq.level = VTIME_START;
	c->shown.clock = c->charged_at = c->shown.idled_at = now;
	return 0;
}
