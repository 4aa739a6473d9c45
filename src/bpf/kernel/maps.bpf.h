/* SPDX-License-Identifier: GPL-2.0-only */
/* Ways to declare a map, and the counters. The probe uses these too, so they need no sched_ext. */
#pragma once

#include "../intf.h"

/* The loader sizes these to the machine. */
#define DEFINE_ARRAY(name, value_type, flags)                                                      \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);                                                  \
		__uint(map_flags, flags);                                                          \
		__uint(max_entries, 1);                                                            \
		__type(key, u32);                                                                  \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

/* Its entries are allocated on demand. */
#define DEFINE_HASH(name, value_type, entries)                                                     \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_HASH);                                                   \
		__uint(map_flags, BPF_F_NO_PREALLOC);                                              \
		__uint(max_entries, entries);                                                      \
		__type(key, u64);                                                                  \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct counters);
} counters SEC(".maps");

static __always_inline struct counters *my_counters(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&counters, &zero);
}

#define count_by(name, amount)                                                                     \
	do {                                                                                       \
		struct counters *mine = my_counters();                                             \
		if (mine)                                                                          \
			mine->name += (amount);                                                    \
	} while (0)

#define count(name) count_by(name, 1)
