/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Lock holders. While a task sleeps for a lock, a timer looks for the task that stands in its way,
 * and has that one's CPU boost it. The holder pays for it, and so does the waiter, which outlives
 * the boost. So threads that wait for each other gain nothing. Nothing is boosted unless somebody
 * has waited.
 */
#pragma once

#include "../kernel/locks.bpf.h"
#include "exit.bpf.h"

#define WATCHED 8

/* The pids that last went to sleep for a lock on one CPU. The timer reads it with no lock. */
struct lock_watch {
	struct bpf_timer timer;
	s32 waiters[WATCHED];
	u32 added;
	u32 armed;
};

DEFINE_ARRAY(lock_watches, struct lock_watch, 0);

/*
 * Its counterpart, contention_end, would run inside every contended spinlock of the kernel. So a
 * lock is remembered until the task has a sleep that cannot be for it.
 */
SEC("tp_btf/contention_begin")
int BPF_PROG(begin_contention, void *lock, unsigned int flags)
{
	struct task_ctx *t;

	if ((flags == LCB_F_MUTEX || flags == LCB_F_READ || flags == LCB_F_WRITE) &&
	    (t = task_ctx(bpf_get_current_task_btf()))) {
		t->boost.lock = (u64)lock;
		t->boost.lock_is_new = true;
		t->boost.lock_kind = flags == LCB_F_MUTEX ? LOCK_MUTEX : LOCK_RWSEM;
	}
	return 0;
}

/*
 * Ask for a boost for the task with @pid, if it waits. Only a @kernel lock takes it past its quota.
 * If @address is not 0, the task has to be there.
 */
__noinline bool ask_for_boost(s32 pid, u64 address, bool kernel, u64 now)
{
	struct task_struct *p = pid > 0 ? bpf_task_from_pid(pid) : NULL;
	struct allowance allowance;
	struct task_ctx *t;
	struct cpu_ctx *c;
	bool asked = false;

	if (!p)
		return false;
	if ((!address || address == (u64)p) && (t = task_ctx(p)) && (c = cpu_ctx(t->cpu)) &&
	    (t->state == STATE_WAITING || t->state == STATE_THROTTLED) &&
	    (!spend_quota(t->member.limiter, 0, &allowance, now) ||
	     (kernel && !allowance.overdrawn))) {
		WRITE_ONCE(c->boost.asked, pid);
		kick(c->id, SCX_KICK_PREEMPT);
		asked = true;
	}
	bpf_task_release(p);
	return asked;
}

static bool boost_blocker(const struct task_ctx *t, const struct blockers *b, u64 now)
{
	if (t->boost.lock_kind == LOCK_USER)
		return ask_for_boost(t->boost.owner, 0, false, now);
	/*
	 * A task that has been woken to take the lock goes first. Until it has run and asked for a
	 * handoff, the owner would take the lock again each time that it lets go.
	 */
	return ask_for_boost(task_struct_at(b->next)->pid, b->next, true, now) ||
	       ask_for_boost(task_struct_at(b->owner)->pid, b->owner, true, now);
}

/*
 * A program may sleep for long with a mutex held, and that needs no watching. So the owner is told
 * to start the watch of @cpu again when it wakes. The exchange orders that against its state.
 */
__noinline bool is_owner_awake(s32 pid, u32 cpu)
{
	struct task_struct *p = bpf_task_from_pid(pid);
	struct task_ctx *t;
	bool awake;

	if (!p)
		return false;
	if ((t = task_ctx(p)))
		__sync_lock_test_and_set(&t->boost.watched_by, cpu + 1);
	awake = t && (!(READ_ONCE(p->__state) & ~TASK_WAKING) || t->state > STATE_ASLEEP);
	bpf_task_release(p);
	return awake;
}

/* A kernel lock that nobody waits for was taken without a sleep, and may have been freed since. */
static __always_inline bool is_blocked(const struct task_ctx *t, struct blockers *b)
{
	if (t->boost.lock_kind == LOCK_USER)
		return is_owner_awake(t->boost.owner, t->cpu);
	if (t->boost.lock_kind)
		find_blockers(t->boost.lock, t->boost.lock_kind == LOCK_MUTEX, b);
	return task_struct_at(b->next)->pid > 0;
}

/*
 * Returns when to look again, or NEVER_NS. It looks less often the longer the holder has had no
 * boost, and in the end gives up. A holder that still needs them would be left to pay for those
 * that it has had, with the lock held.
 */
