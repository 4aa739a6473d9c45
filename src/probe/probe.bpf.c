// SPDX-License-Identifier: GPL-2.0-only
/*
 * What tasks get under any scheduler, as the kernel's tracepoints show it. For --observe it fills
 * the same maps as scx_now does. For --compare it keeps tallies, so that neither side is judged by
 * its own counters. A switch writes only to its two tasks and to its own CPU.
 */
#include "vmlinux.h"
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "../bpf/trace/table.bpf.h"
#include "weight.h"

#define MAX_RT_PRIO 100
#define NICE_0_PRIO 120
#define TASK_RUNNING 0
#define SCHED_BATCH 3
#define SCHED_IDLE 5
/* How far up it looks for the quota that has run out. */
#define DEEPEST_QUOTA 16
#define SEATS 16384

char _license[] SEC("license") = "GPL";

const volatile bool comparing;
/* A comparison is only of the threads and processes in @chosen. */
const volatile bool has_chosen;

/* The number of a comparison's round, or 0 between rounds. */
u64 measuring;

struct waiter {
	u64 since;   /* 0 while it is not waiting */
	u64 lost_ns; /* all the time since it woke that it could have run and did not */
	u64 woke_in; /* the round of that wake-up, or 0 */
	u64 charged_ns;
	u64 burst_ns; /* run since it woke */
	u32 ran_on;   /* one more than the CPU */
	bool woken;   /* it has not run since it woke */
	bool throttled;
	struct ledger ledger;
	u64 seated; /* the pid that has this seat, or 0 if it is free or is none */
};

struct cpu_state {
	u64 charged_at;
	u64 started_at; /* when the current task came */
	u64 calls;	/* that it has made */
	/* The last task that had this CPU for long. */
	u64 held_at;
	u64 held_ns;
	bool held_by_real_time;
	struct task_name holder;
};

/* By pid. A look into a hash is a third of the cost of a switch, so most tasks have a seat. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SEATS);
	__type(key, u32);
	__type(value, struct waiter);
} seats SEC(".maps");

/* The others. */
DEFINE_HASH(waiters, struct waiter, 1 << 18);
DEFINE_HASH(chosen, u8, 1 << 16);
/* By a cgroup's id times MAX_CPUS, plus a CPU. The loader takes them out after each round. */
DEFINE_HASH(tallies, struct tally, 1 << 16);

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct cpu_state);
} cpu_states SEC(".maps");

/* Too big for the stack. */
static struct tally no_tally;
static struct waiter no_waiter;

static __always_inline struct cpu_state *this_cpu(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&cpu_states, &zero);
}

/* No scheduler that is observed has a say in such a task. */
static __always_inline bool is_real_time(const struct task_struct *p)
{
	return p->prio < MAX_RT_PRIO;
}

static struct tally *tally_of(const struct task_struct *p)
{
	u64 key = cgroup_id_of(p) * MAX_CPUS + bpf_get_smp_processor_id();
	u64 thread = p->pid, process = p->tgid;
	struct tally *tally;

	if (!measuring || is_real_time(p) ||
	    (has_chosen && !bpf_map_lookup_elem(&chosen, &thread) &&
	     !bpf_map_lookup_elem(&chosen, &process)))
		return NULL;
	if ((tally = bpf_map_lookup_elem(&tallies, &key)))
		return tally;
	bpf_map_update_elem(&tallies, &key, &no_tally, BPF_NOEXIST);
	return bpf_map_lookup_elem(&tallies, &key);
}

/* NULL for the idle task. */
static __always_inline struct waiter *waiter_of(const struct task_struct *p, u64 now)
{
	u64 pid = (u32)p->pid;
	u32 number = pid % SEATS;
	struct waiter *w, *seat = bpf_map_lookup_elem(&seats, &number);

	if (!pid || !seat)
		return NULL;
	if (seat->seated == pid)
		return seat;
	if ((w = bpf_map_lookup_elem(&waiters, &pid)))
		return w;
	if (!__sync_val_compare_and_swap(&seat->seated, 0, pid))
		w = seat;
	else if (!bpf_map_update_elem(&waiters, &pid, &no_waiter, BPF_NOEXIST))
		w = bpf_map_lookup_elem(&waiters, &pid);
	if (!w) {
		count(waits_lost);
		return NULL;
	}
	w->ledger.opened.at = now;
	w->burst_ns = ORDINARY_BURST_NS;
	return w;
}

