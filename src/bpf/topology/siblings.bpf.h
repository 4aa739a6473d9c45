/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The threads of a core slow each other. So idle work keeps off the sibling of a task that is under
 * its share and has a long burst to finish. It keeps every other CPU, and a rescue still runs.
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

/* @t begins a slice on @c, or with NULL the CPU has lost its task. */
static __always_inline void siblings_update(const struct task_ctx *t, struct cpu_ctx *c)
{
	bool wants = has_smt && t && wants_whole_core(&t->account, level_of(c), rank_of(t));
	struct cpu_ctx *sibling;

	if (!has_smt || wants == c->topology.wants_core || !(sibling = sibling_of(c)))
		return;
	WRITE_ONCE(c->topology.wants_core, wants);
	if (wants && sibling->shown.running && sibling->shown.hold.rank == RANK_IDLE)
		kick(sibling->id, SCX_KICK_PREEMPT);
	else if (!wants && !sibling->shown.running && nr_runnable(sibling))
		kick(sibling->id, SCX_KICK_IDLE);
}
