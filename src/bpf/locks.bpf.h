/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Lock holders. A task with a low weight or a spent quota can be left waiting for a second, and so
 * can everyone who needs a lock that it holds.
 *
 * So while a task sleeps for a lock, a timer looks for the task that stands in its way, and has
 * that one's CPU lend it a turn. The loan ends when the borrower wakes another, which is when it
 * lets go, and is charged like any other time. Nothing is lent unless somebody has waited.
 */
#pragma once

#include "arch.bpf.h"
#include "task.bpf.h"

/* The flags of the contention_begin tracepoint, for the locks that sleep and name their owner. */
#define LCB_F_READ 0x02
#define LCB_F_WRITE 0x04
#define LCB_F_MUTEX 0x20
#define OWNER_FLAGS 7UL
#define RWSEM_WAITER_FLAGS 6UL

/* Half the limit on debt, so that no loan is forgiven. */
#define MAX_LOAN_NS (MAX_DEBT_NS / 2)

/* Where in a pthread mutex glibc keeps the owner's thread id. */
#define MUTEX_OWNER_OFFSET 8

/* From 6.13. Without it, only owners in the initial pid namespace are found. */
struct task_struct *bpf_task_from_vpid(s32 vpid) __ksym __weak;

/* The tasks that last went to sleep for a lock on one CPU. The timer reads it with no lock. */
struct lock_watch {
	struct bpf_timer timer;
	u64 waiters[BATCH];
	u32 added;
	u32 armed;
};

DEFINE_ARRAY(lock_watches, struct lock_watch, 0);

/* Older kernels keep the waiters in a list. */
struct mutex___list {
	struct list_head wait_list;
} __attribute__((preserve_access_index));

struct rw_semaphore___list {
	struct list_head wait_list;
} __attribute__((preserve_access_index));

SEC("tp_btf/contention_begin")
int BPF_PROG(note_contention, void *lock, unsigned int flags)
{
	struct task_ctx *t;

	if ((flags == LCB_F_MUTEX || flags == LCB_F_READ || flags == LCB_F_WRITE) &&
	    (t = task_ctx(bpf_get_current_task_btf()))) {
		t->lock.address = (u64)lock;
		t->lock.kind = flags == LCB_F_MUTEX ? LOCK_MUTEX : LOCK_RWSEM;
	}
	return 0;
}

/* The addresses of tasks that may stand in a waiter's way. Any other number finds no task. */
struct blockers {
	u64 next; /* the first in the lock's queue */
	u64 owner;
};

static void find_mutex_blockers(struct mutex *mutex, struct blockers *out)
{
	struct mutex_waiter *first;

	if (bpf_core_field_exists(mutex->first_waiter))
		first = BPF_CORE_READ(mutex, first_waiter);
	else
		first = (void *)BPF_CORE_READ((struct mutex___list *)mutex, wait_list.next);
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
		first = (void *)BPF_CORE_READ((struct rw_semaphore___list *)rwsem, wait_list.next);
	out->next = (u64)BPF_CORE_READ(first, task);
	if (BPF_CORE_READ(rwsem, count.counter) & ~RWSEM_WAITER_FLAGS)
		out->owner = BPF_CORE_READ(rwsem, owner.counter) & ~OWNER_FLAGS;
}

static void find_blockers(const struct task_ctx *t, struct blockers *out)
{
	if (t->lock.kind == LOCK_USER)
		out->owner = t->lock.address;
	/* PREEMPT_RT builds both on rt_mutex, which has a priority inheritance of its own. */
	else if (!bpf_core_field_exists(struct mutex, owner))
		return;
	else if (t->lock.kind == LOCK_MUTEX)
		find_mutex_blockers((void *)t->lock.address, out);
	else
		find_rwsem_blockers((void *)t->lock.address, out);
}

/* Ask for a loan to the task at @address, if it waits, and owes less than @limit_ns. */
__noinline bool ask_for_loan(u64 address, u64 limit_ns)
{
	struct task_ctx *t = task_at(address);
	struct cpu_ctx *c;

	if (!t || (t->life != LIFE_QUEUED && t->life != LIFE_PARKED) || !(c = cpu_ctx(t->cpu)) ||
	    !can_borrow(&t->account, level_of(c), limit_ns))
		return false;
	WRITE_ONCE(c->asked.favourite, bpf_core_cast((void *)address, struct task_struct)->pid);
	kick(c->id, SCX_KICK_PREEMPT);
	return true;
}

/*
 * A waiter that ran on a loan has no claim to pass on until it has paid that back, or two of them
 * would keep each other running. An idle CPU clears the debt.
 */
static bool lives_on_loans(const struct task_ctx *t)
{
	const struct cpu_ctx *c = cpu_ctx(t->cpu);

	return t->account.priority == PRIORITY_LOAN &&
	       (t->member.limited ||
		(c && nr_runnable(c) && !is_eligible(&t->account, level_of(c))));
}

