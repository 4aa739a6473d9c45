/* SPDX-License-Identifier: GPL-2.0-only */
/* What cgroup/ keeps in each task and CPU. */
#pragma once

/* The root has no entry, and its tasks never visit one. */
#define ROOT_GROUP 0

/* See meter_decay(). Whoever moves @at on takes off what has decayed. */
struct meter {
	s64 sum;
	u64 at;
};

struct task_member {
	u64 serial; /* of the kernel's group that it was last seen in, or 0 to look again */
	u64 group;
	u64 limiter; /* the nearest group above it with a quota */
	bool idle;   /* some group above it has cpu.idle */
	bool astray; /* its own group could not be tracked */
	bool by_hog; /* it was last woken, or started, by one */
	u32 claim;   /* what it has added to the group's load, or 0 */
	u32 handed;  /* its waker's claim, until its next visit */
	u64 claimed_at;
	u64 least_share; /* since then */
	u64 due_ns;	 /* how long its burst so far takes at its share */
	u64 settled_at;
	u64 ran_ns;	      /* since then */
	s64 active_ns;	      /* likewise; see struct visit */
	struct meter earning; /* what it has added to its group's */
};

struct cpu_throttle {
	u64 check_at;  /* when its first throttled task is to be looked at, or 0 */
	u64 unpaid_ns; /* run here under the quota of @payer, and not yet taken out of it */
	u64 payer;
};
