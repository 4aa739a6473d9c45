/* SPDX-License-Identifier: GPL-2.0-only */
/* Every number that the policy was tuned with, and why. All are sized for real hardware. */
#pragma once

#include "portable.h"

/* The longest turn, by default. It gives hogs a fifth of EEVDF's switches. */
#define SLICE_NS (20 * MSEC)

/* A turn that others can afford to wait out, about EEVDF's own. */
#define SHORT_SLICE_NS (3 * MSEC)

/* Busy threads often spin for each other, so their process makes one step in each such turn. */
#define TEAM_SLICE_NS (2 * MSEC)

/* Running for this long makes the cost of a switch small by comparison. */
#define QUANTUM_NS (500 * USEC)

/* A waker that slept this soon after a wake-up was handing over. A cold cache costs as much. */
#define HANDOFF_NS (50 * USEC)

/* A sleeper saves up what its share comes to in this time: two frames at 60 Hz. */
#define CREDIT_NS (30 * MSEC)

/* Twice the longest slice that can be asked for, so only turns on loan are ever forgiven. */
#define MAX_DEBT_NS (200 * MSEC)

/* A task with this part of a CPU gets whole slices. Others' shrink, so a round stays as long. */
#define ROOMY_TASKS 4

/* How many queued tasks one callback looks at. It bounds the work, whatever the queue's length. */
#define BATCH 8

/* A task deals with its cgroups at most this often, which keeps them off quick switches. */
#define SETTLE_NS (4 * MSEC)

/* What a cgroup's averages span. A new weight has taken effect after three of these. */
#define METER_NS (32 * MSEC)

/* A wait this long earns a rescue. It leaves time for one within the promised second. */
#define STARVED_NS (700 * MSEC)

/* A CPU earns one rescue, of a tick at most, in this time. So rescues take a 25th of it at most. */
#define RESCUE_GAP_NS (100 * MSEC)

/* A few kernel threads in a row fit into the half of its limit that the watchdog's worker has. */
#define KTHREAD_WAIT_NS (100 * MSEC)

/* How soon a throttled task notices a signal or a raised quota. */
#define PARK_CHECK_NS (40 * MSEC)

/* Up to here a look at every CPU is faster than keeping the heap; see docs/benchmarks.md. */
#define SCAN_CPUS 4
