/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * CPU time and waits by cgroup, for --top and the metrics. This follows the whole cgroup tree,
 * since most services have no CPU controller of their own.
 *
 * A task keeps its figures to itself, and adds them to its cgroup and to those above once in
 * METER_NS and when it exits. So a wake-up touches nothing that is shared.
 *
 * The probe includes this too, so it uses nothing that Linux 6.1 lacks.
 */
#pragma once

#include "../kernel/maps.bpf.h"
#include "constants.h"
#include "histogram.h"
#include "state.h"

_Static_assert(WAIT_BUCKETS == HIST_BUCKETS, "the loader must see every bucket");

/* The number of the hierarchy that has the CPU controller. That of cgroup v2 is 0. */
const volatile u32 hierarchy;

DEFINE_HASH(cgroup_totals, struct cgroup_totals, MAX_GROUPS);

/* Too big for the stack. */
static struct cgroup_totals no_totals;

static struct cgroup *cgroup_of(const struct task_struct *p)
{
	struct cgroup_subsys_state *css = NULL;
	const struct css_set *set;

	if (!hierarchy || !bpf_core_enum_value_exists(enum cgroup_subsys_id, cpu_cgrp_id))
		return BPF_CORE_READ(p, cgroups, dfl_cgrp);
	set = BPF_CORE_READ(p, cgroups);
	bpf_probe_read_kernel(&css, sizeof(css),
			      set->subsys +
				      bpf_core_enum_value(enum cgroup_subsys_id, cpu_cgrp_id));
	return BPF_CORE_READ(css, cgroup);
}

static __always_inline u64 cgroup_id_of(const struct task_struct *p)
{
	const struct cgroup *cgrp;

	if (!hierarchy)
		return p->cgroups->dfl_cgrp->kn->id;
	cgrp = cgroup_of(p);
	return BPF_CORE_READ(cgrp, kn, id);
}

static void name_task(struct task_name *name, struct task_struct *p, bool over_share)
{
	name->cgroup_id = cgroup_id_of(p);
	name->pid = p->pid;
	name->over_share = over_share;
	__builtin_memcpy(name->comm, p->comm, sizeof(name->comm));
}

static struct cgroup_totals *totals_of(const struct cgroup *cgrp)
{
	u64 id = BPF_CORE_READ(cgrp, kn, id);
	struct cgroup_totals *totals = bpf_map_lookup_elem(&cgroup_totals, &id);

	/* A dying task can outlive its cgroup. */
	if (totals || !(BPF_CORE_READ(cgrp, self.flags) & CSS_ONLINE))
		return totals;
	bpf_map_update_elem(&cgroup_totals, &id, &no_totals, BPF_NOEXIST);
	if (!(totals = bpf_map_lookup_elem(&cgroup_totals, &id))) {
		count(cgroups_unlisted);
		return NULL;
	}
	totals->parent = BPF_CORE_READ(cgrp, self.parent, cgroup, kn, id);
	return totals;
}

/* All CPUs write the totals, so a line that need not change is left alone. */
static __always_inline void add_to(u64 *total, u64 amount)
{
	if (amount)
		__sync_fetch_and_add(total, amount);
}

__noinline int add_entries(struct cgroup_totals *totals, const struct entries *e)
{
	if (!totals || !e)
		return 0;
	add_to(&totals->wake_wait_ns, e->wake_wait_ns);
	for (int i = 0; i < NR_WAIT_REASONS; i++)
		add_to(&totals->waited_ns[i], e->waited_ns[i]);
	for (int i = 0; i < CGROUP_WAIT_BUCKETS / 4; i++) {
		u64 four = e->waits[i];

		for (int j = 0; j < 4 && four; j++, four >>= 16)
			__sync_fetch_and_add(&totals->waits[4 * i + j], (u16)four);
	}
	return 0;
}

struct report {
	const struct cgroup *cgrp;
	u64 id; /* of that, if it is known */
	const struct ledger *ledger;
	u64 ran_ns;
	u64 weight_us;
};

