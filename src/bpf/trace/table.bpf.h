/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A table with each task's longest recent wait. Nothing is streamed, so it costs the loader nothing
 * until it is asked. The probe includes this too.
 */
#pragma once

#include "ledger.bpf.h"

/* A task that sleeps more often than this is in the middle of some request, whenever it waits. */
#define ORDINARY_BURST_NS (20 * MSEC)

/* By pid. When two tasks want one slot, the longer wait has it and the other is lost. */
DEFINE_HASH(long_waits, struct wait_slot, WAIT_SLOTS);

/* Too big for the stack. A value with a lock in it cannot be a global, so these are bare bytes. */
static u64 empty_slot[sizeof(struct wait_slot) / sizeof(u64)];

static struct wait_slot *slot_at(u64 index)
{
	struct wait_slot *slot = bpf_map_lookup_elem(&long_waits, &index);

	if (slot)
		return slot;
	bpf_map_update_elem(&long_waits, &index, empty_slot, BPF_NOEXIST);
	if (!(slot = bpf_map_lookup_elem(&long_waits, &index)))
		count(waits_lost);
	return slot;
}

/* Count one more wait, in a ring from which the seconds since the last one are cleared. */
__noinline int count_long_wait(struct wait_counts *ring, u32 second, bool anew)
{
	u32 skipped;

	if (!ring)
		return 0;
	skipped = anew ? RECENT_WAIT_SECS : time_delta(second, ring->second);
	for (u32 i = 0; i < RECENT_WAIT_SECS; i++) {
		u64 index = (second + RECENT_WAIT_SECS - i) % RECENT_WAIT_SECS;

		barrier_var(index);
		if (index >= RECENT_WAIT_SECS || (i && i >= skipped))
			break;
		ring->counts[index] = (skipped ? 0 : ring->counts[index]) + !i;
	}
	ring->second = second;
	return 0;
}

static bool is_recent(const struct long_wait *wait, u64 now)
{
	return wait->wait_ns && time_before(now, wait->ended_at + RECENT_WAIT_SECS * 1000 * MSEC);
}

static bool is_longest(const struct wait_slot *slot, u64 wait_ns, u64 now)
{
	return !is_recent(&slot->longest, now) || wait_ns > slot->longest.wait_ns;
}

/* Count a long wait of @pid. Returns its slot if it is worth describing there. */
static __always_inline struct wait_slot *offer_wait(u32 pid, bool ordinary, u64 wait_ns, u64 now)
{
	struct wait_slot *slot = slot_at(2 * pid % WAIT_SLOTS + ordinary);
	u32 second = now / (1000 * MSEC);
	bool anew, wanted;

	if (!slot)
		return NULL;
	anew = slot->longest.task.pid != pid;
	wanted = is_longest(slot, wait_ns, now);
	if (anew && is_recent(&slot->longest, now))
		count(waits_lost);
	if (anew && !wanted)
		return NULL;
	wanted |= second != slot->ring.second || wait_ns > slot->latest.wait_ns;
	count_long_wait(&slot->ring, second, anew);
	return wanted ? slot : NULL;
}

static __always_inline void store_wait(struct wait_slot *slot, const struct long_wait *wait)
{
	bool longest = is_longest(slot, wait->wait_ns, wait->ended_at);

	bpf_spin_lock(&slot->lock);
	slot->latest = *wait;
	if (longest)
		slot->longest = *wait;
	bpf_spin_unlock(&slot->lock);
}
