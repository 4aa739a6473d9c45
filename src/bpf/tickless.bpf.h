/* SPDX-License-Identifier: GPL-2.0-only */
/* nohz_full CPUs: no tick for a lone task, and an end to the slice of any other. */
#pragma once

#include "alarm.bpf.h"
#include "queue.bpf.h"

/* Older kernels leave the tick off if a task with a finite slice takes over from the idle task. */
static bool needs_alarm(const struct cpu_ctx *c)
{
	return is_nohz_full(c) && LINUX_KERNEL_VERSION < KERNEL_VERSION(7, 3, 0);
}

/* While it attaches us the kernel keeps the tick, and older ones never reconsider a slice given
 * then. */
static bool can_be_endless(const struct task_ctx *t, const struct cpu_ctx *c)
{
	return is_nohz_full(c) && c->tickless.has_dispatched && !c->offline && !t->member.limited &&
	       nr_runnable(c) == 1;
}

/* A lone task on a nohz_full CPU needs no tick. Whoever queues behind it kicks the CPU. */
static void start_tickless(struct task_struct *p, const struct task_ctx *t, struct cpu_ctx *c)
{
	if (can_be_endless(t, c)) {
		show_activity(c, ACTIVITY_ENDLESS);
		clear_alarm(c, ALARM_TURN);
		scx_bpf_task_set_slice(p, SCX_SLICE_INF);
	} else if (p->scx.slice == SCX_SLICE_INF) {
		scx_bpf_task_set_slice(p, slice_of(t));
	}
}
