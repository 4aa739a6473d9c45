/* SPDX-License-Identifier: GPL-2.0-only */
/* What trace/ keeps in each task and CPU. No decision reads any of it. */
#pragma once

/* A total of run time, and when it was read. */
struct mark {
	u64 at;
	u64 charged_ns;
};

/* What a task has had since it last reported to its cgroup; see ledger.bpf.h. */
struct ledger {
	struct mark opened, previous;
	u64 limiter; /* the cgroup whose quota last held it back */
	struct entries {
		u64 wake_wait_ns;
		u64 waited_ns[NR_WAIT_REASONS];
		u64 waits[CGROUP_WAIT_BUCKETS / 4]; /* four counts of 16 bits in each */
	} entries;
};

struct task_trace {
	enum wait_reason reason;
	s32 ran_on;  /* one more than the CPU */
	s32 waker;   /* its pid, or 0 for an interrupt */
	u64 debt_vt; /* when it began to wait */
	struct ledger ledger;
};

struct cpu_trace {
	u64 stopped_at;
	bool stopped_in_debt;
	u64 held_at;
	u64 visited_at;
	u64 returned_at;
	struct task_name holder;
	struct task_name visitor;
};
