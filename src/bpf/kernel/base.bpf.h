/* SPDX-License-Identifier: GPL-2.0-only */
/* What every other file uses: the loader's settings, and notices to the loader. */
#pragma once

#include <scx/common.bpf.h>
#include <bpf_experimental.h>

#include "balance.h"
#include "boost.h"
#include "maps.bpf.h"
#include "pick.h"
#include "place.h"
#include "quota.h"

#define __cacheline_aligned __attribute__((aligned(64)))

/* Fixed before loading, so the verifier drops the code that a machine does not need. */
const volatile u64 slice_ns = SLICE_NS;
const volatile u64 watchdog_ns;
const volatile u64 tick_ns;
const volatile u32 preempt_mode;
const volatile bool force_ktime;
const volatile bool count_clock;
const volatile bool force_heap;
const volatile u32 nr_cpus = 1;
const volatile u32 nr_llcs = 1;
const volatile bool partial;
const volatile bool has_timers; /* PREEMPT_RT has no BPF timers */
const volatile bool has_nodes;
const volatile bool has_smt;
const volatile bool has_classes; /* of core, other than CORE_BIG and CORE_TICKLESS */
const volatile struct sizes sizes;
const volatile bool has_nohz_full;
const volatile bool has_cpufreq;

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

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} notices SEC(".maps");

static void notify(enum notice_kind kind, u64 delay_ns)
{
	struct notice notice = { kind, delay_ns };

	bpf_ringbuf_output(&notices, &notice, sizeof(notice), 0);
}

/* In jiffies, when each kind of failure may next be logged. */
u64 quiet_until[NR_NOTICES];

/* Something has failed, and will be tried again. The loader logs it once a minute at most. */
__noinline int complain(enum notice_kind kind)
{
	u64 now = bpf_jiffies64();

	count(degraded);
	if ((u32)kind >= NR_NOTICES || time_before(now, quiet_until[kind]))
		return 0;
	quiet_until[kind] = now + 60000 * MSEC / tick_ns;
	notify(kind, 0);
	return 0;
}
