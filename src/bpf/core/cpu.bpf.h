/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The state of each CPU and of each LLC. One lookup has to find all of a CPU's state, so it holds a
 * struct for each other folder. Only that folder writes it.
 */
#pragma once

#include "../kernel/task.bpf.h"
#include "cpu_heap.h"
#include "price.h"

#include "../boost/state.h"
#include "../cgroup/state.h"
#include "../power/state.h"
#include "../sched/state.h"
#include "../topology/state.h"
#include "../trace/state.h"

_Static_assert(MAX_LLC_CPUS == HEAP_CPUS, "an LLC must fit its heap");

/*
 *     .------------ dispatch() finds nothing ------------.
 *     v                                                  |
 *   FREE --- a pick, or a wakee ---> CHOSEN --running()--> RUNNING --> TAKEN
 *     ^                                ^                   |             |
 *   RESTING                            '---- the same -----'<------------'
 */
enum cpu_state {
	CPU_FREE,    /* or between a sleep and the next pick */
	CPU_RESTING, /* idle on purpose, though it has waiters */
	CPU_TAKEN,   /* a higher class has displaced its task */
	CPU_CHOSEN,  /* a task is on its way, past the queue */
	CPU_RUNNING,
};

/*
 * What a CPU shows to the others, which read it with no lock and treat it as a hint. It is written
 * under the CPU's run queue lock. A CPU that pulls a task does not hold that when it takes the task
 * out of the loads and the count, so those change atomically.
 */
struct cpu_shown {
	struct runq runq;
	u64 progress_offset; /* see balance.h */
	u64 idled_at;
	u64 usable; /* the CPUs that some waiter may use; see affinity_bits() */
	u64 clock;  /* the latest reading made on or for this CPU */
	u32 nr_runnable;
	u32 state;
	u32 claimed; /* a waker has chosen it as a victim; taken by compare-and-swap */
	u32 pull;    /* one more than the CPU that it is asked to pull from; anyone may write it */
	struct turn turn;
};

struct cpu_ctx {
	/* Hardly ever written, so every CPU can keep a copy of this line. */
	struct cpu_place place;
	s32 id;

	struct cpu_shown shown __cacheline_aligned;

	/*
	 * The rest is under the run queue lock, but for what this CPU's own select_cpu() writes
	 * with interrupts off: its notes on placement and on the wake-up.
	 */
	u64 charged_at __cacheline_aligned;
	u64 stolen_ns;	  /* until then */
	u64 ktime_offset; /* of our clock, if the next switch will not read that; or 0 */
	struct {
		u64 wanted_at; /* 0 for not at all */
		u64 rings_at;  /* 0 if it is not running */
	} timer;
	u64 heap_load;	    /* its load as the heap has it, or 0 if it is not there */
	struct price price; /* cgroup/ writes this and the next */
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
	u64 progress;	 /* of some CPU that had waiters lately; any may write it */
	u64 padding[11]; /* the heap has a line of its own */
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

/* Its own is number 0. */
static u32 nth_nearest_llc(const struct cpu_ctx *c, u32 nth)
{
	const struct llc_shape *shape = nth ? llc_shape(c->place.llc) : NULL;

	return shape ? shape->others[(nth - 1) % MAX_LLCS] : c->place.llc;
}

static __always_inline bool is_nohz_full(const struct cpu_ctx *c)
{
	return has_nohz_full && (c->place.traits & CPU_NOHZ_FULL);
}

/* A task that has only disabled migration may pass. Ask is_pinned() before moving a waiter. */
static __always_inline bool may_run_on(const struct task_struct *p, const struct cpu_ctx *c)
{
	return p->nr_cpus_allowed == nr_cpus || bpf_cpumask_test_cpu(c->id, p->cpus_ptr);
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

static __always_inline bool is_running(const struct cpu_ctx *c)
{
	return c->shown.state == CPU_RUNNING;
}

/* Does a task have the turn on @c? */
static __always_inline bool is_held(const struct cpu_ctx *c)
{
	return c->shown.state >= CPU_CHOSEN;
}

/* Is a higher class keeping our tasks off @c? We are told only if it displaces one of them. */
static __always_inline bool is_away(const struct cpu_ctx *c)
{
	return !is_held(c) && (c->shown.state == CPU_TAKEN || is_taken_away(c->id));
}

static __always_inline bool has_waiters(const struct cpu_ctx *c)
{
	return nr_runnable(c) > is_held(c);
}

static __always_inline bool has_urgent_waiters(const struct cpu_ctx *c)
{
	const struct turn *turn = &c->shown.turn;

	return READ_ONCE(c->shown.runq.urgent_load) >
	       (is_held(c) && turn->urgent ? turn->share : 0);
}

static __always_inline void set_cpu_state(struct cpu_ctx *c, enum cpu_state state)
{
	WRITE_ONCE(c->shown.state, state);
}

/* @c has picked. While anybody waits, nothing else puts off the end of a turn. */
static __always_inline void choose(struct cpu_ctx *c, u64 now)
{
	set_cpu_state(c, CPU_CHOSEN);
	c->shown.turn.ends_at = now + slice_ns;
	c->shown.turn.shared = c->shown.turn.awaited = c->shown.turn.serving = false;
}

static __always_inline u64 progress_of(const struct cpu_ctx *c)
{
	return level_of(c) + READ_ONCE(c->shown.progress_offset);
}

/* The level is that of the last charge, which without a tick can be a second old. */
static __always_inline struct standing standing_of(const struct cpu_ctx *c, u64 now)
{
	u64 late_ns = is_nohz_full(c) && is_running(c) ? time_delta(now, c->shown.clock) : 0;

	return (struct standing){ progress_of(c) + to_vt(late_ns, load_of(c)),
				  load_under(load_of(c), pressure_on(c->id)) };
}

/* Only under the run queue lock of @c. */
static void set_progress(struct cpu_ctx *c, u64 progress)
{
	WRITE_ONCE(c->shown.progress_offset, progress - level_of(c));
}

static __always_inline void set_clock(struct cpu_ctx *c, u64 now)
{
	c->shown.clock = now;
}

static __always_inline void note_idle(struct cpu_ctx *c)
{
	WRITE_ONCE(c->shown.idled_at, c->shown.clock);
}

/* A task has @c from @now on, or has been charged until then. */
static __always_inline void start_run_time(struct cpu_ctx *c, u64 now)
{
	c->charged_at = now;
	c->stolen_ns = stolen_ns(c->id);
	c->ktime_offset = will_skip_clock(c->id) ? (now - bpf_ktime_get_ns()) | 1 : 0;
}

static __always_inline void raise_level(struct cpu_ctx *c, u64 level)
{
	WRITE_ONCE(c->shown.runq.level, time_later(level_of(c), level));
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
	c->price.level = c->shown.runq.level = VTIME_START;
	c->shown.clock = c->charged_at = c->shown.idled_at = c->shown.turn.ends_at = now;
	return 0;
}
