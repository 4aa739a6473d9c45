/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The cgroup tree: what cpu.weight, cpu.idle and cpu.max mean for a task.
 *
 * Groups have no queues. They only decide the share of each task (weight.h) and whether it may run
 * at all (quota.h), so a group with nothing to run costs nothing. A task visits its groups once in
 * SETTLE_NS at most, and tells them all that it has done since.
 */
#pragma once

#include "../core/task.bpf.h"
#include "../kernel/group.bpf.h"

/* No lock. Any CPU may copy the settings again, and changes the rest atomically. */
struct group {
	u64 parent;
	u64 source; /* the address of its task_group, which outlives this entry */
	u32 weight;
	bool idle;
	struct quota quota;

	s64 load;		   /* the claims of its members that are runnable */
	s64 width;		   /* the CPUs that those can use, in UNITs */
	struct meter earning;	   /* corrects @load, up or down; see member_sleep() */
	struct meter lent_earning; /* what it has added to its parent's @earning */
	struct meter usage;	   /* CPUs, in UNITs */
	s64 claim, lent_width;	   /* what it has added to its parent's @load and @width */
	u64 next_limiter;	   /* the nearest group above with a quota, if this one has one */
	u64 paid_at;		   /* see quota.h */
	s64 nr_tasks;		   /* of an autogroup, which ends with its last */
};

DEFINE_HASH(groups, struct group, MAX_GROUPS);

static __always_inline struct group *group(u64 id)
{
	return id == ROOT_GROUP ? NULL : bpf_map_lookup_elem(&groups, &id);
}

static void set_quota(struct group *g, const struct group_settings *s, u64 id, u64 now)
{
	struct quota old = g->quota;

	quota_init(&g->quota, s->quota_us, s->period_us, s->burst_us, id);
	WRITE_ONCE(g->paid_at, quota_carry_over(&old, &g->quota, g->paid_at, now));
}

/* Each visit does this, so a write to a cgroup's file costs the scheduler nothing. */
__noinline int group_read_settings(struct group *g __arg_nonnull, u64 id, u64 now)
{
	struct group_settings s;

	if (!g->source)
		return 0;
	read_group_settings(g->source, &s);
	if (g->weight != s.weight || g->idle != s.idle) {
		g->weight = s.weight;
		g->idle = s.idle;
	}
	if (g->quota.quota_us != s.quota_us ||
	    (s.quota_us && (g->quota.period_us != s.period_us || g->quota.burst_us != s.burst_us)))
		set_quota(g, &s, id, now);
	return 0;
}

/* Add @amount, which is a level times a time, and return the average level. */
__noinline s64 meter_add(struct meter *m __arg_nonnull, s64 amount, u64 now)
{
	u64 at = READ_ONCE(m->at), elapsed_ns = time_delta(now, at);
	s64 sum = READ_ONCE(m->sum), sign = sum < 0 ? -1 : 1;

	if (elapsed_ns >= QUANTUM_NS && __sync_val_compare_and_swap(&m->at, at, now) == at)
		amount -= sign * meter_decay(sign * sum, elapsed_ns);
	if (amount)
		__sync_fetch_and_add(&m->sum, amount);
	return meter_level(sum + amount);
}

/* How much of @weight a member of group @id may claim; see claim_of(). */
__noinline u64 claim_in_group(u64 id, u32 weight, u64 width)
{
	struct group *g = group(id);

	if (!g)
		return 0;
	return claim_of(weight, width,
			corrected_load(time_delta(g->load, 0), meter_level(g->earning.sum)),
			g->usage.sum * UNIT / METER_NS);
}

/* What a member tells its group, which becomes what the group tells its parent. */
struct visit {
	u64 now;
	u64 ran_ns;
	s64 active_ns; /* for which it is to count beyond its claim; see member_sleep() */
	u64 earning;   /* its own part of the group's meter, which must not count twice */
	s64 load;      /* the change in its claim */
	s64 width;
	u64 share;
	u32 weight;
	bool idle;
	u64 limiter;	  /* the nearest group with a quota */
	u64 last_limiter; /* and the furthest so far */
};

/* The groups with quotas form a chain, so that a charge need not visit the others. */
static __always_inline void link_limiter(struct visit *v, u64 id)
{
	struct group *below = group(v->last_limiter);

	if (below && below->next_limiter != id)
		below->next_limiter = id;
	v->limiter = v->limiter ?: id;
	v->last_limiter = id;
}

/*
 * Visit one group, and return its parent. Two CPUs that race may leave a claim stale until the next
 * visit, but the exchange keeps it equal to what the parent was given, so loads never drift.
 */
__noinline u64 visit_group(u64 id, struct visit *v __arg_nonnull)
{
	struct group *g = group(id);
	s64 claims, load, width, claim;

	if (!g)
		return ROOT_GROUP;
	group_read_settings(g, id, v->now);
	meter_add(&g->usage, v->ran_ns, v->now);
	claims = time_delta(__sync_add_and_fetch(&g->load, v->load), 0);
	load = corrected_load(claims, meter_add(&g->earning, v->active_ns * v->weight, v->now) -
					      v->earning);
	width = quota_width(&g->quota, time_delta(__sync_add_and_fetch(&g->width, v->width), 0));

	/* While others keep the group in its parent's load, its sleepers add nothing there. */
	v->active_ns = g->claim && width ? 0
					 : time_delta(v->active_ns, 0) * v->weight /
						   at_least(load, at_least(v->weight, 1));
	v->share = share_in_parent(v->share, g->weight, at_least(load, v->weight));
	v->weight = g->weight;
	if (g->parent != ROOT_GROUP)
		v->earning = meter_add(&g->lent_earning, v->active_ns * v->weight, v->now);
	v->idle |= g->idle;
	if (g->quota.quota_us)
		link_limiter(v, id);

	claim = claim_in_group(g->parent, g->weight, width);
	v->load = claim - __sync_lock_test_and_set(&g->claim, claim);
	v->width = width - __sync_lock_test_and_set(&g->lent_width, width);
	return g->parent;
}

static __always_inline void visit_groups(u64 id, struct visit *v)
{
	while (id != ROOT_GROUP && can_loop)
		id = visit_group(id, v);
	link_limiter(v, ROOT_GROUP);
}
