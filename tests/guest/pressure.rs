// SPDX-License-Identifier: GPL-2.0-only
//! Nothing stalls, whatever is thrown at it.

use std::slice::from_ref;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use libbpf_rs::MapCore;
use nix::sys::signal::Signal;
use scx_now::kernel::{Features, preemption_model};
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::{self, wait_for};
use scx_now_bench::task::{Crowd, Policy, Task, count_work, cpus, ms, now, us, usage, work};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::shares::{self, Watchers, settled};
use scx_now_bench::workloads::tools::shell;

use crate::harness::{Test, counting, expect, expect_near, n, skip_unless, start, under_scx_now};
use crate::limits::map_named;
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, waiters_that_are_queued_again_do_not_starve).on(1),
    test!(Eight, rescues_take_at_most_a_twentieth).on(1),
    test!(Eight, nobody_starves).on(4),
    test!(Eight, kernel_threads_get_through_a_heavy_crowd).on(2),
    test!(Eight, pinned_and_unpinned_tasks_share),
    test!(Eight, a_cpu_that_was_crowded_serves_everyone_again).on(4),
    test!(Eight, no_task_waits_beside_an_idle_cpu).on(4),
    test!(Eight, a_stopped_or_killed_loader_harms_nothing).unattached().once(),
    test!(Eight, fifty_attachments_under_load).on(2).unattached().long(),
    test!(Eight, five_thousand_hogs).on(2).unattached().long(),
    test!(Parallel, hackbench_and_stress_ng).and_rt(),
    test!(Parallel, affinity_and_cpuset_churn).and_rt(),
    test!(Parallel, a_fork_storm_with_little_memory),
    test!(Parallel, tasks_without_an_account_keep_running).unattached(),
    test!(Parallel, tasks_that_cannot_migrate_keep_running),
    test!(TwoCaches, no_task_waits_beside_an_idle_cpu),
    test!(Numa, affinity_and_cpuset_churn),
    test!(Sparse, hackbench_and_stress_ng),
];

fn hackbench_and_stress_ng() -> Result<()> {
    let (_, stats) = counting(|| {
        shell("hackbench -g 2 -l 20 && hackbench -T -p -g 2 -l 20")?;
        shell(
            "cd /tmp && stress-ng -t 2 --cpu 1 --fork 1 --yield 1 --futex 1 --affinity 1 --nice 1 --timer 1 --timer-freq 1000",
        )
    })?;
    ensure!(stats.degraded == 0, "it degraded {} times", stats.degraded);
    expect("wake-ups", stats.wakeups as f64, 1000.0..)
}

fn nobody_starves() -> Result<()> {
    let (figures, stats) = counting(shares::starve)?;
    expect("rescues", stats.rescues as f64, 5.0..)?;
    expect("longest wait", figures["seconds"], ..=1.0)
}

fn rescues_take_at_most_a_twentieth() -> Result<()> {
    let hog = Task::hog()?.with(Policy::Nice(-20))?;
    let starved = Crowd::of(15, |_| Task::hog()?.with(Policy::Idle))?;
    let ([starved, _], stats) = counting(|| {
        // Until any rescues that were saved up have gone.
        sleep(ms(3000));
        settled([&starved, from_ref(&hog)])
    })?;
    expect("rescues", stats.rescues as f64, 10.0..)?;
    expect("part", starved, ..=0.05)
}

/// By their share they would wait for seconds, and so would the watchdog's worker.
fn kernel_threads_get_through_a_heavy_crowd() -> Result<()> {
    let _hogs = Crowd::of(40 * n(), |_| Task::hog()?.with(Policy::Nice(-20)))?;
    sleep(ms(500));
    let mut longest = ms(0);
    for _ in 0..10 {
        let start = now();
        // This waits for a worker on each CPU.
        std::fs::write("/proc/sys/vm/stat_refresh", "1")?;
        longest = longest.max(now() - start);
    }
    expect("longest wait", longest.as_secs_f64(), ..0.4)
}

fn pinned_and_unpinned_tasks_share() -> Result<()> {
    let pinned = Crowd::of(2, |_| Task::hog()?.on(&[0]))?;
    let [pinned, free] = settled([&pinned, &Crowd::hogs(3 * n() - 2)?])?;
    expect_near("ratio for each", (pinned / 2.0) / (free / (3 * n() - 2) as f64), 1.0, 0.12)
}

fn a_cpu_that_was_crowded_serves_everyone_again() -> Result<()> {
    let mut pinned = Crowd::of(20, |_| Task::hog()?.on(&[0]))?;
    let mut free = Crowd::of(n() - 1, |_| Task::hog()?.with(Policy::Nice(10)))?;
    sleep(ms(1500));
    pinned.0.truncate(1);
    free.iter().try_for_each(|hog| hog.set_policy(Policy::Nice(0)))?;
    free.0.extend((0..2 * n()).map(|_| Task::hog()).collect::<Result<Vec<_>>>()?);
    sleep(ms(300));
    expect_near("the pinned hog's part", settled([&pinned])?[0], 1.0 / 3.0, 0.2)
}

