/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * CPU time and waits by cgroup, for --top and the metrics. This follows the whole cgroup tree,
 * since most services have no CPU controller of their own.
 *
 * A task keeps its figures to itself, and adds them to its cgroup and to those above once in
 * METER_NS and when it exits. So a wake-up touches nothing that is shared.
 */
#pragma once

#include "../core/task.bpf.h"

DEFINE_HASH(cgroup_totals, struct cgroup_totals, MAX_GROUPS);

/* Too big for the stack. */
static struct cgroup_totals no_totals;

struct report {
	u64 ran_ns;
	u64 weight_us;
	u64 now;
	u64 limiter;
	u64 rate; /* its part of a CPU in UNITs, or 0 if it is under no quota */
	struct task_name name;
	bool own;
};

static void name_task(struct task_name *name, struct task_struct *p)
{
	name->cgroup_id = p->cgroups->dfl_cgrp->kn->id;
	name->pid = p->pid;
	__builtin_memcpy(name->comm, p->comm, sizeof(name->comm));
}

/* A task that has not reported for this long is no longer the one that spends a quota. */
#define SPENDER_NS (1000 * MSEC)

static void note_spender(struct cgroup_totals *totals, const struct report *report)
{
	if (report->rate < totals->spender_rate && report->name.pid != totals->spender.pid &&
	    time_before(report->now, totals->spender_at + SPENDER_NS))
		return;
	totals->spender = report->name;
	totals->spender_rate = report->rate;
	totals->spender_at = report->now;
}

static struct cgroup_totals *totals_of(const struct cgroup *cgrp)
{
	u64 id = cgrp->kn->id;
	struct cgroup_totals *totals = bpf_map_lookup_elem(&cgroup_totals, &id);

	/* A dying task can outlive its cgroup. */
	if (totals || !(cgrp->self.flags & CSS_ONLINE))
		return totals;
	bpf_map_update_elem(&cgroup_totals, &id, &no_totals, BPF_NOEXIST);
	if (!(totals = bpf_map_lookup_elem(&cgroup_totals, &id))) {
		count(cgroups_unlisted);
		return NULL;
	}
	totals->parent = BPF_CORE_READ(cgrp, self.parent, cgroup, kn, id);
	return totals;
}

/* Report to the cgroup at @address, and return the address of its parent. */
__noinline u64 report_to(u64 address, const struct entries *e __arg_nonnull,
			 struct report *report __arg_nonnull)
{
	struct cgroup *cgrp = bpf_core_cast((void *)address, struct cgroup);
	u64 parent = (u64)BPF_CORE_READ(cgrp, self.parent, cgroup);
	struct cgroup_totals *totals = totals_of(cgrp);

	if (!totals)
		return parent;
	__sync_fetch_and_add(&totals->own_reports, report->own);
	report->own = false;
	__sync_fetch_and_add(&totals->ran_ns, report->ran_ns);
	__sync_fetch_and_add(&totals->weight_us, report->weight_us);
	if (report->rate)
		note_spender(totals, report);
	if (e->waited_ns[WAIT_THROTTLED])
		totals->limiter = report->limiter;
	if (report->limiter && report->limiter == cgrp->kn->id) {
		__sync_fetch_and_add(&totals->throttles, e->throttles);
		__sync_fetch_and_add(&totals->throttled_ns, e->waited_ns[WAIT_THROTTLED]);
	}
	__sync_fetch_and_add(&totals->wake_wait_ns, e->wake_wait_ns);
	for (int i = 0; i < NR_WAIT_REASONS; i++)
		__sync_fetch_and_add(&totals->waited_ns[i], e->waited_ns[i]);
	for (int i = 0; i < CGROUP_WAIT_BUCKETS / 4; i++) {
		u64 four = e->waits[i];

		for (int j = 0; j < 4 && four; j++, four >>= 16)
			__sync_fetch_and_add(&totals->waits[4 * i + j], (u16)four);
	}
	return parent;
}

__noinline int close_ledger(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			    u64 now)
{
	u64 address = (u64)BPF_CORE_READ(p, cgroups, dfl_cgrp), active_ns;
	struct ledger *l = &t->trace.ledger;
	struct report report = {
		.ran_ns = t->charged_ns - l->opened.charged_ns,
		.now = now,
		.limiter = t->trace.limiter,
		.own = true,
	};

	if (t->member.limiter != ROOT_GROUP) {
		report.rate =
			report.ran_ns * UNIT / at_least(time_delta(now, l->opened.at), METER_NS) +
			1;
		name_task(&report.name, p);
	}
	active_ns = report.ran_ns + METER_NS;
	for (int i = 0; i < NR_WAIT_REASONS; i++)
		active_ns += l->entries.waited_ns[i];
	report.weight_us = t->weight * (at_most(active_ns, time_delta(now, l->opened.at)) / USEC);
	while (address && can_loop)
		address = report_to(address, &l->entries, &report);
	l->previous = l->opened;
	l->opened = (struct mark){ now, t->charged_ns };
	__builtin_memset(&l->entries, 0, sizeof(l->entries));
	return 0;
}

/* Call with the task charged. */
static __always_inline void keep_ledger(struct task_struct *p, struct task_ctx *t, u64 now)
{
	if (!time_before(now, t->trace.ledger.opened.at + METER_NS))
		close_ledger(p, t, now);
}

static void open_ledger(struct task_ctx *t, u64 now)
{
	t->trace.ledger.previous = t->trace.ledger.opened = (struct mark){ now, t->charged_ns };
}

/*
 * Under a run queue lock only an entry or two can be had at once, so each is made with its cgroup.
 * The loader makes those of the cgroups that are older than the scheduler.
 */
SEC("tp_btf/cgroup_mkdir")
int BPF_PROG(learn_cgroup, struct cgroup *cgrp, const char *path)
{
	if (!cgrp->root->hierarchy_id)
		totals_of(cgrp);
	return 0;
}

SEC("tp_btf/cgroup_rmdir")
int BPF_PROG(forget_cgroup, struct cgroup *cgrp, const char *path)
{
	u64 id = cgrp->kn->id;

	/* Each hierarchy of cgroup v1 has ids of its own. */
	if (!cgrp->root->hierarchy_id)
		bpf_map_delete_elem(&cgroup_totals, &id);
	return 0;
}
