/* SPDX-License-Identifier: GPL-2.0-only */
/* Opening and closing a task's account, and passing it between a parent and its child. */
#pragma once

#include "ledger.bpf.h"
#include "resume.bpf.h"

#define NICE_0_PRIO 120
#define TASK_NEW 0x800

/*
 * A child takes its parent's credit, and has a copy of its debt. If the parent is still waiting
 * for it when it exits, the parent takes over whatever lag it has then. So a run of short lives is
 * served like one long one. Both happen as the one wakes the other, which is running on @here.
 */
__noinline int inherit(struct task_ctx *t __arg_nonnull, u32 pid,
		       struct cpu_ctx *here __arg_nonnull, u64 now)
{
	struct task_ctx *giver = task_at(here->turn.task);
	struct cpu_ctx *home = cpu_ctx(t->cpu);
	struct account account;
	struct runq runq = here->shown.runq;

	if (!giver || !home)
		return 0;
	account = giver->account;
	account_charge(&account, &runq, time_delta(now, here->turn.charged_at));
	account_inherit(&t->account, level_of(home), &account, runq.level);
	t->since = now;
	t->left_level = level_of(home);
	if (t->life == LIFE_NEW) {
		giver->account.vtime += time_delta(runq.level, account.vtime);
		giver->waker.heir = pid;
	}
	return 0;
}

static bool is_heir_exiting(const struct task_ctx *t)
{
	struct task_struct *current = bpf_get_current_task_btf();

	return (current->flags & PF_EXITING) && current->pid == t->waker.heir;
}

s32 BPF_STRUCT_OPS_SLEEPABLE(now_init_task, struct task_struct *p, struct scx_init_task_args *args)
{
	static struct task_ctx new = {
		.account.share = NICE_0_SHARE,
		.life = LIFE_NEW,
		.cpu = -1,
		.weight = NICE_0_WEIGHT,
		.trace.ran_on = -1,
	};
	u64 address = (u64)p;

	if (bpf_map_update_elem(&tasks, &address, &new, BPF_ANY))
		count(degraded);
	return 0;
}

/*
 * The task comes under this scheduler: at birth, at attach, or back from another class. A boost by
 * priority inheritance is such a visit, so the account stays, and pays for up to a slice of it.
 */
void BPF_STRUCT_OPS(now_enable, struct task_struct *p)
{
	struct cpu_ctx *c = cpu_ctx(scx_bpf_task_cpu(p));
	struct task_ctx *t = task_ctx(p);

	if (!t || !c)
		return;
	if (t->cpu < 0) {
		t->cpu = c->id;
		t->account.vtime = t->left_level = level_of(c);
		t->since = t->member.settled_at = clock_now();
		if (p->__state != TASK_NEW)
			enter(t, c, LIFE_ASLEEP, t->since);
	} else {
		u64 away_ns = time_delta(p->se.sum_exec_runtime, t->charged_ns);

		account_pay(&t->account, at_most(away_ns, slice_ns));
	}
	t->charged_ns = p->se.sum_exec_runtime;
	open_ledger(t, t->since);
}

/* Follows enable(), and any change of nice or policy. The weight given is too coarse to use. */
void BPF_STRUCT_OPS(now_set_weight, struct task_struct *p, u32 rounded_weight)
{
	struct task_ctx *t = task_ctx(p);
	struct cpu_ctx *home;
	u32 weight =
		p->policy == SCHED_IDLE ? IDLE_WEIGHT : nice_weight(p->static_prio - NICE_0_PRIO);

	/* A task that may only have what is left over gets no grace when its slice ends. */
	if (preempt_mode == MODE_AUTO)
		scx_bpf_task_set_lazy_resched(p, p->policy != SCHED_IDLE);
	if (!t || t->weight == weight || !(home = cpu_ctx(t->cpu)))
		return;
	t->weight = weight;
	settle(t, home, true, clock_now());
	if (!is_in_load(t))
		settle(t, home, false, t->member.settled_at);
}

/* The task exits, or changes class. */
void BPF_STRUCT_OPS(now_disable, struct task_struct *p)
{
	struct task_ctx *t = task_ctx(p);
	struct cpu_ctx *home;

	if (!t || !(home = cpu_ctx(t->cpu)))
		return;
	/* It may run on in its new class, and the reading from when it stopped will grow old. */
	if (home->last_task == (u64)p)
		home->last_task = 0;
	enter(t, home, LIFE_ASLEEP, home->clock);
	if (t->member.claim)
		settle(t, home, false, home->clock);
	if (t->charged_ns != t->ledger.opened.charged_ns)
		close_ledger(p, t, home->clock);
}

void BPF_STRUCT_OPS(now_exit_task, struct task_struct *p, struct scx_exit_task_args *args)
{
	struct task_ctx *t = task_ctx(p);
	u64 address = (u64)p;

	if (t)
		group_leave(t->member.group);
	bpf_map_delete_elem(&tasks, &address);
	bpf_map_delete_elem(&resumes, &address);
}
