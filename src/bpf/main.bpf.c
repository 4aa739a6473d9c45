// SPDX-License-Identifier: GPL-2.0-only
/*
 * scx_now: a task that uses less than its share runs now.
 *
 * Each CPU runs the eligible task with the earliest virtual deadline, as EEVDF does. But a sleeper
 * keeps credit, so it is eligible when it wakes, and takes a CPU from a busy task anywhere in its
 * cache. One that is not eligible yet gets its CPU at the moment when it is. Since nobody waits for
 * a slice to end, slices can be long. docs/design.md has the whole policy, and a worked example.
 *
 * The method has weaknesses. The cgroup tree is flattened into one share for each task, which lags
 * behind a change by some tens of milliseconds. Turns between equals end only at a tick. And a task
 * woken in the middle of a conversation may wait for a tick, however light it is.
 *
 * The decisions are pure functions in include/, where they are tested natively. The files here
 * gather state, ask those functions, and act. In reading order:
 *
 *   base, cpu         settings, the clock, and the state of each CPU and cache
 *   group, hierarchy  the cgroup tree, and which group a task is in
 *   task, lifecycle   a task's life, and how its account is opened and closed
 *   cores, power      the classes of CPU, and keeping light load on few of them
 *   idle, victim      finding an idle CPU, or one to take
 *   queue, turn       where tasks wait, and when one ends the runner's turn
 *   select, enqueue   a task wants a CPU
 *   dispatch, steal   a CPU wants a task
 *   run               a task runs, meets the tick, and stops
 *   resume, throttle  where a task stops for cpu.max, and holding it back
 *   locks             lending turns to lock holders
 *   review            tasks that have waited long
 *   waits, ledger     who waited and why, by task and by cgroup
 *   alarm, tickless, frequency, hotplug, arch, dump
 */
#include "dispatch.bpf.h"
#include "dump.bpf.h"
#include "enqueue.bpf.h"
#include "hotplug.bpf.h"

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

		if (!c || cpu_init(i, now))
			return -ENOENT;
		if (c->place.traits & CPU_KNOWN)
			rest_speed(c);
	}
	return queues_init() ?: idle_init() ?: alarms_init() ?: locks_init();
}

void BPF_STRUCT_OPS(now_exit, struct scx_exit_info *info)
{
	u32 ring = 1;

	UEI_RECORD(uei, info);
	bpf_ringbuf_output(&exit_bell, &ring, sizeof(ring), 0);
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
	       .stopping		= (void *)now_stopping,
	       .disable			= (void *)now_disable,
	       .exit_task		= (void *)now_exit_task,
	       .update_idle		= (void *)now_update_idle,
	       .cpu_release		= (void *)now_cpu_release,
	       .cpu_online		= (void *)now_cpu_online,
	       .cpu_offline		= (void *)now_cpu_offline,
	       .cgroup_init		= (void *)now_cgroup_init,
	       .cgroup_exit		= (void *)now_cgroup_exit,
	       .dump_cpu		= (void *)now_dump_cpu,
	       .dump_task		= (void *)now_dump_task,
	       .init			= (void *)now_init,
	       .exit			= (void *)now_exit,
	       .timeout_ms		= 30000,
	       .name			= "now");
/* clang-format on */