/// Only the last CPU is idle, so only a kick can get the other task going.
fn no_task_waits_beside_an_idle_cpu() -> Result<()> {
    let _hogs = Crowd::of(n() - 1, |cpu| Task::hog()?.on(&[cpu])?.with(Policy::Nice(-20)))?;
    let timer = Periodic::timer(ms(3))?;
    timer.task.set_policy(Policy::Batch)?;
    expect("median of a task that cannot preempt", timer.measure(150)?["p50"], ..200.0)?;
    drop(timer);

    let mover = Task::hog()?;
    mover.pin(&[0])?;
    let before = mover.work_done();
    for _ in 0..20 {
        sleep(ms(5));
        mover.pin(&cpus())?;
        sleep(ms(20));
        mover.pin(&[0])?;
    }
    expect("part of the idle CPU", (mover.work_done() - before).div_duration_f64(ms(400)), 0.97..)
}

fn affinity_and_cpuset_churn() -> Result<()> {
    let top = Cgroup::top()?;
    top.enable("cpuset")?;
    let (set, cpus) = (top.child("set")?, cpus());
    let hogs = set.inside(|| Watchers::start(4))?;
    let nappers = Crowd::of(4, |_| shares::napper())?;
    let (end, mut random) = (now() + ms(2000), fastrand::Rng::with_seed(1));
    while now() < end {
        let count = random.usize(1..=cpus.len());
        let some = random.choose_multiple(cpus.iter().copied(), count);
        nappers[random.usize(..4)].pin(&some)?;
        set.set("cpuset.cpus", some.iter().map(usize::to_string).collect::<Vec<_>>().join(","))?;
        sleep(ms(2));
    }
    expect("longest wait", hogs.longest_wait().as_secs_f64(), ..2.0)
}

fn a_fork_storm_with_little_memory() -> Result<()> {
    let top = Cgroup::top()?;
    top.enable("memory")?;
    let cramped = top.child("cramped")?.with("memory.max", "12M")?;
    let timer = Periodic::timer(ms(10))?;
    let storm = |_| {
        Task::spawn(|| {
            cramped.add(&scx_now_bench::task::THIS)?;
            loop {
                // Children are kept until memory runs out, and some are killed for it.
                let brood: Vec<_> =
                    (0..100).map_while(|_| Task::repeat(|| sleep(ms(50))).ok()).collect();
                drop(Crowd(brood));
            }
        })
    };
    let _storms = Crowd::of(3, storm)?;
    let events = || std::fs::read_to_string(cramped.path.join("memory.events"));
    let ran_out = || events().is_ok_and(|events| !events.contains("\nmax 0\n"));
    ensure!(wait_for(ms(120_000), ran_out), "memory never ran out");
    let figures = timer.measure(250)?;
    cramped.set("cgroup.kill", 1)?;
    // The OOM killer logs a call trace. An ejection is caught all the same.
    sleep(ms(500));
    shell("dmesg -c")?;
    expect("periods", figures["periods"], 20.0..)
}

/// The key of task storage. It stays open for as long as the guest lives.
fn pidfd(task: &Task) -> i32 {
    // SAFETY: takes no pointer.
    unsafe { libc::syscall(libc::SYS_pidfd_open, task.0.as_raw(), 0) as i32 }
}

/// Memory cannot be made to run out just as an account is opened, so the accounts are taken away.
fn tasks_without_an_account_keep_running() -> Result<()> {
    let _scheduler = start("")?;
    let in_storage = Features::detect().safe_task_storage;
    let accounts = map_named(if in_storage { "task_storage" } else { "tasks" })?;
    let _with_accounts = Crowd::hogs(n())?;
    let others: Vec<_> = accounts.keys().collect();
    let (hogs, timer) = (Watchers::start(n())?, Periodic::timer(ms(10))?);
    let tasks = || hogs.tasks.iter().chain([&timer.task]);
    // An account that is taken away would stay in its CPU's load, so they are asleep for it.
    tasks().try_for_each(|task| task.signal(Signal::SIGSTOP))?;
    sleep(ms(300));
    let own: Vec<_> = match in_storage {
        true => tasks().map(|task| pidfd(task).to_ne_bytes().into()).collect(),
        false => accounts.keys().filter(|key| !others.contains(key)).collect(),
    };
    own.iter().try_for_each(|key| accounts.delete(key))?;
    let (figures, stats) = counting(|| {
        tasks().try_for_each(|task| task.signal(Signal::SIGCONT))?;
        hogs.reset();
        timer.measure(100)
    })?;
    expect("accounts opened again", stats.degraded as f64, n() as f64 + 1.0..=own.len() as f64)?;
    expect("periods", figures["periods"], 20.0..)?;
    expect("longest wait", hogs.longest_wait().as_secs_f64(), ..1.0)
}

