/* SPDX-License-Identifier: GPL-2.0-only */
/* Opening and closing a task's account. */
#pragma once

#include "turn.bpf.h"

s32 BPF_STRUCT_OPS_SLEEPABLE(now_init_task, struct task_struct *p, struct scx_init_task_args *args)
{
	learn_default_slice(p);
	create_task_ctx(p);
	return 0;
}

/* The kernel's own weight for sched_ext is too coarse to use. */
static void read_policy(const struct task_struct *p, struct task_ctx *t)
{
	bool idle = p->policy == SCHED_IDLE;

	t->weight = idle ? IDLE_WEIGHT : nice_weight(p->static_prio - NICE_0_PRIO);
	t->rank = idle ? RANK_IDLE : p->policy == SCHED_BATCH ? RANK_BATCH : RANK_NORMAL;
}

/*
 * The task comes under this scheduler: at birth, at attach, or back from another class. A boost by
 * priority inheritance is such a visit, so the account stays, and pays for it within reason.
 */
__noinline int open_account(struct task_struct *p __arg_trusted)
{
	struct cpu_ctx *c = cpu_ctx(cpu_of(p));
	struct task_ctx *t = task_ctx(p);

	if (!t || !c)
		return 0;
	if (t->cpu < 0) {
		read_policy(p, t);
		open_task(t, c, p->__state != TASK_NEW, clock_now());
		if (t->state == STATE_NEW)
			set_outside(p, t);
	} else if ((c = cpu_ctx(t->cpu))) {
		account_pay(&t->account, level_of(c),
			    at_most(time_delta(p->se.sum_exec_runtime, t->left_ns), CREDIT_NS));
	}
	open_ledger(t, t->since);
	return 0;
}

void BPF_STRUCT_OPS(now_enable, struct task_struct *p)
{
	open_account(p);
}

static __always_inline void open_late(struct task_struct *p)
{
	count(degraded);
	create_task_ctx(p);
	open_account(p);
}

/* Follows enable(), and any change of nice or policy. */
void BPF_STRUCT_OPS(now_set_weight, struct task_struct *p, u32 rounded_weight)
{
	struct task_ctx *t = task_ctx(p);
	struct cpu_ctx *home;
	u32 weight;

	if (!t || !(home = cpu_ctx(t->cpu)))
		return;
	weight = t->weight;
	read_policy(p, t);
	if (t->weight == weight)
		return;
	settle(t, home, true, clock_now());
	if (p->__state)
		settle(t, home, false, t->member.stake.at);
}

/* The task exits, or changes class. */
void BPF_STRUCT_OPS(now_disable, struct task_struct *p)
{
	struct task_ctx *t = task_ctx(p);
	struct cpu_ctx *home;
	u64 now;

	if (!t || !(home = cpu_ctx(t->cpu)))
		return;
	now = home->shown.clock;
	t->left_ns = p->se.sum_exec_runtime;
	/* It may run on in its new class, and the reading from when it stopped will grow old. */
	if (home->sched.stopped == (u64)p)
		home->sched.stopped = 0;
	change_cpu(t, home, STATE_ASLEEP);
	if (t->member.group != ROOT_GROUP)
		settle(t, home, false, now);
	if (t->charged_ns != t->trace.ledger.opened.charged_ns)
		close_ledger(p, t, now);
}

void BPF_STRUCT_OPS(now_exit_task, struct task_struct *p, struct scx_exit_task_args *args)
{
	struct task_ctx *t = task_ctx(p);

	if (t) {
		group_leave(t->member.group);
		exit_forget(p, t);
	}
	delete_task_ctx(p);
}
