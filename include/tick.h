/* SPDX-License-Identifier: GPL-2.0-only */
/* What the passing of time does to a turn, and to a task that has waited long. */
#pragma once

#include "wake.h"

enum ending {
	ENDING_LATER, /* the next tick is soon enough to look again */
	ENDING_ALARM, /* set a timer */
	ENDING_NOW,
};

/*
 * May a waiter cut the runner's turn short? One that has just asked for the CPU may, and so may one
 * with a shorter request. Equals take whole turns, which is what makes hogs cheap.
 */
static inline bool may_cut_in(const struct account *a, bool fresh, u64 runner_request_ns)
{
	return fresh || a->priority || a->request_ns <= runner_request_ns / 2;
}

/*
 * A waiter takes the CPU in @delay_ns. Only a @lasting runner is worth a timer: any other is likely
 * to sleep first.
 */
static inline enum ending turn_ending(u64 delay_ns, u64 tick_ns, bool lasting)
{
	if (!delay_ns)
		return ENDING_NOW;
	return lasting && delay_ns < tick_ns ? ENDING_ALARM : ENDING_LATER;
}

/*
 * A turn runs on to the next tick. Among equals that evens out, but a crowd of small shares would
 * each take a tick, and keep a larger one waiting for all of them. So such a turn gets a timer.
 */
static inline bool needs_exact_end(u64 share, u64 load, u32 nr_runnable)
{
	return 2 * ROOMY_TASKS * share < load && nr_runnable * share < load - load / 4;
}

/* Is a runner one that wakees should look for? Not if it is spending credit, or about to sleep. */
static inline bool is_busy(const struct account *a, u64 level, bool talking, u64 slice_ns)
{
	return a->burst_ns >= slice_ns || (!talking && !a->priority && !is_covered(a, level));
}

/*
 * Should a task that has waited @wait_ns be lent a turn? @paid_at is the moment by which the CPU's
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

/* A stall, of a hypervisor for one, starves several at once. So a few rescues can be saved up. */
static inline u64 rescue_paid_at(u64 paid_at, u64 now)
{
	u64 earliest = now - BATCH * RESCUE_GAP_NS;

	return time_earlier(time_later(paid_at, earliest), now) + RESCUE_GAP_NS;
}
