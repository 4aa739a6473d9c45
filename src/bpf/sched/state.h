/* SPDX-License-Identifier: GPL-2.0-only */
/* What sched/ keeps in each task and CPU. */
#pragma once

/* What woke a task. */
enum cause {
	CAUSE_UNKNOWN,
	CAUSE_INTERRUPT, /* or a task of a higher class */
	CAUSE_TASK,
	CAUSE_KIN, /* its parent at a fork, or its child at an exit, whose CPU it may take over */
	CAUSE_PARTNER, /* a task that woke it last time too */
};

struct task_wake {
	u64 at;	     /* when it last woke */
	u64 idle_ns; /* for account_return(), while that is deferred */
	struct origin origin;
	struct tail tail;
	s32 partner;	  /* the pid that it woke last */
	s32 creator;	  /* the pid that forked it */
	u32 doubts;	  /* see patience_try() */
	u32 yields;	  /* in a row */
	u8 ignored;	  /* yields, since the last that was worth a pick */
	bool has_yielded; /* since it woke */
	bool gave_way;	  /* by a yield, and has not run since */
	bool patient;	  /* in this burst */
	bool heir;	  /* it is being woken to go on for its waker; see inherit() */
	u8 serves;	  /* for so many more ticks, it counts as one that wakes task after task */
	u8 cause;	  /* left by select_cpu(), since enqueue() may run on another CPU */
};

struct cpu_sched {
	u64 look_at;	   /* when to look at waiters that were left beside an idle CPU, or 0 */
	u64 searched_at;   /* when it last found no urgent waiter elsewhere */
	u64 stopped;	   /* the address of the task that made way, until the next one runs */
	u64 woke_at;	   /* when its current task last woke another */
	u64 tail_ns;	   /* for which that is then likely to run on */
	bool has_follower; /* in the local queue */
	bool yielded;
};
