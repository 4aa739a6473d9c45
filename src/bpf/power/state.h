/* SPDX-License-Identifier: GPL-2.0-only */
/* What power/ keeps in each task and CPU. */
#pragma once

struct task_power {
	u32 speed;     /* that it needs, as a part of the biggest core's */
	u32 had_speed; /* in its last burst, likewise */
	bool in_iowait;
};

struct cpu_power {
	u64 window_at;
	u64 busy_ns; /* since then */
	u64 asked_at;
	u32 speed; /* that its tasks have needed together */
	u32 asked; /* of the governor */
};