__noinline u64 help_waiter(s32 pid, u64 now)
{
	struct task_struct *p = pid ? bpf_task_from_pid(pid) : NULL;
	u64 delay_ns = NEVER_NS, quiet_ns;
	struct blockers b = {};
	struct task_ctx *t;
	struct cpu_ctx *c;

	if (!p)
		return NEVER_NS;
	if ((t = task_ctx(p)) && (c = cpu_ctx(t->cpu)) && t->state == STATE_ASLEEP &&
	    (quiet_ns = time_delta(now, time_later(t->since, t->boost.lent_at))) < STARVED_NS &&
	    is_blocked(t, &b)) {
		delay_ns = at_least(quiet_ns / 4, QUANTUM_NS);
		if (can_lend(&t->account, level_of(c), t->boost.lent_ns, !nr_runnable(c)) &&
		    !is_over_quota(p, t, now) && boost_blocker(t, &b, now)) {
			t->boost.lent_ns += QUANTUM_NS;
			t->boost.lent_at = now;
			count(loans);
		}
	}
	bpf_task_release(p);
	return delay_ns;
}

static __always_inline void watch_locks_in(struct lock_watch *watch, u64 delay_ns)
{
	if (may_interrupt() && !__sync_lock_test_and_set(&watch->armed, true) && has_timers &&
	    bpf_timer_start(&watch->timer, delay_ns, 0)) {
		WRITE_ONCE(watch->armed, false);
		complain(NOTICE_NO_TIMER);
	}
}

static __always_inline void check_locks(struct lock_watch *watch)
{
	u64 now = clock_now(), delay_ns = NEVER_NS;

	__sync_lock_test_and_set(&watch->armed, false);
	for (int i = 0; i < WATCHED; i++)
		delay_ns = at_most(delay_ns, help_waiter(READ_ONCE(watch->waiters[i]), now));
	if (delay_ns != NEVER_NS)
		watch_locks_in(watch, at_most(delay_ns, SLICE_NS));
}

static int on_lock_timer(void *map, int *cpu, struct lock_watch *watch)
{
	check_locks(watch);
	return 0;
}

/* Without timers, the tick looks. */
static __always_inline void locks_tick(u32 cpu)
{
	struct lock_watch *watch;

	if (!has_timers && (watch = bpf_map_lookup_elem(&lock_watches, &cpu)) && watch->armed)
		check_locks(watch);
}

/*
 * @mutex is the pthread mutex that @p waits for, if that is its lock. The owner's field is 0 for an
 * instant at each end of a hold, where the owner may have been stopped. The best guess is then the
 * thread that @p last waited for at that address.
 */
__noinline int watch_lock(struct task_struct *p __arg_trusted, struct task_ctx *t __arg_nonnull,
			  u32 cpu, u64 mutex)
{
	struct lock_watch *watch = bpf_map_lookup_elem(&lock_watches, &cpu);
	bool watched = false;
	s32 tid;

	if (!watch)
		return 0;
	if (mutex) {
		if ((tid = user_mutex_owner(p, mutex)) || mutex != t->boost.lock)
			t->boost.owner = thread_called(p, tid);
		t->boost.lock = mutex;
		if (!t->boost.owner)
			return 0;
		t->boost.lock_kind = LOCK_USER;
	}
	for (int i = 0; i < WATCHED; i++)
		watched |= watch->waiters[i] == p->pid;
	if (!watched)
		WRITE_ONCE(watch->waiters[watch->added++ % WATCHED], p->pid);
	watch_locks_in(watch, QUANTUM_NS);
	return 0;
}

static __always_inline void locks_sleep(struct task_struct *p, struct task_ctx *t,
					const struct cpu_ctx *c)
{
	u64 mutex = awaited_user_mutex(p);

	if (t->boost.lock_kind && !t->boost.lock_is_new && !may_sleep_for_lock(p))
		t->boost.lock_kind = LOCK_NONE;
	t->boost.lock_is_new = false;
	if (t->boost.lock_kind || mutex)
		watch_lock(p, t, c->id, t->boost.lock_kind ? 0 : mutex);
}

__noinline int resume_watch(struct task_ctx *t __arg_nonnull)
{
	u32 cpu = __sync_lock_test_and_set(&t->boost.watched_by, 0) - 1;
	struct lock_watch *watch = bpf_map_lookup_elem(&lock_watches, &cpu);

	if (watch)
		watch_locks_in(watch, QUANTUM_NS);
	return 0;
}

/* Before the account returns to its CPU @home. A boost cannot have outlasted the sleep. */
static __always_inline void locks_wake(struct task_ctx *t, u64 now)
{
	const struct cpu_ctx *home;

	if (READ_ONCE(t->boost.watched_by))
		resume_watch(t);
	if (t->boost.lock_kind == LOCK_USER)
		t->boost.lock_kind = LOCK_NONE;
	if (t->boost.lent_ns && (home = cpu_ctx(t->cpu))) {
		account_pay(&t->account, level_of(home),
			    at_most(t->boost.lent_ns, time_delta(now, t->since + QUANTUM_NS)));
		t->boost.lent_ns = 0;
	}
}
