/* SPDX-License-Identifier: GPL-2.0-only */
/* What a task's saved registers say about the system call that it is in. */
#pragma once

#include "base.bpf.h"

/* How glibc waits for a plain pthread mutex. */
#define FUTEX_WAIT_PRIVATE 128
#define MUTEX_CONTENDED 2

#define TS_COMPAT 2

static __always_inline bool in_system_call(struct task_struct *p)
{
	struct pt_regs *regs = (void *)bpf_task_pt_regs(p);

#if defined(__TARGET_ARCH_x86)
	return (s64)regs->orig_ax >= 0;
#elif defined(__TARGET_ARCH_arm64)
	return regs->syscallno >= 0;
#else
	return regs;
#endif
}

/* An i386 program has its own numbers for system calls, and its own registers for their arguments.
 */
static __always_inline bool in_32_bit_call(const struct task_struct *p)
{
#if defined(__TARGET_ARCH_x86)
	return p->thread_info.status & TS_COMPAT;
#else
	return !p;
#endif
}

/* The user address of the pthread mutex that @p is in a system call to wait for, or 0. */
static __always_inline u64 awaited_user_mutex(struct task_struct *p)
{
	struct pt_regs *regs = (void *)bpf_task_pt_regs(p);

#if defined(__TARGET_ARCH_x86)
	if (in_32_bit_call(p)) {
		if ((regs->orig_ax == 240 || regs->orig_ax == 422) &&
		    (u32)regs->cx == FUTEX_WAIT_PRIVATE && (u32)regs->dx == MUTEX_CONTENDED)
			return (u32)regs->bx;
	} else if (regs->orig_ax == 202 && regs->si == FUTEX_WAIT_PRIVATE &&
		   (u32)regs->dx == MUTEX_CONTENDED) {
		return regs->di;
	}
#elif defined(__TARGET_ARCH_arm64)
	if (regs->syscallno == 98 && regs->regs[1] == FUTEX_WAIT_PRIVATE &&
	    (u32)regs->regs[2] == MUTEX_CONTENDED)
		return regs->orig_x0;
#else
	(void)regs;
#endif
	return 0;
}
