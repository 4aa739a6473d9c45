/* SPDX-License-Identifier: GPL-2.0-only */
/* What time on one CPU costs a cgroup. */
#pragma once

#include "account.h"

/*
 * A CPU's price is the share that would lately have earned all of it: the time for which tasks that
 * do not run ahead have wanted it, divided by what the level gained meanwhile. A borrower cannot go
 * by the load of the moment, which is highest just when it wakes together with others.
 */
struct price {
	u64 level; /* at the last charge */
	u64 load;  /* of those tasks, when there last were any */
	u64 busy_ns;
	u64 wanted_ns;
	u64 gained_vt;
};

/* The task with @a has run. All but the last METER_NS or so is forgotten. */
static inline void price_charge(struct price *price, const struct account *a, const struct runq *q,
				u64 ran_ns)
{
	u64 load =
		time_delta(q->load, q->urgent_load + (a->class == CLASS_DEFERRED ? a->share : 0));
	u64 parts = (price->busy_ns += ran_ns) / (METER_NS / 2);

	if (load) {
		price->load = load;
		price->wanted_ns += ran_ns;
		price->gained_vt += time_delta(q->level, price->level);
	}
	price->level = q->level;
	if (parts > 1) {
		price->busy_ns /= parts;
		price->wanted_ns /= parts;
		price->gained_vt /= parts;
	}
}

/* The quantum keeps one short wait from making the CPU dear. */
static inline u64 price_of(const struct price *price)
{
	return to_vt(price->wanted_ns, price->gained_vt + to_vt(QUANTUM_NS, price->load));
}
