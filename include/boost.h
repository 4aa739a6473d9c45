/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The one boost: a slice that a task has not earned, because something else waits for that task.
 * It is charged to the task and its groups like any other time, so it changes only the order.
 */
#pragma once

#include "account.h"

/* A task that may hold a kernel lock waits for at most this much of its CPU's time. */
#define KERNEL_WAIT_NS (20 * MSEC)
/* It gets that help while it owes less than this, which is enough for any ordinary system call. */
#define KERNEL_DEBT_NS (20 * MSEC)

/* A wait this long earns a rescue. It leaves time for one within the promised second. */
#define STARVED_NS (700 * MSEC)
/* A CPU earns one rescue, of a tick at most, in this time. So rescues take a 25th of it at most. */
#define RESCUE_GAP_NS (100 * MSEC)
/* A stall, of a hypervisor for one, starves several at once. So a few can be saved up. */
#define SAVED_RESCUES 8

static inline void account_boost(struct account *a, u64 at, u64 slice_ns)
{
	a->class = CLASS_BOOSTED;
	a->boost_at = at;
	a->slice_ns = a->left_ns = slice_ns;
}

/* For a quantum, ahead of every other task. */
static inline void account_boost_now(struct account *a, u64 level)
{
	account_boost(a, level - URGENT_VT, QUANTUM_NS);
}

/* What a task that is inside the kernel is on its way to. */
enum way_out {
	WAY_TO_USER,
	WAY_TO_DEATH,
	WAY_TO_THROTTLE, /* it is over its quota, and is due at once */
};

/*
 * Boost a task that is inside the kernel, if its own turn would come too late. Returns whether it
 * did. A debt is no reason to leave a task in there that will not compete once it is out.
 */
static inline bool account_boost_within(struct account *a, const struct runq *q, enum way_out way,
					u64 slice_ns)
{
	u64 usual_at = q->level + to_vt(KERNEL_WAIT_NS, q->load);
	u64 at = time_later(way == WAY_TO_THROTTLE ? q->level : usual_at,
			    a->vtime - to_vt(KERNEL_DEBT_NS, a->share));

	if (way != WAY_TO_USER)
		at = time_earlier(at, usual_at);
	if (!time_before(at, deadline_of(a, q->level)))
		return false;
	account_boost(a, at, slice_ns);
	return true;
}

/*
 * Must a task that is boosted inside the kernel stop on its way out? That costs two switches, so it
 * runs its whole slice if half of the debt that it may have is then left for the next such boost.
 */
static inline bool must_stop_at_exit(const struct account *a, u64 level)
{
	return debt_ns(a, level) + a->left_ns > KERNEL_DEBT_NS / 2;
}

/*
 * May a task that sleeps for a lock have its holder boosted, having had @lent_ns of that already?
 * The waiter pays too, since the holder may exit with its debt. A waiter whose CPU is @idle takes
 * the time from nobody.
 */
static inline bool can_lend(const struct account *waiter, u64 level, u64 lent_ns, bool idle)
{
	return idle || has_credit_for(waiter, level, lent_ns);
}

/*
 * Should a task that has waited @wait_ns be boosted? @paid_at is the moment by which the CPU's
 * rescues so far are earned. Near the watchdog's limit there is no budget.
 */
static inline bool needs_rescue(u64 wait_ns, u64 watchdog_ns, u64 paid_at, u64 now)
{
	return wait_ns >= watchdog_ns / 2 || (wait_ns >= STARVED_NS && time_before(paid_at, now));
}

/*
 * A waiter whose cgroup, policy or affinity changes goes to the end of the list in which starved
 * tasks are found. Those ahead of it may then hide it for another half of the watchdog's limit.
 */
static inline bool needs_early_rescue(u64 wait_ns, u64 watchdog_ns)
{
	return wait_ns >= watchdog_ns / 4;
}

static inline u64 rescue_paid_at(u64 paid_at, u64 now)
{
	u64 earliest = now - SAVED_RESCUES * RESCUE_GAP_NS;

	return time_earlier(time_later(paid_at, earliest), now) + RESCUE_GAP_NS;
}
