/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the policy needs in order to compile both for BPF and for the host.
 *
 * Times and virtual times wrap, so they are only ever compared and subtracted through the time
 * helpers. The scheduler gets those from the scx headers; the host and the probe get these.
 */
#pragma once

#ifndef __bpf__
#include <stdbool.h>
#include <stdint.h>

#ifndef __always_inline
#define __always_inline inline
#endif

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int32_t s32;
typedef int64_t s64;
#endif

#ifndef __SCX_COMMON_BPF_H
static inline bool time_before(u64 a, u64 b)
{
	return (s64)(a - b) < 0;
}

static inline bool time_after(u64 a, u64 b)
{
	return time_before(b, a);
}

/* How long after @before is @after? Never negative. */
static inline s64 time_delta(u64 after, u64 before)
{
	return time_after(after, before) ? (s64)(after - before) : 0;
}
#endif

#define USEC 1000ULL
#define MSEC 1000000ULL

static inline u64 time_later(u64 a, u64 b)
{
	return time_after(a, b) ? a : b;
}

static inline u64 time_earlier(u64 a, u64 b)
{
	return time_before(a, b) ? a : b;
}

/* time_delta() with a sign. */
static inline s64 time_offset(u64 a, u64 b)
{
	return (s64)(a - b);
}

/* For durations and counts, which do not wrap. */
static inline u64 at_most(u64 value, u64 limit)
{
	return value < limit ? value : limit;
}

static inline u64 at_least(u64 value, u64 limit)
{
	return value > limit ? value : limit;
}

/* Between -@limit and @limit. */
static inline s64 within(s64 value, s64 limit)
{
	return at_most(time_delta(value, -limit), 2 * limit) - limit;
}
