/* SPDX-License-Identifier: GPL-2.0-only */
/* What every other file uses: the loader's settings, the counters and the clock. */
#pragma once

#include <scx/common.bpf.h>
#include <bpf_experimental.h>

#include "intf.h"
#include "preempt.h"

/* Fixed before loading, so the verifier drops the code that a machine does not need. */
const volatile u64 slice_ns = SLICE_NS;
const volatile u64 watchdog_ns;
const volatile u32 preempt_mode;
const volatile bool force_ktime;
const volatile bool count_clock;
const volatile bool force_heap;
const volatile u32 nr_cpus = 1;
const volatile u32 nr_domains = 1;
const volatile bool has_remote_preemption;
const volatile bool has_smt;
const volatile bool has_little;
const volatile bool has_nohz_full;

extern int CONFIG_HZ __kconfig __weak;

static u64 tick_ns(void)
{
	return 1000 * MSEC / (CONFIG_HZ ?: 250);
}

static u64 full_credit_ns(void)
{
	return credit_for(slice_ns, 0);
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

/*
 * The only clock. It is cached on a wake-up to this CPU, before a sleep and at the tick, so those
 * read it and leave the reading in cpu_ctx.now for the rest. CPUs may disagree a little, which
 * time_delta() absorbs.
 */
static u64 clock_now(void)
{
	if (count_clock) {
		count(clock_calls);
		count_by(clock_reads, !clock_is_cached());
	}
	return force_ktime ? bpf_ktime_get_ns() : scx_bpf_now();
}