/* Returns when to look again, which is less often the longer it takes, or NEVER_NS. */
__noinline u64 help_waiter(u64 address, u64 now)
{
	struct task_ctx *t = task_at(address);
	struct blockers blockers = {};
	u64 wait_ns;

	if (!t || t->life != LIFE_ASLEEP || t->lock.kind == LOCK_NONE)
		return NEVER_NS;
	wait_ns = time_delta(now, t->since);
	if (wait_ns > STARVED_NS)
		return NEVER_NS;
	find_blockers(t, &blockers);
	/*
	 * A task that has been woken to take the lock goes first. Until it has run and asked for a
	 * handoff, the owner would take the lock again each time that it lets go.
	 */
	if (!lives_on_loans(t) &&
	    (ask_for_loan(blockers.next, MAX_LOAN_NS) || ask_for_loan(blockers.owner, MAX_LOAN_NS)))
		count(loans);
	return at_least(wait_ns / 4, QUANTUM_NS);
}

static void watch_locks_in(struct lock_watch *watch, u64 delay_ns)
{
	if (!__sync_lock_test_and_set(&watch->armed, true) &&
	    bpf_timer_start(&watch->timer, delay_ns, 0)) {
		WRITE_ONCE(watch->armed, false);
		count(degraded);
	}
}

static void add_waiter(struct lock_watch *watch, u64 address)
{
	for (int i = 0; i < BATCH; i++) {
		if (watch->waiters[i] == address)
			return;
	}
	WRITE_ONCE(watch->waiters[watch->added++ % BATCH], address);
}

static int check_locks(void *map, int *cpu, struct lock_watch *watch)
{
	u64 now = clock_now(), delay_ns = NEVER_NS;

	__sync_lock_test_and_set(&watch->armed, false);
	for (int i = 0; i < BATCH; i++)
		delay_ns = at_most(delay_ns, help_waiter(READ_ONCE(watch->waiters[i]), now));
	if (delay_ns != NEVER_NS)
		watch_locks_in(watch, at_most(delay_ns, SHORT_SLICE_NS));
	return 0;
}

/*
 * The word may be anything, so only a thread of the same process is believed. It is 0 for an
 * instant at each end of a hold, where the owner may have been stopped. The best guess is then the
 * thread that @p last waited for.
 */
static void note_user_owner(struct task_struct *p, struct task_ctx *t, u64 mutex)
{
	struct task_struct *owner;
	s32 tid;

	if (bpf_probe_read_user(&tid, sizeof(tid), (void *)mutex + MUTEX_OWNER_OFFSET))
		return;
	tid = tid ?: t->lock.last_owner;
	if (tid <= 0)
		return;
	owner = bpf_ksym_exists(bpf_task_from_vpid) ? bpf_task_from_vpid(tid)
						    : bpf_task_from_pid(tid);
	if (!owner)
		return;
	if (owner->tgid == p->tgid)
		t->lock = (struct task_lock){ (u64)owner, LOCK_USER, tid, false };
	bpf_task_release(owner);
}

static bool is_in_iowait(const struct task_struct *task)
{
	return BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait);
}

/* @p goes to sleep on @c, perhaps for a lock. */
static __always_inline void note_sleep(struct task_struct *p, struct task_ctx *t,
				       const struct cpu_ctx *c)
{
	struct lock_watch *watch;
	u32 cpu = c->id;
	u64 mutex;

	t->lock.in_iowait = (p->__state & TASK_UNINTERRUPTIBLE) && is_in_iowait(p);
	if (!(p->__state & TASK_UNINTERRUPTIBLE)) {
		t->lock.kind = LOCK_NONE;
		if ((mutex = awaited_user_mutex(p)))
			note_user_owner(p, t, mutex);
	}
	if (t->lock.kind == LOCK_NONE || !(watch = bpf_map_lookup_elem(&lock_watches, &cpu)))
		return;
	add_waiter(watch, (u64)p);
	watch_locks_in(watch, QUANTUM_NS);
}

/*
 * A page lock names no owner, and each of its waiters wakes the next. Behind a long queue each of
 * those steps would take a second. A wait for I/O that another task ends is such a step.
 */
__noinline int pass_page_lock(struct task_ctx *t __arg_nonnull,
			      const struct cpu_ctx *c __arg_nonnull, u64 now)
{
	if (nr_runnable(c) > BATCH && !(bpf_get_current_task_btf()->flags & PF_KTHREAD) &&
	    can_borrow(&t->account, level_of(c), slice_ns) &&
	    !(t->member.limited && group_is_throttled(t->member.group, now))) {
		account_lend(&t->account);
		count(loans);
	}
	return 0;
}

static __always_inline void note_wakeup(struct task_ctx *t, const struct cpu_ctx *c,
					enum cause cause, u64 now)
{
	if (t->lock.in_iowait && cause != CAUSE_INTERRUPT)
		pass_page_lock(t, c, now);
	if (t->lock.kind == LOCK_USER)
		t->lock.kind = LOCK_NONE;
}

/* The task that runs on @here has a loan, and has just woken another. */
static void end_loan(struct cpu_ctx *here)
{
	struct task_ctx *t = task_at(here->turn.task);

	if (t)
		account_end_turn(&t->account);
	kick(here->id, SCX_KICK_PREEMPT);
}

static s32 locks_init(void)
{
	u32 i;

	bpf_for(i, 0, nr_cpus) {
		u32 cpu = i;
		struct lock_watch *watch = bpf_map_lookup_elem(&lock_watches, &cpu);

		if (!watch || bpf_timer_init(&watch->timer, &lock_watches, CLOCK_MONOTONIC) ||
		    bpf_timer_set_callback(&watch->timer, check_locks))
			return -ENOMEM;
	}
	return 0;
}
