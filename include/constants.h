/* SPDX-License-Identifier: GPL-2.0-only */
/* The numbers that more than one part of the policy uses. All are sized for real hardware. */
#pragma once

#include "portable.h"

/* The longest default slice: one that others can afford to wait out, and about EEVDF's own. */
#define SLICE_NS (3 * MSEC)

/* Running for this long makes the cost of a switch, or of a cold cache, small by comparison. */
#define QUANTUM_NS (500 * USEC)

/* What is left of a turn is not worth running if it is this short. */
#define SLIVER_NS (QUANTUM_NS / 4)

/* A sleeper saves up what its share comes to in this time: two frames at 60 Hz. */
#define CREDIT_NS (30 * MSEC)

/* Twice the longest slice that can be asked for, so only time on a boost is ever forgiven. */
#define MAX_DEBT_NS (200 * MSEC)

/* What an average spans. A new cgroup weight has taken effect after three of these. */
#define METER_NS (32 * MSEC)

/* How many tasks or CPUs one search looks at. It bounds the work, however many there are. */
#define SEARCH_LIMIT 8

/* How many queued tasks one callback may move from one place in the queues to another. */
#define REQUEUE_LIMIT 64
/* How many tasks a walk of a queue passes that cannot move or run. */
#define WALK_LIMIT 512

/* Longer than any wait. It also keeps products of a time and a share within 64 bits. */
#define NEVER_NS (1ULL << 36)
