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
	u64 waited_ns;
	u64 switches;
	u64 moves;
	u64 calls;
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

/* A task from its wake-up to its next sleep. */
struct waiter {
	u64 since;   /* 0 while it is not waiting */
	u64 lost_ns; /* all the time that it could have run and did not */
	u64 woke_in; /* the round of the wake-up, or 0 */
};

/* By pid. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 18);
	__type(key, u32);
	__type(value, struct waiter);
} waiters SEC(".maps");

/* The system calls that the current task of each CPU has made. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} calls SEC(".maps");

/* The loader sets it to the number of the round, and to 0 between rounds. */
u64 measuring;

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

static struct waiter *waiter_of(const struct task_struct *p)
{
	struct waiter new = {}, *waiter;
	u32 pid = p->pid;

	if (!pid)
		return NULL;
	if ((waiter = bpf_map_lookup_elem(&waiters, &pid)))
		return waiter;
	bpf_map_update_elem(&waiters, &pid, &new, BPF_NOEXIST);
	return bpf_map_lookup_elem(&waiters, &pid);
}

/* sched_wakeup would hide the time that an idle CPU takes to answer, and for one side only. */
SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct *p)
{
	struct waiter *waiter = waiter_of(p);

	/* A task that was about to sleep, and has not yet, goes on with the same wait. */
	if (waiter && !waiter->since) {
		waiter->since = bpf_ktime_get_ns();
		waiter->woke_in = waiter->woke_in ?: measuring;
	}
	return 0;
}

/* Of the current task, whose tally this is. */
static void report_calls(struct tally *tally)
{
	u32 zero = 0;
	u64 *made = bpf_map_lookup_elem(&calls, &zero);

	if (made && tally)
		__sync_fetch_and_add(&tally->calls, *made);
	if (made)
		*made = 0;
}

/* EEVDF throttles a task after its wake-up, on its way to user space, so a wait ends at a sleep. */
static void leave(const struct task_struct *p, bool runnable, u64 now)
{
	struct waiter *waiter = waiter_of(p);
	struct tally *tally = tally_of(p);
	u32 pid = p->pid;
	u64 bucket;

	report_calls(tally);
	if (!waiter)
		return;
	if (runnable) {
		waiter->since = now;
		return;
	}
	bucket = hist_bucket(waiter->lost_ns);
	asm volatile("" : "+r"(bucket));
	if (tally && waiter->woke_in == measuring && bucket < HIST_BUCKETS)
		__sync_fetch_and_add(&tally->waits[bucket], 1);
	*waiter = (struct waiter){};
	if (p->exit_state)
		bpf_map_delete_elem(&waiters, &pid);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *prev, struct task_struct *next,
	     unsigned int prev_state)
{
	u64 now = bpf_ktime_get_ns(), wait_ns;
	struct waiter *waiter = waiter_of(next);
	struct tally *tally = tally_of(next);

	leave(prev, preempted || prev_state == TASK_RUNNING, now);
	if (!waiter)
		return 0;
	wait_ns = waiter->since ? time_delta(now, waiter->since) : 0;
	waiter->lost_ns += wait_ns;
	waiter->since = 0;
	if (tally) {
		__sync_fetch_and_add(&tally->switches, 1);
		__sync_fetch_and_add(&tally->waited_ns, wait_ns);
	}
	return 0;
}

/* A call that returns a count has moved data or events. Yields, sleeps and failures return none. */
SEC("tp_btf/sys_exit")
int BPF_PROG(on_call, struct pt_regs *regs, long result)
{
	u32 zero = 0;
	u64 *made = result > 0 ? bpf_map_lookup_elem(&calls, &zero) : NULL;

	if (made)
		++*made;
	return 0;
}

SEC("tp_btf/sched_stat_runtime")
int BPF_PROG(on_runtime, struct task_struct *p, u64 ran_ns)
{
	struct tally *tally = tally_of(p);

	if (tally)
		__sync_fetch_and_add(&tally->ran_ns, ran_ns);
	/* A task that is never switched out would never report its calls. */
	if (p->pid == (u32)bpf_get_current_pid_tgid())
		report_calls(tally);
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
