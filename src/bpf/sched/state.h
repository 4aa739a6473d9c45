/* SPDX-License-Identifier: GPL-2.0-only */
/* What sched/ keeps in each task and CPU. */
#pragma once

/* A task as a waker and as a wakee; see wake.bpf.h. */
struct task_wake {
	u32 linger_ns; /* from its one wake-up to its sleep, last time, or 0 */
	s32 partner;   /* the pid that it woke last */
	u32 wakeups;   /* since it woke */
	s32 heir;      /* the pid of its latest child */
	u32 yields;    /* in a row */
	u8 cause;      /* left by select_cpu(), if enqueue() may run on another CPU */
};

struct cpu_sched {
	u64 due_at;    /* when a waiter is due, or the quota runs out */
	u64 picked_at; /* the last dispatch() */
	u64 ticked_at;
	u64 woke_at; /* when a task here last woke another */
	u64 stopped; /* the address of the task that made way, until the next one runs */
	u32 ticks;
	bool yielded;
	bool renewed; /* the current task has a new slice, and has not begun on it */
	bool resting; /* it idles on purpose, though it has waiters */
	bool looked_again;

	/* What select_cpu() leaves for the enqueue() that follows it on this CPU. */
	struct wakeup {
		s32 pid;
		s32 cpu;
		s32 waker; /* its pid, or 0 for an interrupt */
		u8 cause;
		bool partner; /* the waker woke the same task last time */
		bool follows; /* the waker is about to leave its CPU to the wakee */
	} wakeup;
};
