/* SPDX-License-Identifier: GPL-2.0-only */
/* What cgroup/ keeps in each task and CPU. */
#pragma once

#include "weight.h"

/* The root has no entry, and its tasks never visit one. */
#define ROOT_GROUP 0

/* A member's side of its dealings with its group. A member is a task, or a group below. */
struct stake {
	u64 at;	   /* of its last visit */
	u64 clock; /* the group's, then */
	s64 claim; /* what it has added to the group's load, or 0 */
	s64 width; /* and to its width */
	u64 peak;  /* the greatest load of the group that it saw in its latest burst */
	struct part part;
	s64 ahead_ns;  /* what it has used of the group's share, beyond its claim */
	s64 unclaimed; /* its own part of that meter of the group */
};

struct task_member {
	u64 serial; /* of the kernel's group that it was last seen in, or 0 to look again */
	u64 group;
	u64 limiter;  /* the nearest group above it with a quota */
	bool idle;    /* some group above it has cpu.idle */
	bool astray;  /* its own group could not be tracked */
	u64 ran_ns;   /* since its last visit */
	u64 least_ns; /* that this costs, in time at the share of nice 0 */
	struct stake stake;
};

struct cpu_throttle {
	u64 check_at;  /* when its first throttled task is to be looked at, or 0 */
	u64 unpaid_ns; /* run here under the quota of @payer, and not yet taken out of it */
	u64 payer;
};
