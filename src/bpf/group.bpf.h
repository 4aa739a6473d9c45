/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The cgroup tree: what cpu.weight, cpu.idle and cpu.max mean for a task.
 *
 * Groups have no queues. They only decide the share of each task (weight.h) and whether it may run
 * at all (quota.h), so a group with nothing to run costs nothing. A task visits its groups once in
 * SETTLE_NS at most, and tells them all that it has done since.
 */
#pragma once

#include "base.bpf.h"
#include "quota.h"

/* The root has no entry, and its tasks never come here. */
#define ROOT_GROUP 0

/* See meter_decay(). Whoever moves @at on takes off what has decayed. */
struct meter {
	u64 sum;
	u64 at;
};

/* No lock. Any CPU may copy the settings again, and changes the rest atomically. */
struct group {
	u64 parent;
	u64 source; /* the address of its task_group, once it has had a task */
	u32 weight;
	bool idle;
	struct quota quota;

	s64 load;		   /* the claims of its members that are runnable */
	s64 width;		   /* the CPUs that those can use, in UNITs */
	struct meter earning;	   /* the weight of members that are active, but not in @load */
	struct meter lent_earning; /* what it has added to its parent's @earning */
	struct meter usage;	   /* CPUs, in UNITs */
	s64 claim, lent_width;	   /* what it has added to its parent's @load and @width */
	u64 paid_at;		   /* see quota.h */
	s64 nr_tasks;		   /* of an autogroup, which ends with its last */
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_GROUPS);
	__type(key, u64);
	__type(value, struct group);
} groups SEC(".maps");

static struct group *group(u64 id)
{
	return id == ROOT_GROUP ? NULL : bpf_map_lookup_elem(&groups, &id);
}

/* At most MAX_GROUP_DEPTH steps. A counted loop would have the verifier walk every one. */
#define for_each_ancestor(g, id) for (; can_loop && (g = group(id)); id = g->parent)

static struct quota read_quota(const struct task_group *tg)
{
	if (bpf_core_field_exists(tg->cfs_bandwidth.quota))
		return quota_of(tg->cfs_bandwidth.quota / USEC,
				(u64)tg->cfs_bandwidth.period / USEC,
				tg->cfs_bandwidth.burst / USEC);
	if (bpf_core_field_exists(tg->scx.bw_quota_us))
		return quota_of(tg->scx.bw_quota_us, tg->scx.bw_period_us, tg->scx.bw_burst_us);
	return quota_of(0, 0, 0);
}

/*
 * Copy a group's settings from the kernel's own records. Its callbacks miss some changes and all
 * autogroups, and differ from version to version. A write to a cgroup's file thus costs us nothing.
 */
__noinline int group_read_settings(struct group *g __arg_nonnull, u64 now)
{
	struct task_group *tg = bpf_core_cast((void *)g->source, struct task_group);
	struct quota quota = read_quota(tg);
	bool idle = bpf_core_field_exists(tg->idle) && tg->idle > 0;
	u32 weight = NICE_0_WEIGHT;

	if (bpf_core_field_exists(tg->shares))
		weight = tg->shares / UNIT;
	else if (bpf_core_field_exists(tg->scx.weight))
		weight = idle ? IDLE_WEIGHT : group_weight(tg->scx.weight);
	if (g->weight != weight || g->idle != idle) {
		g->weight = weight;
		g->idle = idle;
	}
	if (g->quota.quota_us != quota.quota_us || g->quota.period_us != quota.period_us ||
	    g->quota.burst_us != quota.burst_us) {
		/* A new limit starts with one period's worth, and with no debt from the old one. */
		WRITE_ONCE(g->paid_at, now - quota.period_us * USEC);
		g->quota = quota;
	}
	return 0;
}

/* Add @amount, which is a level times a time, and return the average level. */
__noinline u64 meter_add(struct meter *m __arg_nonnull, u64 amount, u64 now)
{
	u64 at = READ_ONCE(m->at), elapsed_ns = time_delta(now, at);

	if (amount)
		__sync_fetch_and_add(&m->sum, amount);
	if (elapsed_ns >= QUANTUM_NS && __sync_val_compare_and_swap(&m->at, at, now) == at)
		__sync_fetch_and_sub(&m->sum, meter_decay(time_delta(m->sum, amount), elapsed_ns));
	return time_delta(READ_ONCE(m->sum), 0) / METER_NS;
}

