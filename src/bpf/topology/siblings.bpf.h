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
