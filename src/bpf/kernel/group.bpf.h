/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The kernel's own records of cgroups and autogroups. Its callbacks miss some changes and all
 * autogroups, and differ from version to version, so the settings are read from here.
 */
#pragma once

#include "base.bpf.h"

/* Sets an autogroup's number apart from those of cgroups. */
#define AUTOGROUP (1ULL << 63)

static __always_inline struct task_group *task_group_at(u64 address)
{
	return bpf_core_cast((void *)address, struct task_group);
}

/* The address of the task_group that @p is in, or 0. It changes under the run queue lock. */
static __always_inline u64 task_group_of(const struct task_struct *p)
{
	return bpf_core_field_exists(p->sched_task_group) ? (u64)BPF_CORE_READ(p, sched_task_group)
							  : 0;
}

static u64 parent_of(u64 address)
{
	return (u64)BPF_CORE_READ(task_group_at(address), parent);
}

/* The bundled types are from a kernel without autogroups. */
struct autogroup___now {
	unsigned long id;
} __attribute__((preserve_access_index));

struct task_group___auto {
	struct autogroup___now *autogroup;
} __attribute__((preserve_access_index));

static u64 autogroup_id(const struct task_group *group)
{
	const struct task_group___auto *tg = (void *)group;

	return AUTOGROUP | (bpf_core_field_exists(tg->autogroup) ? tg->autogroup->id : 0);
}

/* A task_group's address is soon used again, but this number never is. It is not 0. */
static __always_inline u64 group_serial_of(const struct task_struct *p)
{
	const struct task_group *tg;

	if (!bpf_core_field_exists(p->sched_task_group))
		return 1;
	tg = p->sched_task_group;
	return tg->css.serial_nr ?: autogroup_id(tg);
}

/* The cgroup's id, or the autogroup's. It is 0 for the root, and for a cgroup that is going. */
static u64 group_id_at(u64 address)
{
	const struct task_group *tg = task_group_at(address);

	if (!bpf_core_field_exists(tg->parent) || !tg->parent || (tg->css.flags & CSS_DYING))
		return 0;
	return tg->css.cgroup ? tg->css.cgroup->kn->id : autogroup_id(tg);
}

struct group_settings {
	u64 quota_us, period_us, burst_us;
	u32 weight;
	bool idle;
};

static __always_inline void read_group_settings(u64 address, struct group_settings *out)
{
	const struct task_group *tg = task_group_at(address);

	*out = (struct group_settings){ .weight = NICE_0_WEIGHT };
	out->idle = bpf_core_field_exists(tg->idle) && tg->idle > 0;
	if (bpf_core_field_exists(tg->shares))
		out->weight = tg->shares / UNIT;
	else if (bpf_core_field_exists(tg->scx.weight))
		out->weight = out->idle ? IDLE_WEIGHT : group_weight(tg->scx.weight);

	if (bpf_core_field_exists(tg->cfs_bandwidth.quota)) {
		out->quota_us = tg->cfs_bandwidth.quota / USEC;
		out->period_us = (u64)tg->cfs_bandwidth.period / USEC;
		out->burst_us = tg->cfs_bandwidth.burst / USEC;
	} else if (bpf_core_field_exists(tg->scx.bw_quota_us)) {
		out->quota_us = tg->scx.bw_quota_us;
		out->period_us = tg->scx.bw_period_us;
		out->burst_us = tg->scx.bw_burst_us;
	}
	if (out->quota_us >= MAX_QUOTA_US)
		out->quota_us = 0;
}

/* The bundled types are from a kernel without uclamp. The value is the first 11 bits of each. */
struct uclamp_se___now {
	unsigned int value : 11;
} __attribute__((preserve_access_index));

struct task_struct___uclamp {
	struct uclamp_se___now uclamp_req[2];
} __attribute__((preserve_access_index));

struct task_group___uclamp {
	struct uclamp_se___now uclamp[2];
} __attribute__((preserve_access_index));

static struct clamp read_clamp(const void *pair)
{
	struct uclamp_se___now values[2] = {};

	bpf_probe_read_kernel(values, sizeof(values), pair);
	return (struct clamp){ *(u32 *)&values[0] & 0x7ff, *(u32 *)&values[1] & 0x7ff };
}

/*
 * The task's own uclamp, within its cgroup's if it is @in_cgroup. The kernel works that out only
 * once the task is queued.
 */
static struct clamp clamp_of(const struct task_struct *p, bool in_cgroup)
{
	const struct task_group___uclamp *tg = (void *)task_group_of(p);
	const struct task_struct___uclamp *task = (void *)p;
	struct clamp own = { 0, FULL_SPEED }, group = own;

	if (bpf_core_field_exists(task->uclamp_req))
		own = read_clamp(&task->uclamp_req);
	if (bpf_core_field_exists(tg->uclamp) && in_cgroup)
		group = read_clamp(&tg->uclamp);
	return (struct clamp){ at_most(at_least(own.min, group.min), group.max),
			       at_most(at_least(own.max, group.min), group.max) };
}
