/* SPDX-License-Identifier: GPL-2.0-only */
/* What the loader shares with the scheduler and the probe. */
#pragma once

#ifndef __VMLINUX_H__
/* bindgen reads this file without vmlinux.h. */
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
struct bpf_spin_lock {
	u32 val;
};
#endif

enum limits {
	MAX_CPUS = 4096,
	MAX_LLCS = 256,
	MAX_LLC_CPUS = 256,
	MAX_GROUPS = 32768,
	WAIT_BUCKETS = 184,
	/* For a cgroup, two buckets make one. */
	CGROUP_WAIT_BUCKETS = WAIT_BUCKETS / 2,
	WAIT_SLOTS = 8192,
	/* Longer waits are recorded with their reason. It is under the shortest audio period. */
	LONG_WAIT_US = 500,
	RECENT_WAIT_SECS = 60,
	NAME_LEN = 16,
};

enum cpu_traits {
	CPU_KNOWN = 1 << 0, /* online when the loader looked */
	CPU_NOHZ_FULL = 1 << 1,
	CPU_SHARES_CLOCK = 1 << 2, /* its cpufreq policy has other CPUs */
};

/* What the BPF side tells the loader. src/notices.rs has the words for each failure. */
enum notice_kind {
	NOTICE_EXIT,
	NOTICE_TIMER, /* wake up in @delay_ns; see core/timer.bpf.h */
	NOTICE_NO_TASK,
	NOTICE_NO_GROUP,
	NOTICE_NO_TASK_WORK,
	NOTICE_NO_TIMER,
	NR_NOTICES,
};

struct notice {
	u64 kind;
	u64 delay_ns;
};

/* Where a CPU sits. Written by the loader before attaching; only @core changes later. */
struct cpu_place {
	u32 node;
	u32 llc;
	u32 member; /* its number within the LLC */
	u32 traits;
	u32 core;     /* enum core, in place.h */
	u32 sibling;  /* another thread of its core, or itself */
	u32 capacity; /* as the kernel has it, which may be 1024 for a little core too */
};

/* The CPUs that share a last-level cache, or LLC. Written by the loader before attaching. */
struct llc_shape {
	u32 node;
	u32 nr_cpus;
	u16 cpus[MAX_LLC_CPUS];
	u16 others[MAX_LLCS]; /* the other LLCs, nearest first */
};

/* One for each CPU, written only by that CPU. src/stats/fields.rs describes each counter. */
struct counters {
	u64 wakeups;
	u64 dispatch_idle;
	u64 dispatch_preempt;
	u64 dispatch_next;
	u64 dispatch_shared;
	u64 dispatch_pinned;
	u64 dispatch_stolen;
	u64 steals;
	u64 preempt_immediate;
	u64 preempt_lazy;
	u64 preempt_none;
	u64 preempt_remote;
	u64 interrupts_saved;
	u64 slice_expiries;
	u64 migrations;
	u64 heap_hits;
	u64 heap_misses;
	u64 rescues;
	u64 loans;
	u64 throttles;
	u64 throttled_ns;
	u64 quota_overruns;
	u64 cgroups_added;
	u64 cgroups_removed;
	u64 cgroups_untracked;
	u64 cgroups_unlisted;
	u64 degraded;
	u64 waits_lost;
	u64 speed_requests;
	u64 speed_sum;
	u64 clock_calls;
	u64 clock_reads;
	u64 wait_ns;
	u64 waits[WAIT_BUCKETS];
};

enum wait_reason {
	WAIT_OVER_SHARE,
	WAIT_THROTTLED,
	WAIT_PINNED,
	WAIT_REALTIME,
	WAIT_POLICY,
	WAIT_BUSY,
	NR_WAIT_REASONS,
};

struct task_name {
	u64 cgroup_id;
	u32 pid;
	u32 over_share; /* it was in debt, as far as is known */
	char comm[NAME_LEN];
};

struct long_wait {
	u64 wait_ns;
	u64 ended_at;
	/* In the span before the wait, the task ran so long, of which so much was not its due. */
	u64 span_ns;
	u64 ran_ns;
	u64 debt_ns;
	u64 limiter; /* the cgroup whose quota ran out, if one did */
	u32 cpu;
	u16 reason;
	u16 woken;
	struct task_name task;
	struct task_name behind; /* or, for a quota, the task that was using most of it */
	struct task_name waker;	 /* its pid is 0 for an interrupt */
};

/* How many long waits a task had in each second, in a ring. */
struct wait_counts {
	u32 second; /* of the latest */
	u16 counts[RECENT_WAIT_SECS];
};

/* One task's long waits. Slots with an odd number are for the ordinary turns of busy tasks. */
struct wait_slot {
	struct bpf_spin_lock lock;
	struct wait_counts ring;
	struct long_wait longest;
	struct long_wait latest; /* the longest in the latest second */
};

/* A count of the periods of a quota in which something happened. */
struct periods {
	u64 count;
	u64 last_at;
};

/* What the tasks in a cgroup and below it have had, since the scheduler attached. */
struct cgroup_totals {
	u64 parent;
	u64 own_reports; /* by tasks that are in this very cgroup */
	u64 ran_ns;
	u64 weight_us;	  /* each task's weight, times how long it was active */
	u64 throttles;	  /* by its own quota */
	u64 throttled_ns; /* likewise */
	struct periods periods, throttled_periods;
	u64 limiter; /* the cgroup whose quota last held one of its tasks back */
	/* The task under a quota that has used most CPU time of late, and its part of a CPU. */
	struct task_name spender;
	u64 spender_rate;
	u64 spender_at;
	u64 wake_wait_ns;
	u64 waited_ns[NR_WAIT_REASONS]; /* after a wake-up or not */
	u64 waits[CGROUP_WAIT_BUCKETS];
};

/* For --compare: what the tasks of one cgroup got on one CPU. */
struct tally {
	u64 ran_ns;
	u64 waited_ns;
	u64 switches;
	u64 moves;
	u64 calls;
	u64 waits[WAIT_BUCKETS];
};
