/* SPDX-License-Identifier: GPL-2.0-only */
/* The scheduler's side of a task's ledger, which also tells each quota above it of its use. */
#pragma once

#include "../cgroup/member.bpf.h"
#include "ledger.bpf.h"

/* A task that has not reported for this long is no longer the one that spends a quota. */
#define SPENDER_NS (1000 * MSEC)

/* Count the periods from @from to @now that have not been counted. */
static void count_periods(struct periods *periods, u64 period_ns, u64 from, u64 now)
{
	u64 last_at = READ_ONCE(periods->last_at);
	u64 new = at_most(time_delta(now / period_ns, last_at / period_ns),
			  now / period_ns - from / period_ns + 1);

	if (new && __sync_val_compare_and_swap(&periods->last_at, last_at, now) == last_at)
		add_to(&periods->count, new);
}

/* The quota of group @id has been in use since @from, or has @throttled. Returns the next quota. */
__noinline u64 note_periods(u64 id, bool throttled, u64 from, u64 now)
{
	struct cgroup_totals *totals = bpf_map_lookup_elem(&cgroup_totals, &id);
	const struct group *g = group(id);

	if (g && totals && g->quota.quota_us) {
		count_periods(&totals->periods, g->quota.period_us * USEC, from, now);
		if (throttled)
			count_periods(&totals->throttled_periods, g->quota.period_us * USEC, from,
				      now);
	}
	return g ? g->next_limiter : ROOT_GROUP;
}

/* @p has been using @rate of a CPU, in UNITs, under the quota of group @id. */
__noinline int note_spender(struct task_struct *p __arg_trusted, u64 id, u64 rate, u64 now)
{
	struct cgroup_totals *totals = bpf_map_lookup_elem(&cgroup_totals, &id);

	if (totals && (rate >= totals->spender_rate || p->pid == totals->spender.pid ||
		       !time_before(now, totals->spender_at + SPENDER_NS))) {
		name_task(&totals->spender, p, false);
		totals->spender_rate = rate;
		totals->spender_at = now;
	}
	return 0;
}

__noinline int close_ledger(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			    u64 now)
{
	struct ledger *l = &t->trace.ledger;
	u64 ran_ns = t->charged_ns - l->opened.charged_ns;
	u64 span_ns = at_least(time_delta(now, l->opened.at), METER_NS);

	for (u64 id = t->member.limiter; id != ROOT_GROUP && can_loop;) {
		note_spender(p, id, ran_ns * UNIT / span_ns, now);
		id = note_periods(id, false, now - METER_NS, now);
	}
	file_ledger(p, l, t->charged_ns, t->weight, now);
	return 0;
}

/* Call with the task charged. */
static __always_inline void keep_ledger(struct task_struct *p, struct task_ctx *t, u64 now)
{
	if (is_ledger_due(&t->trace.ledger, now))
		close_ledger(p, t, now);
}

static void open_ledger(struct task_ctx *t, u64 now)
{
	t->trace.ledger.previous = t->trace.ledger.opened = (struct mark){ now, t->charged_ns };
}
