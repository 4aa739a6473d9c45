/* SPDX-License-Identifier: GPL-2.0-only */
/* What boost/ keeps in each task and CPU. */
#pragma once

struct task_boost {
	bool holder;	/* its boost is for a lock, and takes it past its quota */
	bool outside;	/* it holds no kernel lock, and has not run since that was seen */
	bool has_exit;	/* it has an entry in the map of that name */
	u32 faults;	/* one more than its count of page faults when it was last outside, or 0 */
	u32 watched_by; /* one more than the CPU that last found it to own a mutex, or 0 */

	/* The lock that it waits for. */
	enum {
		LOCK_NONE,
		LOCK_MUTEX,
		LOCK_RWSEM,
		LOCK_USER
	} lock_kind;
	bool lock_is_new; /* it has not slept since it began to wait for that */
	s32 owner;	  /* the pid that held the last pthread mutex that it waited for */
	u64 lock;
	u64 lent_ns; /* to the holder; the timer writes it while the task sleeps */
	u64 lent_at; /* when it last did */
};

struct cpu_boost {
	u64 reviewed_at;
	u64 rescues_paid_at;
	u32 review_from; /* how many waiters the next review passes over */
	s32 asked;	 /* the pid of a waiter that is to be boosted; anyone may write it */
};
