/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which groups there are. A cgroup gets an entry when it is made, and its first task links that
 * into the tree, or tries again to make it. An autogroup is a child of the root, and ends with its
 * last task.
 */
#pragma once

#include "group.bpf.h"

/*
 * Stands in for the groups with a quota that could not be tracked. They share the least of their
 * quotas, so none gets more than its own.
 */
#define OVERFLOW_GROUP (1ULL << 62)

/* Too big for the stack. */
static struct group new_group = { .weight = NICE_0_WEIGHT };

/* The way from a task's group up to the root. */
struct ascent {
	u64 now;
	u64 nearest; /* the lowest group that is tracked, as are all above it */
	bool astray;
	bool lost_quota;
	struct group_settings least; /* of all quotas on the way */
};

static bool is_stricter(const struct group_settings *s, u64 quota_us, u64 period_us)
{
	return s->quota_us && (!quota_us || s->quota_us * period_us < quota_us * s->period_us);
}

static void add_group(u64 id)
{
	if (!bpf_map_update_elem(&groups, &id, &new_group, BPF_NOEXIST))
		count_by(cgroups_added, !(id & AUTOGROUP));
}

/* Under a run queue lock only a few entries can be had at once, too few for a new pod. */
s32 BPF_STRUCT_OPS_SLEEPABLE(now_cgroup_init, struct cgroup *cgrp,
			     struct scx_cgroup_init_args *args)
{
	if (cgrp->level)
		add_group(cgrp->kn->id);
	return 0;
}

/* Track the task_group at @address, and return the address of its parent. */
__noinline u64 track_group(u64 address, struct ascent *up __arg_nonnull)
{
	u64 id = group_id_at(address), parent = parent_of(address);
	struct group_settings s;
	struct group *g;

	if (!id)
		return parent;
	read_group_settings(address, &s);
	if (is_stricter(&s, up->least.quota_us, up->least.period_us))
		up->least = s;
	if (!group(id))
		add_group(id);
	if (!(g = group(id))) {
		up->nearest = ROOT_GROUP;
		up->astray = true;
		up->lost_quota = up->least.quota_us;
		return parent;
	}
	if (!g->source) {
		g->parent = group_id_at(parent);
		g->source = address;
	}
	up->nearest = up->nearest ?: id;
	return parent;
}

/* A task enters the task_group at @address. Returns the group that it is to be a member of. */
__noinline u64 group_join(u64 address, bool *astray __arg_nonnull, u64 now)
{
	struct ascent up = { now };
	struct group *g;

	while (address && can_loop)
		address = track_group(address, &up);
	if ((*astray = up.astray)) {
		count(cgroups_untracked);
		complain(NOTICE_NO_GROUP);
	}
	if (up.lost_quota && (g = group(up.nearest = OVERFLOW_GROUP)) &&
	    is_stricter(&up.least, g->quota.quota_us, g->quota.period_us))
		set_quota(g, &up.least, OVERFLOW_GROUP, now);
	if ((up.nearest & AUTOGROUP) && (g = group(up.nearest)))
		__sync_fetch_and_add(&g->nr_tasks, 1);
	return up.nearest;
}

static void group_leave(u64 id)
{
	struct group *g;

	if ((id & AUTOGROUP) && (g = group(id)) && __sync_sub_and_fetch(&g->nr_tasks, 1) <= 0)
		bpf_map_delete_elem(&groups, &id);
}

void BPF_STRUCT_OPS(now_cgroup_exit, struct cgroup *cgrp)
{
	struct visit v = { .now = clock_now() };
	u64 id = cgrp->kn->id;
	struct group *g = group(id);

	if (!g)
		return;
	/* A dying task can outlive its cgroup. Take what it still adds out of the parent's load. */
	visit_groups(g->parent, &g->stake, &v);
	bpf_map_delete_elem(&groups, &id);
	count(cgroups_removed);
}

static s32 groups_init(void)
{
	u64 id = OVERFLOW_GROUP;

	return bpf_map_update_elem(&groups, &id, &new_group, BPF_ANY);
}
