/* SPDX-License-Identifier: GPL-2.0-only */
/* What boost/ keeps in each task and CPU. */
#pragma once

/* Why a task is boosted. The first two do not let it past its quota. */
enum boost_kind {
	BOOST_RESCUE, /* it has starved, or is the target of yield_to() */
	BOOST_EXIT,   /* it is inside the kernel; this may end on its way out */
	BOOST_HOLDER, /* another task waits for its lock; this ends when it wakes one */
	BOOST_KERNEL, /* the kernel waits for it to die, stop or move */
};

struct task_boost {
	u8 kind;
	bool outside;	   /* it holds no kernel lock, and has not run since that was seen */
	bool slept_inside; /* it woke from an uninterruptible sleep, and has not run since */
	bool has_exit;	   /* it has an entry in the map of that name */
	u32 faults;   /* one more than its count of page faults when it was last outside, or 0 */
	u64 asked_at; /* its run time when it was found over its quota inside, or 0 */

	/* The lock that it waits for. */
	enum {
		LOCK_NONE,
		LOCK_MUTEX,
		LOCK_RWSEM,
		LOCK_USER
	} lock_kind;
	s32 owner; /* the pid that held the last pthread mutex that it waited for */
	u64 lock;
	u64 lent_ns; /* to the holder; the timer writes it while the task sleeps */
};

struct cpu_boost {
	u64 reviewed_at;
	u64 rescues_paid_at;
	s32 refreshed; /* the pid of the waiter whose share was refreshed last */
	s32 asked;     /* the pid of a waiter that is to be boosted; anyone may write it */
};
