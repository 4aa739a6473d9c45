// SPDX-License-Identifier: GPL-2.0-only
/*
 * scx_now: a task that uses less than its share runs now.
 *
 * Each CPU runs the due task with the earliest virtual deadline, as EEVDF does. But a sleeper keeps
 * credit, with which it goes first and takes a CPU from a busy task anywhere in its cache. Three
 * invariants keep that fair: credit is borrowed from a bounded pool, tasks with credit are served
 * in order of arrival, and each CPU has one moment at which it picks again. docs/design.md has the
 * whole policy.
 *
 * The method has weaknesses. The cgroup tree is flattened into one share for each task, which lags
 * behind a change by some tens of milliseconds. And a task that wakes in a closed loop of tasks may
 * wait out the slice of an equal, however light it is.
 *
 * The decisions are pure functions in include/, where they are tested natively. The folders here
 * gather state, ask those functions, and act. Each includes only those above it:
 *
 *   kernel/    the clock, kicks, and every test of the kernel's version or fields
 *   core/      a CPU, a task, the queues, the timer and the heap
 *   cgroup/    shares and quotas
 *   boost/     tasks that something else waits for
 *   topology/  idle CPUs, classes of core, LLCs, siblings, nohz_full and hotplug
 *   power/     packing and frequency
 *   trace/     who waited and why; it changes no decision
 *   sched/     the callbacks: select, enqueue, dispatch and run
 */
#include "sched/dispatch.bpf.h"
#include "sched/enqueue.bpf.h"
#include "sched/run.bpf.h"
#include "sched/select.bpf.h"
#include "trace/dump.bpf.h"

char _license[] SEC("license") = "GPL";

UEI_DEFINE(uei);

/* The kernel does not announce an exit, so the loader sleeps on this and need not poll. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} exit_bell SEC(".maps");

s32 BPF_STRUCT_OPS_SLEEPABLE(now_init)
{
	u64 now = clock_now();
	u32 i;

	bpf_for(i, 0, nr_cpus) {
		struct cpu_ctx *c = cpu_ctx(i);
		s32 err;

		if (!c || cpu_init(c, i, now))
			return -ENOENT;
		boost_init(c, now);
		power_init(c, now);
		trace_init(c, now);
		if ((err = scx_bpf_create_dsq(queue_of(c), NUMA_NO_NODE)) ||
		    (err = scx_bpf_create_dsq(throttled_queue_of(c), NUMA_NO_NODE)) ||
		    (err = timer_init(&timers, i, on_timer)) ||
		    (err = timer_init(&lock_watches, i, on_lock_timer)))
			return err;
	}
	return groups_init();
}

void BPF_STRUCT_OPS(now_exit, struct scx_exit_info *info)
{
	u32 ring = 1;

	UEI_RECORD(uei, info);
	bpf_ringbuf_output(&exit_bell, &ring, sizeof(ring), 0);
	notify(NOTICE_EXIT, 0);
}

/* The loader sets the flags, and removes the callbacks that the running kernel lacks. */
/* clang-format off */
SCX_OPS_DEFINE(now_ops,
	       .init_task		= (void *)now_init_task,
	       .enable			= (void *)now_enable,
	       .set_weight		= (void *)now_set_weight,
	       .select_cpu		= (void *)now_select_cpu,
	       .enqueue			= (void *)now_enqueue,
	       .dispatch		= (void *)now_dispatch,
	       .running			= (void *)now_running,
	       .tick			= (void *)now_tick,
	       .yield			= (void *)now_yield,
	       .core_sched_before	= (void *)now_core_sched_before,
	       .stopping		= (void *)now_stopping,
	       .disable			= (void *)now_disable,
	       .exit_task		= (void *)now_exit_task,
	       .update_idle		= (void *)now_update_idle,
	       .cpu_release		= (void *)now_cpu_release,
	       .cpu_online		= (void *)now_cpu_online,
	       .cpu_offline		= (void *)now_cpu_offline,
	       .cgroup_init		= (void *)now_cgroup_init,
	       .cgroup_exit		= (void *)now_cgroup_exit,
	       .cgroup_set_bandwidth	= (void *)now_cgroup_set_bandwidth,
	       .dump_cpu		= (void *)now_dump_cpu,
	       .dump_task		= (void *)now_dump_task,
	       .init			= (void *)now_init,
	       .exit			= (void *)now_exit,
	       .timeout_ms		= 30000,
	       .name			= "now");
/* clang-format on */
