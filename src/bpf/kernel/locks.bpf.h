/* SPDX-License-Identifier: GPL-2.0-only */
/* Who stands in the way of a task that waits for a lock. */
#pragma once

#include "base.bpf.h"

/* The flags of the contention_begin tracepoint, for the locks that sleep and name their owner. */
#define LCB_F_READ 0x02
#define LCB_F_WRITE 0x04
#define LCB_F_MUTEX 0x20
#define OWNER_FLAGS 7UL
#define RWSEM_WAITER_FLAGS 6UL

/* How a pthread mutex of glibc's begins. Its other locks, such as malloc's, have only the first. */
struct user_mutex {
	s32 lock;
	u32 count;
	s32 owner;
	u32 users_and_kind[2]; /* a 32-bit program has them the other way round */
};

/* The types of mutex, and the flags for elision. */
#define PLAIN_MUTEX_KINDS 0x303

/* From 6.13. Without it, only owners in the initial pid namespace are found. */
struct task_struct *bpf_task_from_vpid(s32 vpid) __ksym __weak;

/* Older kernels keep the waiters in a list. */
struct mutex___list {
	struct list_head wait_list;
} __attribute__((preserve_access_index));

struct rw_semaphore___list {
	struct list_head wait_list;
} __attribute__((preserve_access_index));

/* The addresses of tasks that may stand in a waiter's way. Any other number finds no task. */
struct blockers {
	u64 next; /* the first in the lock's queue */
	u64 owner;
};

static void *first_entry(struct list_head *list)
{
	struct list_head *first = BPF_CORE_READ(list, next);

	return first == list ? NULL : first;
}

static void find_mutex_blockers(struct mutex *mutex, struct blockers *out)
{
	struct mutex_waiter *first;

	if (bpf_core_field_exists(mutex->first_waiter))
		first = BPF_CORE_READ(mutex, first_waiter);
	else
		first = first_entry(&((struct mutex___list *)mutex)->wait_list);
	out->next = (u64)BPF_CORE_READ(first, task);
	out->owner = BPF_CORE_READ(mutex, owner.counter) & ~OWNER_FLAGS;
}

/* Of several readers, only the last to have come is known. */
static void find_rwsem_blockers(struct rw_semaphore *rwsem, struct blockers *out)
{
	struct rwsem_waiter *first;

	if (bpf_core_field_exists(rwsem->first_waiter))
		first = BPF_CORE_READ(rwsem, first_waiter);
	else
		first = first_entry(&((struct rw_semaphore___list *)rwsem)->wait_list);
	out->next = (u64)BPF_CORE_READ(first, task);
	if (BPF_CORE_READ(rwsem, count.counter) & ~RWSEM_WAITER_FLAGS)
		out->owner = BPF_CORE_READ(rwsem, owner.counter) & ~OWNER_FLAGS;
}

/* PREEMPT_RT builds both kinds on rt_mutex, which has a priority inheritance of its own. */
static void find_blockers(u64 lock, bool is_mutex, struct blockers *out)
{
	if (!bpf_core_field_exists(struct mutex, owner))
		return;
	if (is_mutex)
		find_mutex_blockers((void *)lock, out);
	else
		find_rwsem_blockers((void *)lock, out);
}

/* The thread id in what may be a pthread mutex of the current task @p, or 0. */
static s32 user_mutex_owner(const struct task_struct *p, u64 address)
{
	struct user_mutex mutex = {};
	bool swapped = in_32_bit_call(p);
	u32 users, kind;

	bpf_probe_read_user(&mutex, sizeof(mutex), (void *)address);
	users = swapped ? mutex.users_and_kind[1] : mutex.users_and_kind[0];
	kind = swapped ? mutex.users_and_kind[0] : mutex.users_and_kind[1];
	return users == 1 && !(kind & ~PLAIN_MUTEX_KINDS) ? mutex.owner : 0;
}

/* The pid of the thread of @p, the current task, that it knows as @tid; or 0. */
static s32 thread_called(const struct task_struct *p, s32 tid)
{
	struct task_struct *thread = bpf_ksym_exists(bpf_task_from_vpid) ? bpf_task_from_vpid(tid)
									 : bpf_task_from_pid(tid);
	s32 pid;

	if (!thread)
		return 0;
	pid = thread->tgid == p->tgid ? thread->pid : 0;
	bpf_task_release(thread);
	return pid;
}
