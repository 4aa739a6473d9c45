/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The threads of a core slow each other. So idle work keeps off the sibling of an urgent task that
 * has a long burst to finish, but for no longer than that task could have kept it waiting.
 */
#pragma once

#include "../cgroup/member.bpf.h"

static __always_inline struct cpu_ctx *sibling_of(const struct cpu_ctx *c)
{
	return has_smt && c->place.sibling != c->id ? cpu_ctx(c->place.sibling) : NULL;
}

static __always_inline bool sibling_wants_core(const struct cpu_ctx *c)
{
	const struct cpu_ctx *sibling = sibling_of(c);

	return sibling && READ_ONCE(sibling->topology.wants_core);
}

/* Does @t, which has waited from @since, have to keep off @c? */
static __always_inline bool keeps_off(const struct task_ctx *t, const struct cpu_ctx *c, u64 since,
				      u64 now)
{
	return has_smt && rank_with(&t->account, rank_of(t)) == RANK_IDLE &&
	       time_before(now, since + POOL_NS) && sibling_wants_core(c);
}

/* @t begins a turn on @c, or with NULL the CPU has lost its task. */
static __always_inline void siblings_update(const struct task_ctx *t, struct cpu_ctx *c)
{
	bool wants = has_smt && t && wants_whole_core(&t->account, rank_of(t));
	struct cpu_ctx *sibling;

	if (!has_smt || wants == c->topology.wants_core || !(sibling = sibling_of(c)))
		return;
	WRITE_ONCE(c->topology.wants_core, wants);
	if (wants && is_running(sibling) && sibling->shown.turn.rank == RANK_IDLE)
		kick(sibling->id, SCX_KICK_PREEMPT);
	else if (!wants && sibling->shown.state == CPU_RESTING)
		kick(sibling->id, SCX_KICK_IDLE);
}

static __always_inline bool is_starved(struct task_struct *p)
{
	const struct task_ctx *t = task_ctx(p);

	return t && t->state == STATE_WAITING && time_after(clock_now(), t->since + STARVED_NS);
}

/*
 * Under core scheduling, should the task on @sibling run and that on @c not, if their cookies
 * differ? Each level says how much its CPU's tasks have had for their shares, so the CPU that is
 * behind goes first. Their one lock is held.
 */
static __always_inline bool gives_up_core(struct cpu_ctx *c, const struct cpu_ctx *sibling)
{
	s64 lead_vt = time_offset(level_of(c) + c->topology.core_offset,
				  level_of(sibling) + sibling->topology.core_offset);
	s64 kept_vt = bounded_lead_vt(lead_vt, load_of(c), load_of(sibling));

	c->topology.core_offset += kept_vt - lead_vt;
	return kept_vt > 0;
}

/*
 * Kernels before the autumn of 2026 pass the tasks the other way round. All of them want to know
 * whether the sibling's task beats that of the CPU that is picking.
 */
bool BPF_STRUCT_OPS(now_core_sched_before, struct task_struct *a, struct task_struct *b)
{
	bool a_is_own = cpu_of(a) == bpf_get_smp_processor_id();
	struct task_struct *own = a_is_own ? a : b, *other = a_is_own ? b : a;
	struct cpu_ctx *c = cpu_ctx(cpu_of(own)), *sibling = cpu_ctx(cpu_of(other));

	if (!c || !sibling || cpu_of(a) == cpu_of(b))
		return false;
	if (is_starved(own) != is_starved(other))
		return is_starved(other);
	return gives_up_core(c, sibling);
}
