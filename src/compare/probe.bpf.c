// SPDX-License-Identifier: GPL-2.0-only
/*
 * What tasks get under any scheduler, by cgroup, as the kernel's tracepoints show it. --compare
 * measures both sides with this, so neither is judged by its own counters.
 */
#include "vmlinux.h"
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#define time_delta(after, before) ((s64)((after) - (before)) > 0 ? (s64)((after) - (before)) : 0)
#define time_before(a, b) ((s64)((a) - (b)) < 0)
#define time_after(a, b) time_before(b, a)
#include "histogram.h"

#define MAX_RT_PRIO 100
#define TASK_RUNNING 0

char _license[] SEC("license") = "GPL";

/* src/compare/probe.rs has the same layout. */
struct tally {
	u64 ran_ns;
	u64 preempted_ns;
	u64 switches;
	u64 moves;
	u64 waits[HIST_BUCKETS];
};

/* By cgroup id. The loader takes them out after each round. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 16384);
	__type(key, u64);
	__type(value, struct tally);
} tallies SEC(".maps");

struct waiter {
	u64 since; /* 0 while it is not waiting */
	u64 woken;
};

/* By pid. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 18);
	__type(key, u32);
	__type(value, struct waiter);
} waiters SEC(".maps");

/* The loader sets it during a round. */
bool measuring;

static struct tally nothing;

/* NULL for the idle task and for real-time tasks, which neither scheduler has a say in. */
static struct tally *tally_of(const struct task_struct *p)
{
	u64 id = p->cgroups->dfl_cgrp->kn->id;
	struct tally *tally;

	if (!measuring || !p->pid || p->prio < MAX_RT_PRIO)
		return NULL;
	if ((tally = bpf_map_lookup_elem(&tallies, &id)))
		return tally;
	bpf_map_update_elem(&tallies, &id, &nothing, BPF_NOEXIST);
	return bpf_map_lookup_elem(&tallies, &id);
}

static void begin_wait(const struct task_struct *p, bool woken)
{
	struct waiter new = { bpf_ktime_get_ns(), woken }, *waiter;
	u32 pid = p->pid;

	if (!pid)
		return;
	if ((waiter = bpf_map_lookup_elem(&waiters, &pid)))
		*waiter = new;
	else
		bpf_map_update_elem(&waiters, &pid, &new, BPF_NOEXIST);
}

/* sched_wakeup would hide the time that an idle CPU takes to answer, and for one side only. */
SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct *p)
{
	begin_wait(p, true);
	return 0;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *prev, struct task_struct *next)
{
	struct tally *tally = tally_of(next);
	u32 pid = next->pid, prev_pid = prev->pid;
	struct waiter *waiter = bpf_map_lookup_elem(&waiters, &pid);
	u64 since = waiter ? waiter->since : 0, wait_ns = time_delta(bpf_ktime_get_ns(), since);

	if (prev->exit_state)
		bpf_map_delete_elem(&waiters, &prev_pid);
	else if (preempted || prev->__state == TASK_RUNNING)
		begin_wait(prev, false);
	if (waiter)
		waiter->since = 0;
	if (!tally)
		return 0;
	__sync_fetch_and_add(&tally->switches, 1);
	if (waiter && since && waiter->woken) {
		u64 bucket = hist_bucket(wait_ns);

		asm volatile("" : "+r"(bucket));
		if (bucket < HIST_BUCKETS)
			__sync_fetch_and_add(&tally->waits[bucket], 1);
	} else if (since) {
		__sync_fetch_and_add(&tally->preempted_ns, wait_ns);
	}
	return 0;
}

SEC("tp_btf/sched_stat_runtime")
int BPF_PROG(on_runtime, struct task_struct *p, u64 ran_ns)
{
	struct tally *tally = tally_of(p);

	if (tally)
		__sync_fetch_and_add(&tally->ran_ns, ran_ns);
	return 0;
}

SEC("tp_btf/sched_migrate_task")
int BPF_PROG(on_move, struct task_struct *p)
{
	struct tally *tally = tally_of(p);

	if (tally)
		__sync_fetch_and_add(&tally->moves, 1);
	return 0;
}