static __always_inline void forget(struct waiter *w, u64 pid)
{
	if (!w->seated) {
		bpf_map_delete_elem(&waiters, &pid);
		return;
	}
	__builtin_memset(w, 0, __builtin_offsetof(struct waiter, seated));
	__sync_lock_test_and_set(&w->seated, 0);
}

/* The nearest group above the task_group at @address that the fair class has throttled. */
__noinline u64 limiter_above(u64 address)
{
	const struct task_group *tg = (void *)address;

	for (int i = 0; i < DEEPEST_QUOTA && tg; i++, tg = BPF_CORE_READ(tg, parent)) {
		const struct list_head *throttled = &tg->cfs_bandwidth.throttled_cfs_rq;

		if (BPF_CORE_READ(throttled, next) != throttled)
			return BPF_CORE_READ(tg, css.cgroup, kn, id);
	}
	return 0;
}

static __always_inline void begin_wait(const struct task_struct *p, struct waiter *w, u64 now)
{
	w->since = now;
	w->throttled = !comparing && bpf_core_field_exists(struct cfs_rq, throttle_count) &&
		       p->se.cfs_rq->throttle_count;
	if (w->throttled)
		w->ledger.limiter = limiter_above((u64)BPF_CORE_READ(p, sched_task_group));
}