/// The kernel forbids migration while a seccomp filter runs, so a long filter is a long spell of it.
fn spend_time_unable_to_migrate() -> Result<()> {
    let step = |code, k| libc::sock_filter { code, jt: 0, jf: 0, k };
    // Loading an argument keeps the kernel from caching the verdict.
    let mut steps = vec![step((libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, 16); 4000];
    steps.push(step(libc::BPF_RET as u16, libc::SECCOMP_RET_ALLOW));
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    for _ in 0..6 {
        // SAFETY: the kernel only reads `filter` and `steps`, which outlive the call.
        let status =
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) };
        ensure!(status == 0, "no seccomp");
    }
    loop {
        let start = now();
        nix::unistd::getppid();
        // A longer call was preempted.
        count_work((now() - start).min(us(500)));
    }
}

fn tasks_that_cannot_migrate_keep_running() -> Result<()> {
    let tasks = Crowd::of(3, |_| Task::spawn(spend_time_unable_to_migrate))?;
    let _timer = Periodic::start(ms(2), || {
        work(us(100));
        Ok(())
    })?;
    let (used, stats) = counting(|| settled([&tasks[..1], &tasks[1..2], &tasks[2..]]))?;
    expect("the least", used.into_iter().fold(1.0, f64::min), 0.2..)?;
    expect("all three", used.iter().sum(), 1.5..)?;
    let caught = expect("caught unable to migrate", stats.dispatch_pinned as f64, 50.0..);
    let preempts = !matches!(preemption_model().as_deref(), Some("none" | "voluntary"));
    skip_unless(caught.is_ok() || preempts, "this kernel does not preempt a seccomp filter")?;
    caught
}

fn a_stopped_or_killed_loader_harms_nothing() -> Result<()> {
    let mut scheduler = start("")?;
    scheduler.process().signal(Signal::SIGSTOP)?;
    expect_near("ratio", shares::nice()?["ratio"], 3.06, 0.1)?;
    ensure!(under_scx_now(), "a stopped loader was ejected");
    let hog = Task::hog()?;
    scheduler.stop(Signal::SIGKILL)?;
    ensure!(wait_for(ms(5000), || scheduler::state() == "disabled"), "it is still attached");
    expect("the hog's part", usage(ms(300), [&[hog]])?[0], 0.5..)
}

/// A round of their slices takes twice the watchdog's limit, so they depend on rescues. Each change
/// of cgroup puts a task at the end of the kernel's list of waiters, however long it has waited.
fn waiters_that_are_queued_again_do_not_starve() -> Result<()> {
    let hogs = Crowd::of(100, |_| Task::hog()?.with(Policy::Slice(ms(100))))?;
    let top = Cgroup::top()?;
    let groups = [top.child("a")?, top.child("b")?];
    let before = hogs.iter().map(|hog| hog.cpu_time()).collect::<Result<Vec<_>>>()?;
    for group in groups.iter().cycle().take(16) {
        hogs.iter().try_for_each(|hog| group.add(hog))?;
        sleep(ms(500));
    }
    let stuck = hogs.iter().zip(before).filter(|(hog, time)| hog.cpu_time().ok() == Some(*time));
    expect("hogs that never ran", stuck.count() as f64, ..1.0)
}

fn five_thousand_hogs() -> Result<()> {
    let mut scheduler = scheduler::Scheduler::start("scx_now")?;
    let hogs = Crowd::hogs(5000)?;
    // A round of one tick each takes 10 s. By the kernel's count, since a hog's first turns may
    // all go on starting up.
    let before = hogs.iter().map(|hog| hog.cpu_time()).collect::<Result<Vec<_>>>()?;
    sleep(ms(25_000));
    ensure!(under_scx_now(), "ejected: {}", scheduler.log().lines().last().unwrap_or_default());
    let stuck: Vec<_> =
        hogs.iter().zip(before).filter(|(hog, time)| hog.cpu_time().ok() == Some(*time)).collect();
    let wchan = |hog: &Task| std::fs::read_to_string(format!("/proc/{}/wchan", hog.0));
    expect("hogs that never ran", stuck.len() as f64, ..1.0)
        .with_context(|| format!("one sleeps in {:?}", wchan(stuck[0].0)))?;
    drop(hogs);
    ensure!(scheduler.stop(Signal::SIGINT)?.success());
    Ok(())
}

fn fifty_attachments_under_load() -> Result<()> {
    let group = Cgroup::top()?.with("cpu.max", "20000 100000")?;
    let _load = (Task::hog()?, group.inside(|| Crowd::of(8, |_| shares::napper()))?);
    for _ in 0..50 {
        let mut scheduler = start("")?;
        sleep(ms(100));
        ensure!(scheduler.stop(Signal::SIGTERM)?.success(), "{}", scheduler.log());
    }
    Ok(())
}
