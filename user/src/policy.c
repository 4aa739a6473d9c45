// SPDX-License-Identifier: GPL-2.0-only
/* The functions of include/ are inline, so this gives Rust something to link to. */
#include "pick.h"

_Static_assert(sizeof(struct runq) == 7 * sizeof(u64) && sizeof(struct account) == 12 * sizeof(u64),
	       "queue.rs has its own copies of these");

u64 policy_start(void)
{
	return VTIME_START;
}

/* The framework reports weights on the scale of cpu.weight. */
u64 policy_share(u32 reported)
{
	return share_of_weight(group_weight(reported));
}

/* A task is back, having run for @ran_ns, and perhaps @slept. Returns its deadline. */
u64 policy_return(struct account *a, struct runq *q, u64 ran_ns, bool slept, u64 slice_ns)
{
	q->load += a->share;
	account_charge(a, q, ran_ns);
	if (slept) {
		account_sleep(a);
		account_return(a, q, 0);
		a->burst_ns = 0;
	}
	if (slept || is_slice_over(a))
		account_renew(a, q, slice_ns);
	return deadline_of(a);
}

bool policy_is_due(const struct account *a, u64 level)
{
	return is_due(a, level);
}

s64 policy_offset(u64 a, u64 b)
{
	return time_offset(a, b);
}
