/* SPDX-License-Identifier: GPL-2.0-only */
/* What speed to ask of schedutil, on the kernel's scale of 0 to 1024. */
#pragma once

#include "constants.h"

#define FULL_SPEED 1024
/* Two ticks at 250 Hz: quick to react, and long enough to hold more than one burst. */
#define SPEED_WINDOW_NS (8 * MSEC)

/*
 * Ask for the part of the @current speed that was used; schedutil adds a quarter. A CPU that was
 * never idle cannot say how much more it needs, so it asks for all. Rise at once and fall slowly,
 * or the gap between two frames would slow the next one down.
 */
static inline u32 speed_request(u32 previous, u32 current, u64 busy_ns, u64 window_ns)
{
	u64 used;

	if (busy_ns >= window_ns - window_ns / 16)
		return FULL_SPEED;
	used = at_most(busy_ns * current / window_ns, FULL_SPEED);
	return used >= previous ? used : (3 * previous + used) / 4;
}

/*
 * The same for a task that ran for @ran_ns and slept for @slept_ns. However long it sleeps, it asks
 * for enough to finish a burst within the window.
 */
static inline u32 task_speed(u32 previous, u32 current, u64 ran_ns, u64 slept_ns)
{
	u64 window_ns = at_least(at_most(ran_ns + slept_ns, SPEED_WINDOW_NS), 1);

	return speed_request(previous, current, ran_ns, window_ns);
}
