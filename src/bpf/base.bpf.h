/* SPDX-License-Identifier: GPL-2.0-only */
/* What every other file uses: the loader's settings, kicks, the counters and the clock. */
#pragma once

#include <scx/common.bpf.h>
#include <bpf_experimental.h>

#include "balance.h"
#include "intf.h"
#include "pick.h"
#include "place.h"
#include "tick.h"

#define __cacheline_aligned __attribute__((aligned(64)))

#define SCHED_BATCH 3
#define SCHED_IDLE 5
#define SCHED_EXT 7
#define MAX_RT_PRIO 100

/* Fixed before loading, so the verifier drops the code that a machine does not need. */
const volatile u64 slice_ns = SLICE_NS;
const volatile u64 watchdog_ns;
const volatile u64 tick_ns;
const volatile u32 preempt_mode;
const volatile bool force_ktime;
const volatile bool count_clock;
const volatile bool force_heap;
const volatile u32 nr_cpus = 1;
const volatile u32 nr_domains = 1;
const volatile bool partial;
const volatile bool has_smt;
const volatile bool has_classes; /* of core, other than CORE_BIG and CORE_TICKLESS */
const volatile struct sizes sizes;
const volatile bool has_nohz_full;

/*
 * What a walk of a queue may still spend. The verifier would follow a counter through each of its
 * values, so it is changed out of the verifier's sight.
 */
struct budget {
	u32 left;
};

__noinline bool spend(struct budget *budget __arg_nonnull)
{
	return budget->left && --budget->left;
}

static bool is_idle_task(const struct task_struct *p)
{
	return p->flags & PF_IDLE;
}

static struct rq *run_queue(s32 cpu)
{
	return bpf_per_cpu_ptr(&runqueues, cpu);
}

/* From when a CPU begins to go offline until any comes online. It only saves asking the kernel. */
bool unplugging;

/*
 * A CPU still wakes a task or two after it has gone offline. A kick or a timer from there would
 * queue irq_work that is never run, and that blocks all later irq_work once the CPU is back. A
 * detach that begins on that CPU then hangs the machine. Every other CPU is about to dispatch
 * anyway, since all were stopped for this.
 */
__noinline bool is_dying(void)
{
	const struct cpumask *online = scx_bpf_get_online_cpumask();
	bool dying = !bpf_cpumask_test_cpu(bpf_get_smp_processor_id(), online);

	scx_bpf_put_cpumask(online);
	return dying;
}

static bool may_interrupt(void)
{
	return !READ_ONCE(unplugging) || !is_dying();
}

/* The only way in which a CPU is kicked. */
static void kick(s32 cpu, u64 flags)
{
	if (may_interrupt())
		scx_bpf_kick_cpu(cpu, flags);
}

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct counters);
} counters SEC(".maps");

static struct counters *my_counters(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&counters, &zero);
}

#define count_by(name, amount)                                                                     \
	do {                                                                                       \
		struct counters *mine = my_counters();                                             \
		if (mine)                                                                          \
			mine->name += (amount);                                                    \
	} while (0)

#define count(name) count_by(name, 1)

/* Would scx_bpf_now() answer from this run queue's cache, and not from the hardware? */
static bool clock_is_cached(void)
{
	struct rq *rq = bpf_this_cpu_ptr(&runqueues);

	return !force_ktime && (rq->scx.flags & SCX_RQ_CLK_VALID);
}

/* The only clock. CPUs may disagree a little, which time_delta() absorbs. */
static u64 clock_now(void)
{
	if (count_clock) {
		count(clock_calls);
		count_by(clock_reads, !clock_is_cached());
	}
	return force_ktime ? bpf_ktime_get_ns() : scx_bpf_now();
}

/*
 * The time on @cpu, whose run queue we have locked. scx_bpf_now() can only answer from this CPU's
 * cache, and that only until the kernel begins to pick. But the kernel has just put a reading there
 * for the wake-up or the switch that we are part of, so this is what it would have said.
 */
static u64 clock_of(s32 cpu)
{
	struct rq *rq;

	if (force_ktime || !bpf_core_field_exists(struct scx_rq, clock) || !(rq = run_queue(cpu)))
		return clock_now();
	if (count_clock)
		count(clock_calls);
	return rq->scx.clock;
}
