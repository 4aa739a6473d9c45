/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The one boost: a slice that a task has not earned, because something else waits for that task.
 * It is charged to the task and its groups like any other time, so it changes only the order.
 */
#pragma once

#include "account.h"

/* A task inside the kernel waits for about this much of its CPU's time, while it owes less. */
#define KERNEL_WAIT_NS (20 * MSEC)

/* A wait this long earns a rescue. It leaves time for one within the promised second. */
#define STARVED_NS (700 * MSEC)
/* What a rescue for a whole quantum takes from the budget, which grows as time passes. */
#define RESCUE_COST_NS (100 * MSEC)
/* A stall, of a hypervisor for one, starves several at once. So the budget can be saved up. */
#define SAVED_NS (8 * RESCUE_COST_NS)

static inline void account_boost(struct account *a, u64 key, u64 slice_ns)
{
	a->class = CLASS_BOOSTED;
	a->key = key;
	a->slice_ns = a->left_ns = slice_ns;
}

/* For @turn_ns, behind the urgent tasks and ahead of all others. */
static inline void account_boost_now(struct account *a, u64 level, u64 turn_ns)
{
	if (!is_urgent(a))
		account_boost(a, level - URGENT_VT / 4, turn_ns);
}

static inline bool is_boosted_now(const struct account *a)
{
	return a->class == CLASS_BOOSTED && a->slice_ns <= QUANTUM_NS;
}

/*
 * Any task may be waiting for one that is inside the kernel, such as a kernel thread, since it may
 * hold any lock. An exit only undoes work that was paid for, so a debt is no reason to put that
 * off. Returns whether the task has moved up.
 */
static inline bool account_hasten(struct account *a, const struct runq *q, bool exits)
{
	u64 key = q->level + to_vt(KERNEL_WAIT_NS, q->load);

	if (!time_before(key, key_of(a)) || (!exits && debt_ns(a, q->level) >= KERNEL_WAIT_NS))
		return false;
	account_boost(a, key, SLICE_NS);
	return true;
}

/*
 * May a task that sleeps for a lock have its holder boosted once more, having had @lent_ns of that
 * already? The waiter pays too, since the holder may exit with its debt. A waiter whose CPU is
 * @idle takes the time from nobody.
 */
static inline bool can_lend(const struct account *waiter, u64 level, u64 lent_ns, bool idle)
{
	return idle || credit_ns(waiter, level) >= lent_ns + QUANTUM_NS;
}

/*
 * What bounds every wait. A task is overdue when it has waited for the pool, and for as long again
 * as its part of the CPU takes to earn a slice. It is then boosted, whatever its debt and whoever
 * has passed it. That needs no budget, since a quantum for each such wait is less than its share.
 * By the same reasoning, one that is starved need only have earned that quantum.
 */
static inline bool is_overdue(const struct account *a, const struct runq *q, u64 wait_ns)
{
	u64 turn_ns = wait_ns < STARVED_NS ? at_least(a->slice_ns, SLICE_NS) : QUANTUM_NS;

	return wait_ns >= POOL_NS + to_ns(to_vt(at_least(turn_ns, a->grain_ns), a->share), q->load);
}

/*
 * For how long a task that has waited @wait_ns is to be rescued, or 0. @paid_at is the moment by
 * which the CPU's rescues so far are earned. With half of the savings gone they are brief, so
 * that they get round many tasks, and a crowd gains little by starving. Near the watchdog's limit
 * there is no budget.
 */
static inline u64 rescue_ns(u64 wait_ns, u64 watchdog_ns, u64 paid_at, u64 now)
{
	if (wait_ns >= watchdog_ns / 2)
		return QUANTUM_NS;
	if (wait_ns < STARVED_NS || !time_before(paid_at, now))
		return 0;
	return time_before(paid_at + SAVED_NS / 2, now) ? QUANTUM_NS : QUANTUM_NS / 5;
}

/* A brief rescue, or one that only a tick can end, is earned in 25 times its @turn_ns. */
static inline u64 rescue_paid_at(u64 paid_at, u64 turn_ns, u64 now)
{
	return time_earlier(time_later(paid_at, now - SAVED_NS), now) +
	       (turn_ns == QUANTUM_NS ? RESCUE_COST_NS : 25 * turn_ns);
}
