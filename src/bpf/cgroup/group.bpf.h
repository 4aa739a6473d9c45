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

	u64 at;	       /* of the last visit */
	u64 clock;     /* how long a claim of WHOLE_PART would have had the group's share */
	s64 debt_ns;   /* see weight.h */
	s64 claims;    /* of its members that are runnable */
	s64 width;     /* the CPUs that those can use, in UNITs */
	s64 unclaimed; /* a meter of the weight that child groups have used beyond those */
	s64 usage;     /* a meter of CPUs */
	struct stake stake;
	u64 next_limiter; /* the nearest group above with a quota, if this one has one */
	u64 paid_at;	  /* see quota.h */
	s64 nr_tasks;	  /* of an autogroup, which ends with its last */
};

DEFINE_HASH(groups, struct group, MAX_GROUPS);

static __always_inline struct group *group(u64 id)
{
	return id == ROOT_GROUP ? NULL : bpf_map_lookup_elem(&groups, &id);
}

__noinline bool is_within(u64 id, u64 ancestor)
{
	const struct group *g;

	while (id != ancestor && (g = group(id)) && can_loop)
		id = g->parent;
	return id == ancestor;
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

static __always_inline void add_debt(struct group *g, s64 amount_ns)
{
	__sync_fetch_and_add(&g->debt_ns, debt_change(g->debt_ns, amount_ns));
}

/* Since the last visit, each claim is taken to have been used. Whoever moves @at on says so. */
__noinline int group_advance(struct group *g __arg_nonnull, u64 now)
{
	u64 at = READ_ONCE(g->at), elapsed_ns = at_most(time_delta(now, at), NEVER_NS), step;
	u64 claims = time_delta(g->claims, 0);
	u64 load = claims + time_delta(g->unclaimed, 0) / METER_NS;

	if (!elapsed_ns || __sync_val_compare_and_swap(&g->at, at, now) != at)
		return 0;
	step = claims ? elapsed_ns * pace_of(g->debt_ns) / load : 0;
	/* A lone task has at most the whole share, whatever the pace. */
	if (claims && g->width <= UNIT)
		step = at_most(step, elapsed_ns * WHOLE_PART / claims);
	__sync_fetch_and_add(&g->clock, step);
	add_debt(g, claims * step / WHOLE_PART - elapsed_ns);
	__sync_fetch_and_sub(&g->unclaimed, meter_decay(g->unclaimed, elapsed_ns));
	__sync_fetch_and_sub(&g->usage, meter_decay(g->usage, elapsed_ns));
	return 0;
}

/* What a member tells its group, which becomes what the group tells its parent. */
struct visit {
	u64 now;
	u64 ran_ns;
	u64 due_ns; /* how long that takes at its share */
	u64 share;
	u32 weight;
	u32 width; /* 0 unless it is runnable */
	u32 usage; /* of a member that is a group, in UNITs */
	/* Bits, since the deepest chain of calls has no stack to spare on 6.12. */
	bool holder : 1; /* the task is not throttled, and another has waited for its lock */
	bool busy : 1;	 /* the task has run for long without a sleep */
	bool wakes : 1;	 /* the member is a task, and is not yet runnable */
	bool idled : 1;	 /* the task's CPU has, since its last visit */
	bool idle : 1;
	bool by_group : 1; /* the member is a group, and no task */
	u64 limiter;	   /* the nearest group with a quota */
	u64 last_limiter;  /* and the furthest so far */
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
 * A member tells @g what it has used. When its claim ends, the group's debt is corrected by the
 * difference. A busy task's claim is exact, since its own account makes up any difference later.
 * Returns the load of the other members.
 */
__noinline u64 report_use(struct group *g __arg_nonnull, struct stake *own __arg_nonnull,
			  struct visit *v __arg_nonnull)
{
	u64 clock = READ_ONCE(g->clock), claim = READ_ONCE(own->claim);
	u64 clock_span = time_delta(clock, __sync_lock_test_and_set(&own->clock, clock));

	v->due_ns = part_used_ns(own->part, v->due_ns, v->ran_ns);
	__sync_fetch_and_add(&own->ahead_ns, v->due_ns - claim * clock_span / WHOLE_PART);
	if (v->busy && claim)
		own->ahead_ns = 0;
	else if (!claim || !v->width)
		add_debt(g, __sync_lock_test_and_set(&own->ahead_ns, 0));
	__sync_fetch_and_add(&g->usage, v->ran_ns);
	return time_delta(g->claims, claim) + time_delta(g->unclaimed, own->unclaimed) / METER_NS;
}

/*
 * A group uses more than its claims earn if it runs on credit, or if its tasks switch too quickly
 * to say that they are runnable. Its siblings would then have all of the share between its claims.
 * So a meter makes those up, on average, to the @weight that earns what it has been using.
 */
static __always_inline void fill_gap(struct group *g, struct stake *own, u64 weight, u64 now)
{
	u64 span_ns = time_delta(now, __sync_lock_test_and_set(&own->at, now));
	u64 old = own->unclaimed - meter_decay(own->unclaimed, span_ns);

	own->unclaimed =
		time_delta(old + (weight - own->claim) * meter_decay(METER_NS, span_ns), 0);
	__sync_fetch_and_add(&g->unclaimed, own->unclaimed - old);
}

/*
 * Members that wake together do so one by one, and the first would each find the @load small: n of
 * them would take 1 + 1/2 + ... + 1/n times the group's share. The group would pay for that, but
 * they would meanwhile crowd the CPUs of tasks that are due a whole one. So a task @wakes to the
 * greatest load that it saw in its last burst.
 */
static __always_inline u64 load_to_go_by(struct stake *own, u64 load, bool wakes)
{
	u64 peak = at_least(own->peak, load);

	own->peak = own->claim ? peak : load;
	return wakes ? peak : load;
}

/*
 * The member with the stake @own visits @g, which is then the member. Two CPUs that race may leave
 * a claim stale until the next visit, but exchanges keep the sums exact, so loads never drift.
 */
__noinline int visit_group(struct group *g __arg_nonnull, u64 id, struct stake *own __arg_nonnull,
			   struct visit *v __arg_nonnull)
{
	u64 claim, used, load, pace, usage;
	s64 width;
	bool capped;

	load = report_use(g, own, v);
	usage = time_delta(g->usage, 0) * UNIT / METER_NS;
	/* Equals that wake one by one would cap each other's claims, until none were left. */
	capped = v->busy || v->by_group || (load && load < v->weight);
	claim = claim_of(v->weight, v->width, load, capped ? usage : 0);
	used = claim_of(v->weight, v->usage, load, usage);
	fill_gap(g, own, used, v->now);
	used = claim ?: used ?: v->weight;
	load = load_to_go_by(own, load + used, v->wakes);
	if (v->idled)
		add_debt(g, time_delta(PAR_DEBT_NS, g->debt_ns));
	pace = pace_of(g->debt_ns);
	own->part = part_of(v->weight, used, claim ? v->width : v->usage, load, pace);
	__sync_fetch_and_add(&g->claims, claim - __sync_lock_test_and_set(&own->claim, claim));
	width = v->width - __sync_lock_test_and_set(&own->width, v->width);
	width = time_delta(__sync_add_and_fetch(&g->width, width), 0);
	/* Members with no claim add no width. */
	v->width = quota_width(&g->quota, width ? at_least(width, usage) : 0);
	v->share = share_in_parent(v->share, g->weight, at_least(load, v->weight), pace);
	/* A lock's holder runs on past the quota, and the others have stopped. */
	if (g->quota.quota_us && v->holder &&
	    time_after(quota_step_at(&g->quota, g->paid_at), v->now))
		v->share = share_of_weight(g->weight);
	v->usage = usage;
	v->weight = g->weight;
	v->idle |= g->idle;
	v->by_group = true;
	v->wakes = false;
	if (g->quota.quota_us)
		link_limiter(v, id);
	return 0;
}

static __always_inline void visit_groups(u64 id, struct stake *own, struct visit *v)
{
	struct group *g;

	while ((g = group(id)) && can_loop) {
		group_read_settings(g, id, v->now);
		group_advance(g, v->now);
		visit_group(g, id, own, v);
		own = &g->stake;
		id = g->parent;
	}
	link_limiter(v, ROOT_GROUP);
}
