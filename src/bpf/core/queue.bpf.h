/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Where tasks wait. Each CPU has a queue in order of their keys. Each LLC lists its CPUs that have
 * a waiter which is worth moving: a CPU lists itself, and whoever finds nothing there strikes it
 * off.
 */
#pragma once

#include "task.bpf.h"

/* What the kernel is told. It is a backstop, which ends a turn if the tick and the timer do not. */
#define KERNEL_SLICE_NS (slice_ns + 20 * MSEC)

static __always_inline u64 queue_of(const struct cpu_ctx *c)
{
	return c->id;
}

static __always_inline u64 throttled_queue_of(const struct cpu_ctx *c)
{
	return MAX_CPUS + c->id;
}

static __always_inline u64 queue_for(const struct task_ctx *t, const struct cpu_ctx *c)
{
	return t->state == STATE_THROTTLED ? throttled_queue_of(c) : queue_of(c);
}

static __always_inline bool has_queued(const struct cpu_ctx *c)
{
	return scx_bpf_dsq_nr_queued(queue_of(c)) > 0 ||
	       scx_bpf_dsq_nr_queued(throttled_queue_of(c)) > 0;
}

/* Has @c begun to go offline with tasks in its queues? */
static __always_inline bool is_stranded(const struct cpu_ctx *c)
{
	return is_in_transit(c->id) && has_queued(c);
}

static __always_inline u64 *list_word(struct llc *llc, u32 member)
{
	return &llc->listed[member / 64 % LLC_WORDS];
}

static __always_inline void enlist(const struct cpu_ctx *c)
{
	struct llc *llc = llc_at(c->place.llc);
	u64 bit = 1ULL << c->place.member % 64;

	if (llc && !(READ_ONCE(*list_word(llc, c->place.member)) & bit))
		__sync_fetch_and_or(list_word(llc, c->place.member), bit);
}

/*
 * The CPUs that @p may use, modulo 64. A CPU shows these for all its waiters. Otherwise every CPU
 * would walk through a crowd that is confined elsewhere, and all would queue for that queue's lock.
 */
__noinline u64 affinity_bits(struct task_struct *p __arg_trusted)
{
	u64 bits = p->nr_cpus_allowed == nr_cpus ? ~0ULL : 0;

	for (u32 i = 0; i * 64 < nr_cpus; i++)
		bits |= p->cpus_ptr->bits[i];
	return bits;
}

/* A waiter adds its bits when it is queued. They go here, under the run queue lock. */
__noinline int recount_usable(struct cpu_ctx *c __arg_nonnull)
{
	struct budget budget = { WALK_LIMIT };
	struct task_struct *p;
	u64 bits = 0;

	bpf_for_each(scx_dsq, p, queue_of(c), 0) {
		if (!~(bits |= affinity_bits(p)) || !spend(&budget))
			break;
	}
	WRITE_ONCE(c->shown.usable, bits);
	return 0;
}

static __always_inline bool any_listed(u32 index)
{
	const struct llc *llc = llc_at(index);
	u64 any = 0;

	for (int i = 0; llc && i < LLC_WORDS; i++)
		any |= READ_ONCE(llc->listed[i]);
	return any;
}

/* The first member from @from on, going round, that is listed; or -1. */
__noinline s32 next_member(u32 index, u32 from)
{
	struct llc *llc = llc_at(index);

	for (u32 i = 0; llc && i <= LLC_WORDS; i++) {
		u32 first = (from / 64 + i) % LLC_WORDS * 64;
		u64 word = READ_ONCE(*list_word(llc, first)) & ~0ULL << (i ? 0 : from % 64);

		if (word)
			return first + ctzll(word);
	}
	return -1;
}

/* The CPU of a listed @member, or -1 if it turns out to have no waiter. */
__noinline s32 listed_cpu(u32 index, u32 member)
{
	const struct llc_shape *shape = llc_shape(index);
	struct llc *llc = llc_at(index);
	struct cpu_ctx *c;
	u64 word;

	if (!shape || !llc || !(c = cpu_ctx(shape->cpus[HEAP_INDEX(member)])))
		return -1;
	if (has_waiters(c))
		return c->id;
	/* It may have just found itself listed. Only an atomic whose result is used is a barrier.
	 */
	word = __sync_fetch_and_and(list_word(llc, member), ~(1ULL << member % 64));
	barrier_var(word);
	if (has_waiters(c))
		enlist(c);
	return -1;
}

/* May a waiter of @from, which may be NULL, come to @c? */
static __always_inline bool has_waiter_for(const struct cpu_ctx *from, const struct cpu_ctx *c)
{
	return from && from->id != c->id && READ_ONCE(from->shown.usable) >> (u32)c->id % 64 & 1;
}

/*
 * Have @cpu look for work on @c first. Returns whether it is still free to.
 *
 * No call is lost. A pinned or real-time wakee claims no CPU, so it may get an idle one that has
 * been claimed. That passes the call on as it leaves idle. If the call comes too late for that, the
 * exchange makes sure that the caller sees the wakee.
 */
static bool ask_to_pull(s32 cpu, const struct cpu_ctx *c, u64 flags)
{
	struct cpu_ctx *other = cpu_ctx(cpu);

	if (other && other != c)
		__sync_lock_test_and_set(&other->shown.pull, c->id + 1);
	kick(cpu, flags);
	return other && !is_held(other) && !is_away(other);
}

/* Returns the CPU that has asked, if any has. */
static __always_inline struct cpu_ctx *take_pull_request(struct cpu_ctx *c)
{
	if (!READ_ONCE(c->shown.pull))
		return NULL;
	WRITE_ONCE(c->shown.claimed, false);
	return cpu_ctx(__sync_lock_test_and_set(&c->shown.pull, 0) - 1);
}

/* Move @p, which @it can reach, to @queue. Only from a CPU's own dispatch(). */
static __always_inline bool move_to_queue(struct bpf_iter_scx_dsq *it, struct task_struct *p,
					  u64 queue, u64 key)
{
	scx_bpf_dsq_move_set_vtime(it, key);
	return scx_bpf_dsq_move_vtime(it, p, queue, 0);
}