/* sched_wakeup would hide the time that an idle CPU takes to answer, and for one side only. */
SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct *p)
{
	u64 now = bpf_ktime_get_ns();
	struct waiter *w = waiter_of(p, now);

	/* A task that was about to sleep, and was preempted, goes on with the same wait. */
	if (w && !w->since) {
		begin_wait(p, w, now);
		w->woken = true;
		w->burst_ns = 0;
		w->woke_in = w->woke_in ?: measuring;
	}
	return 0;
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(on_birth, struct task_struct *p)
{
	u64 now = bpf_ktime_get_ns();
	struct waiter *w = waiter_of(p, now);

	if (w)
		begin_wait(p, w, now);
	return 0;
}

/* Count what the current task @p has done since this was last called. Its ledger may be @final. */
static __always_inline void charge(struct task_struct *p, struct waiter *w, struct cpu_state *cpu,
				   bool final, u64 now)
{
	u64 ran_ns = cpu->charged_at && !is_real_time(p) ? time_delta(now, cpu->charged_at) : 0;
	struct tally *tally = comparing && w ? tally_of(p) : NULL;

	if (tally) {
		tally->ran_ns += ran_ns;
		tally->calls += cpu->calls;
	}
	cpu->charged_at = now;
	cpu->calls = 0;
	if (comparing || !w)
		return;
	w->charged_ns += ran_ns;
	w->burst_ns += ran_ns;
	if (final || is_ledger_due(&w->ledger, now))
		file_ledger(p, &w->ledger, w->charged_ns,
			    p->policy == SCHED_IDLE ? IDLE_WEIGHT
						    : nice_weight(p->static_prio - NICE_0_PRIO),
			    now);
}

/* EEVDF throttles a task after its wake-up, so a comparison adds up its waits until it sleeps. */
static __always_inline void leave(struct task_struct *p, struct cpu_state *cpu, bool runnable,
				  u64 now)
{
	struct waiter *w = waiter_of(p, now);
	bool exits = !runnable && p->exit_state;
	struct tally *tally;
	u64 bucket;

	charge(p, w, cpu, exits, now);
	if (!w)
		return;
	if (!comparing && time_after(now, cpu->started_at + LONG_WAIT_US * USEC / 2)) {
		cpu->held_at = now;
		cpu->held_ns = time_delta(now, cpu->started_at);
		cpu->held_by_real_time = is_real_time(p);
		name_task(&cpu->holder, p, false);
	}
	w->woken = w->since = 0;
	if (runnable) {
		begin_wait(p, w, now);
		return;
	}
	if (comparing && w->woke_in == measuring && (tally = tally_of(p))) {
		bucket = hist_bucket(w->lost_ns);
		barrier_var(bucket);
		if (bucket < WAIT_BUCKETS)
			tally->waits[bucket]++;
	}
	w->lost_ns = w->woke_in = 0;
	if (exits)
		forget(w, p->pid);
}

/* Whether a task was over its share, only its scheduler knows. */
static __always_inline enum wait_reason reason_for(const struct task_struct *p,
						   const struct waiter *w,
						   const struct cpu_state *cpu, u64 wait_ns)
{
	if (w->throttled)
		return WAIT_THROTTLED;
	if (cpu->held_by_real_time &&
	    at_most(cpu->held_ns, time_delta(cpu->held_at, w->since)) > wait_ns / 2)
		return WAIT_REALTIME;
	if (p->policy == SCHED_BATCH || p->policy == SCHED_IDLE)
		return WAIT_POLICY;
	return p->nr_cpus_allowed == 1 ? WAIT_PINNED : WAIT_BUSY;
}

/* @p has waited until @now, and takes over from @prev. */
static __always_inline void observe(struct task_struct *p, struct task_struct *prev,
				    struct waiter *w, const struct cpu_state *cpu, u64 now)
{
	u64 wait_ns = time_delta(now, w->since);
	enum wait_reason reason = reason_for(p, w, cpu, wait_ns);
	bool ordinary = reason != WAIT_REALTIME && w->burst_ns >= ORDINARY_BURST_NS;
	struct wait_slot *slot;
	struct long_wait wait;

	if (w->woken)
		enter_wakeup(&w->ledger, wait_ns);
	enter_wait(&w->ledger, reason, wait_ns);
	if (wait_ns < LONG_WAIT_US * USEC || !(slot = offer_wait(p->pid, ordinary, wait_ns, now)))
		return;
	wait = (struct long_wait){
		.wait_ns = wait_ns,
		.ended_at = now,
		.cpu = bpf_get_smp_processor_id(),
		.reason = reason,
	};
	name_task(&wait.task, p, false);
	if (reason == WAIT_THROTTLED)
		wait.limiter = w->ledger.limiter;
	else if (time_after(cpu->held_at, now - wait_ns / 2))
		wait.behind = cpu->holder;
	else
		name_task(&wait.behind, prev, false);
	store_wait(slot, &wait);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *prev, struct task_struct *next,
	     unsigned int prev_state)
{
	u32 here = bpf_get_smp_processor_id() + 1;
	struct cpu_state *cpu = this_cpu();
	u64 now = bpf_ktime_get_ns();
	struct tally *tally;
	struct waiter *w;
	bool moved;

	if (!cpu)
		return 0;
	leave(prev, cpu, preempted || prev_state == TASK_RUNNING, now);
	cpu->started_at = now;
	if (!(w = waiter_of(next, now)) || !w->since)
		return 0;
	moved = w->ran_on && w->ran_on != here;
	if (comparing) {
		w->lost_ns += time_delta(now, w->since);
		if ((tally = tally_of(next))) {
			tally->switches++;
			tally->moves += moved;
			tally->waited_ns += time_delta(now, w->since);
		}
	} else if (!is_real_time(next)) {
		if (moved)
			count(migrations);
		observe(next, prev, w, cpu, now);
	}
	w->ran_on = here;
	w->since = 0;
	return 0;
}

/* A call that returns a count has moved data or events. Yields, sleeps and failures return none. */
SEC("tp_btf/sys_exit")
int BPF_PROG(on_call, struct pt_regs *regs, long result)
{
	struct cpu_state *cpu = result > 0 ? this_cpu() : NULL;

	if (cpu)
		cpu->calls++;
	return 0;
}

/* A task that is never switched out would never report. The loader runs this on each CPU. */
SEC("raw_tp")
int flush(void *unused)
{
	struct task_struct *p = bpf_get_current_task_btf();
	struct cpu_state *cpu = this_cpu();
	u64 now = bpf_ktime_get_ns();

	if (cpu)
		charge(p, waiter_of(p, now), cpu, true, now);
	return 0;
}
