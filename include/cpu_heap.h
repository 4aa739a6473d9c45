/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * An indexed max-heap of the CPUs of one cache, numbered from 0. All zeroes is an empty heap.
 *
 * Keys wrap, so there is no smallest key to stand in for a new entry. An operation opens a hole,
 * moves it to where the entry belongs, and writes the entry once; nothing is swapped.
 *
 * Indices are masked and loops are counted only so that the BPF verifier can see the bounds.
 */
#pragma once

#include "portable.h"

#define HEAP_DEPTH 8
#define HEAP_CPUS (1 << HEAP_DEPTH)
#define HEAP_INDEX(i) ((i) & (HEAP_CPUS - 1))
/* Up to here a look at every CPU is faster than keeping the heap; see docs/benchmarks.md. */
#define SCAN_CPUS 4

struct cpu_heap {
	u32 size;
	u64 key_at[HEAP_CPUS];	 /* by slot */
	u16 cpu_at[HEAP_CPUS];	 /* by slot */
	u16 place_of[HEAP_CPUS]; /* by CPU: its slot plus one, or 0 if it is absent */
};

static inline void heap_put(struct cpu_heap *heap, u32 slot, u32 cpu, u64 key)
{
	heap->key_at[HEAP_INDEX(slot)] = key;
	heap->cpu_at[HEAP_INDEX(slot)] = cpu;
	heap->place_of[HEAP_INDEX(cpu)] = slot + 1;
}

static inline u64 heap_key(const struct cpu_heap *heap, u32 slot)
{
	return heap->key_at[HEAP_INDEX(slot)];
}

/* Fill @hole from @slot, which becomes the hole. */
static inline u32 heap_pull(struct cpu_heap *heap, u32 hole, u32 slot)
{
	heap_put(heap, hole, heap->cpu_at[HEAP_INDEX(slot)], heap_key(heap, slot));
	return slot;
}

static inline u32 heap_rise(struct cpu_heap *heap, u32 hole, u64 key)
{
	for (int i = 0; i < HEAP_DEPTH && hole; i++) {
		u32 parent = (hole - 1) / 2;

		if (!time_after(key, heap_key(heap, parent)))
			break;
		hole = heap_pull(heap, hole, parent);
	}
	return hole;
}

static inline u32 heap_sink(struct cpu_heap *heap, u32 hole, u64 key)
{
	for (int i = 0; i < HEAP_DEPTH; i++) {
		/* Read afresh: 6.18's verifier warns if it can narrow this at each step. */
		u32 size = *(volatile u32 *)&heap->size, child = 2 * hole + 1;

		if (child >= size)
			break;
		if (child + 1 < size)
			child += time_after(heap_key(heap, child + 1), heap_key(heap, child));
		if (!time_after(heap_key(heap, child), key))
			break;
		hole = heap_pull(heap, hole, child);
	}
	return hole;
}

static inline void heap_fill(struct cpu_heap *heap, u32 hole, u32 cpu, u64 key)
{
	u32 slot = heap_rise(heap, hole, key);

	heap_put(heap, slot == hole ? heap_sink(heap, hole, key) : slot, cpu, key);
}

/* Insert @cpu, or change its key. Needs the heap's lock. */
static inline void cpu_heap_set(struct cpu_heap *heap, u32 cpu, u64 key)
{
	u32 place = heap->place_of[HEAP_INDEX(cpu)];

	heap_fill(heap, place ? place - 1 : heap->size++, cpu, key);
}

/* Remove @cpu, if it is there. Needs the heap's lock. */
static inline void cpu_heap_clear(struct cpu_heap *heap, u32 cpu)
{
	u32 place = heap->place_of[HEAP_INDEX(cpu)], last;

	if (!place)
		return;
	heap->place_of[HEAP_INDEX(cpu)] = 0;
	last = --heap->size;
	if (place - 1 != last)
		heap_fill(heap, place - 1, heap->cpu_at[HEAP_INDEX(last)], heap_key(heap, last));
}

/*
 * The CPU with the latest key for @choice 0, then its children and theirs, or -1. Needs no lock:
 * during an update it may name the wrong CPU, so the caller checks what it is given.
 */
static inline s32 cpu_heap_find(const struct cpu_heap *heap, u32 choice)
{
	return choice < heap->size ? heap->cpu_at[HEAP_INDEX(choice)] : -1;
}
