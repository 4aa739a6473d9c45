/* SPDX-License-Identifier: GPL-2.0-only */
/* Which groups there are, and which one a task is in. An autogroup is a child of the root. */
#pragma once

#include "group.bpf.h"

/* Sets an autogroup's key apart from the ids of cgroups. */
#define AUTOGROUP (1ULL << 63)

static u64 cgroup_id(struct cgroup *cgrp)
{
	return BPF_CORE_READ(cgrp, kn, id);
}

/* The address of the task_group that @p is in. It changes under the run queue lock. */
static u64 task_group_of(const struct task_struct *p)
{
	return bpf_core_field_exists(p->sched_task_group) ? (u64)p->sched_task_group : 0;
}

static u64 autogroup_join(u64 source)
{
	struct group new = { .source = source }, *g;
	u64 id = AUTOGROUP | source / sizeof(long);

	bpf_map_update_elem(&groups, &id, &new, BPF_NOEXIST);
	if (!(g = group(id))) {
		count(cgroups_untracked);
		return ROOT_GROUP;
	}
	__sync_fetch_and_add(&g->nr_tasks, 1);
	return id;
}

/* A task enters the task_group at @source. Returns the nearest group that we track. */
__noinline u64 group_join(u64 source)
{
	struct task_group *tg = bpf_core_cast((void *)source, struct task_group);
	u64 nearest = ROOT_GROUP;

	if (!source || !bpf_core_field_exists(tg->parent) || !tg->parent)
		return ROOT_GROUP;
	/* Only an autogroup has no cgroup. */
	if (!tg->css.cgroup)
		return autogroup_join(source);
	while (source && can_loop) {
		u64 id;
		struct group *g;

		tg = bpf_core_cast((void *)source, struct task_group);
		id = cgroup_id(tg->css.cgroup);
		if ((g = group(id))) {
			nearest = nearest ?: id;
			if (g->source == source)
				break;
			g->source = source;
		}
		source = (u64)BPF_CORE_READ(tg, parent);
	}
	return nearest;
}

static void group_leave(u64 id)
{
	struct group *g;

	if ((id & AUTOGROUP) && (g = group(id)) && __sync_sub_and_fetch(&g->nr_tasks, 1) <= 0)
		bpf_map_delete_elem(&groups, &id);
}

s32 BPF_STRUCT_OPS(now_cgroup_init, struct cgroup *cgrp, struct scx_cgroup_init_args *args)
{
	struct group g = { .parent = cgroup_id(BPF_CORE_READ(cgrp, self.parent, cgroup)) };
	u64 id = cgroup_id(cgrp);

	if (!cgrp->level)
		return 0;
	if (cgrp->level == 1)
		g.parent = ROOT_GROUP;
	/* Past a limit, a cgroup's tasks count as members of its nearest tracked ancestor. */
	if (cgrp->level > MAX_GROUP_DEPTH || (cgrp->level > 1 && !group(g.parent)) ||
	    bpf_map_update_elem(&groups, &id, &g, BPF_NOEXIST))
		count(cgroups_untracked);
	else
		count(cgroups_added);
	return 0;
}

void BPF_STRUCT_OPS(now_cgroup_exit, struct cgroup *cgrp)
{
	u64 id = cgroup_id(cgrp);
	struct group *g = group(id);
	struct visit v = { .now = clock_now() };
	u64 parent;

	if (!g)
		return;
	/* A dying task can outlive its cgroup. Take what it still adds out of the parent's load. */
	parent = g->parent;
	v.load = -__sync_lock_test_and_set(&g->claim, 0);
	v.width = -__sync_lock_test_and_set(&g->lent_width, 0);
	bpf_map_delete_elem(&groups, &id);
	count(cgroups_removed);
	if (v.width)
		visit_groups(parent, &v);
}
