/* SPDX-License-Identifier: GPL-2.0-only */
/* What topology/ keeps in each task and CPU. */
#pragma once

struct task_topology {
	struct warmth warmth;
	struct home home;
	s32 slept_on;
};

struct cpu_status {
	bool offline;
	bool has_dispatched;
	bool tickless;	 /* its task is alone on a nohz_full CPU; other CPUs read it */
	bool wants_core; /* its task should not share the core with idle work; likewise */
	u64 core_offset; /* of its level, against its sibling's */
	u64 started_at;	 /* when it last placed a new task */
	s32 started_on;	 /* and from which CPU */
	u32 wakeups;	 /* that this CPU has placed */
};