/* Report to one cgroup, which is so many @levels above the task's own, and go on to its parent. */
static long report_to(u32 levels, struct report *report)
{
	const struct cgroup *cgrp = report->cgrp;
	struct cgroup_totals *totals = bpf_map_lookup_elem(&cgroup_totals, &report->id);

	/* Each read of the kernel's memory is a call here. A cgroup begins with its own css. */
	totals = totals ?: totals_of(cgrp);
	report->cgrp = (void *)BPF_CORE_READ(cgrp, self.parent);
	report->id = totals ? totals->parent : 0;
	if (totals) {
		add_to(&totals->own_reports, !levels);
		add_to(&totals->ran_ns, report->ran_ns);
		add_to(&totals->weight_us, report->weight_us);
		if (report->ledger->entries.waited_ns[WAIT_THROTTLED])
			totals->limiter = report->ledger->limiter;
		add_entries(totals, &report->ledger->entries);
	}
	return !report->cgrp;
}

static __always_inline bool is_ledger_due(const struct ledger *l, u64 now)
{
	return !time_before(now, l->opened.at + METER_NS);
}

/* @p, which has @weight, has run for @charged_ns in all. */
static __always_inline void file_ledger(struct task_struct *p, struct ledger *l, u64 charged_ns,
					u32 weight, u64 now)
{
	struct report report = { cgroup_of(p), cgroup_id_of(p), l,
				 charged_ns - l->opened.charged_ns };
	u64 active_ns = report.ran_ns + METER_NS;

	for (int i = 0; i < NR_WAIT_REASONS; i++)
		active_ns += l->entries.waited_ns[i];
	report.weight_us = weight * (at_most(active_ns, time_delta(now, l->opened.at)) / USEC);
	bpf_loop(MAX_GROUPS, report_to, &report, 0);
	l->previous = l->opened;
	l->opened = (struct mark){ now, charged_ns };
	__builtin_memset(&l->entries, 0, sizeof(l->entries));
}

/* A wait that followed a wake-up. */
static __always_inline void enter_wakeup(struct ledger *l, u64 wait_ns)
{
	struct counters *counters = my_counters();
	u64 bucket = hist_bucket(wait_ns), word = bucket / 8;

	barrier_var(bucket);
	barrier_var(word);
	if (!counters || bucket >= WAIT_BUCKETS || word >= WAIT_BUCKETS / 8)
		return;
	counters->waits[bucket]++;
	counters->wakeups++;
	counters->wait_ns += wait_ns;
	l->entries.waits[word] += 1ULL << (bucket / 2 % 4 * 16);
	l->entries.wake_wait_ns += wait_ns;
}

/* Any wait. As in cpu.stat, throttling counts in the cgroup whose quota ran out. */
static __always_inline void enter_wait(struct ledger *l, u64 reason, u64 wait_ns)
{
	struct cgroup_totals *totals;

	barrier_var(reason);
	if (reason < NR_WAIT_REASONS)
		l->entries.waited_ns[reason] += wait_ns;
	if (reason == WAIT_THROTTLED &&
	    (totals = bpf_map_lookup_elem(&cgroup_totals, &l->limiter))) {
		add_to(&totals->throttles, 1);
		add_to(&totals->throttled_ns, wait_ns);
	}
}

/*
 * Under a run queue lock only an entry or two can be had at once, so each is made with its cgroup.
 * The loader makes those of the cgroups that are older than the program.
 */
SEC("tp_btf/cgroup_mkdir")
int BPF_PROG(learn_cgroup, struct cgroup *cgrp, const char *path)
{
	if (cgrp->root->hierarchy_id == hierarchy)
		totals_of(cgrp);
	return 0;
}

SEC("tp_btf/cgroup_rmdir")
int BPF_PROG(forget_cgroup, struct cgroup *cgrp, const char *path)
{
	u64 id = cgrp->kn->id;

	/* Each hierarchy has ids of its own. */
	if (cgrp->root->hierarchy_id == hierarchy)
		bpf_map_delete_elem(&cgroup_totals, &id);
	return 0;
}