/* How much of @weight a member of group @id may claim; see claim_of(). */
__noinline u64 claim_in_group(u64 id, u32 weight, u64 width)
{
	struct group *g = group(id);

	if (!g)
		return 0;
	return claim_of(weight, width, time_delta(g->load, 0) + g->earning.sum / METER_NS,
			g->usage.sum * UNIT / METER_NS);
}

/* What a member tells its group, which becomes what the group tells its parent. */
struct visit {
	u64 now;
	u64 ran_ns;
	u64 active_ns; /* spent runnable outside the load, or earning credit asleep */
	u64 earning;   /* its own part of the group's meter, which must not count twice */
	s64 load;      /* the change in its claim */
	s64 width;
	u64 share;
	u32 weight;
	bool idle;
	bool limited;
};

/*
 * Visit one group, and return its parent. Two CPUs that race may leave a claim stale until the next
 * visit, but the exchange keeps it equal to what the parent was given, so loads never drift.
 */
__noinline u64 visit_group(u64 id, struct visit *v __arg_nonnull)
{
	struct group *g = group(id);
	s64 load, width, claim;

	if (!g)
		return ROOT_GROUP;
	group_read_settings(g, v->now);
	meter_add(&g->usage, v->ran_ns, v->now);
	load = time_delta(__sync_add_and_fetch(&g->load, v->load), 0) +
	       time_delta(meter_add(&g->earning, v->active_ns * v->weight, v->now), v->earning);
	width = quota_width(g->quota, time_delta(__sync_add_and_fetch(&g->width, v->width), 0));

	/* While the group is in its parent's load, its sleepers add nothing there. */
	v->active_ns =
		g->claim ? 0 : v->active_ns * v->weight / at_least(load, at_least(v->weight, 1));
	v->share = share_in_parent(v->share, g->weight, at_least(load, v->weight));
	v->weight = g->weight;
	if (g->parent != ROOT_GROUP)
		v->earning = meter_add(&g->lent_earning, v->active_ns * v->weight, v->now);
	v->idle |= g->idle;
	v->limited |= g->quota.quota_us != 0;

	claim = claim_in_group(g->parent, g->weight, width);
	v->load = claim - __sync_lock_test_and_set(&g->claim, claim);
	v->width = width - __sync_lock_test_and_set(&g->lent_width, width);
	return g->parent;
}

static __always_inline void visit_groups(u64 id, struct visit *v)
{
	while (id != ROOT_GROUP && can_loop)
		id = visit_group(id, v);
}

/* Take @ran_ns out of every quota above a task. */
__noinline int group_spend(u64 id, u64 ran_ns, u64 now)
{
	struct group *g;

	for_each_ancestor(g, id) {
		struct quota quota = g->quota;
		u64 paid_at = READ_ONCE(g->paid_at);

		if (!quota.quota_us)
			continue;
		/* If this fails, another CPU has just done it. */
		__sync_val_compare_and_swap(&g->paid_at, paid_at,
					    quota_expire(quota, paid_at, now));
		__sync_fetch_and_add(&g->paid_at, quota_cost_ns(quota, ran_ns));
	}
	return 0;
}

/* Has any group above a task overspent its quota? */
__noinline bool group_is_throttled(u64 id, u64 now)
{
	struct group *g;

	for_each_ancestor(g, id) {
		if (g->quota.quota_us && time_after(READ_ONCE(g->paid_at), now))
			return true;
	}
	return false;
}

/* A parked task's question to its groups: when may it go? */
struct parole {
	u64 parked_at;
	u64 ran_ns;
	u64 share; /* of the member that it is in, in the next group up */
	u32 weight;
	u64 release_at;
};

/* Ask one group, and return its parent. */
__noinline u64 ask_group(u64 id, struct parole *p __arg_nonnull)
{
	struct group *g = group(id);

	if (!g)
		return ROOT_GROUP;
	p->share =
		share_in_parent(p->share, g->weight, at_least(time_delta(g->load, 0), p->weight));
	p->weight = g->weight;
	if (g->quota.quota_us)
		p->release_at = time_later(p->release_at,
					   quota_release_at(g->quota, READ_ONCE(g->paid_at),
							    p->parked_at, p->ran_ns, p->share,
							    share_of_weight(g->weight)));
	return g->parent;
}
