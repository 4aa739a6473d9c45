// SPDX-License-Identifier: GPL-2.0-only
//! What one task does to itself, or has done to it, must not stall another or eject the scheduler.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::sched::sched_yield;
use scx_now::kernel::Features;
use scx_now_bench::cgroup::{Cgroup, ROOT};
use scx_now_bench::task::{
    Crowd, Policy, THIS, Task, exit, ms, now, split, us, usage, usage_of_each, work,
};
use scx_now_bench::workloads::latency::{FRAME_PERIOD, Periodic};
use scx_now_bench::workloads::shares::{Watchers, napper, settled};
use scx_now_bench::workloads::{WARM_UP, interrupts};

use crate::harness::{Test, expect, expect_near, n, skip_unless, start};
use crate::machines::set_online;
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, a_hog_that_stops_being_idle_stalls_no_other).on(1).and_eevdf(),
    test!(Eight, hogs_that_are_reniced_stall_no_frame).on(4),
    test!(Slow, a_throttled_fork_storm_holds_up_no_other_fork),
    test!(Counted, a_task_with_a_small_share_finishes_its_exit),
    test!(Eight, a_throttled_crowd_leaves_its_cpus_quickly),
    test!(Eight, a_quota_is_served_beside_a_real_time_poller).on(4),
    test!(Eight, tasks_throttled_in_system_calls_can_leave_their_cpu).on(4),
    test!(Numa, affinity_may_change_while_a_task_moves_to_a_better_core),
    test!(Numa, tasks_with_core_scheduling_cookies_keep_running),
    test!(Numa, shares_hold_between_the_threads_of_a_core),
    test!(Eight, containers_that_have_gone_leave_no_timer).unattached(),
];

fn a_hog_that_stops_being_idle_stalls_no_other() -> Result<()> {
    let bystander = Watchers::start(1)?;
    let hog = Task::hog()?;
    for round in 0..16 {
        hog.set_policy(Policy::Idle)?;
        sleep(ms(600) + ms(37) * round);
        hog.set_policy(Policy::Nice(0))?;
        sleep(ms(700));
    }
    expect("longest wait", bystander.longest_wait().as_secs_f64(), ..0.1)
}

/// At once, and then in steps, none of which is large.
fn hogs_that_are_reniced_stall_no_frame() -> Result<()> {
    let (_others, hogs) = (Crowd::hogs(n())?, Crowd::hogs(n())?);
    let renice = |nice| hogs.iter().try_for_each(|hog| hog.set_policy(Policy::Nice(nice)));
    let frame = Periodic::working(FRAME_PERIOD, ms(4))?;
    sleep(WARM_UP);
    let figures = frame.watch(|| {
        for steps in [&[0][..], &[15, 11, 7, 3, 0]].repeat(4) {
            renice(19)?;
            sleep(ms(600));
            steps.iter().try_for_each(|&nice| renice(nice))?;
            sleep(ms(300));
        }
        Ok(())
    })?;
    expect("longest frame", figures["max"], ..25_000.0)
}

/// Every process forks for ever, and its children do the same a few times.
fn fork_storm() -> Result<Task> {
    Task::spawn(|| {
        // SAFETY: it installs no handler.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
        let mut tries_left = u32::MAX;
        while tries_left > 0 {
            tries_left = if matches!(split(), Ok(None)) { 3 } else { tries_left - 1 };
        }
        exit(0)
    })
}

/// A write to `cgroup.procs` waits for every fork that is under way, and all later ones for it.
/// Throttled inside `fork`, the storm would hold those up for 6 s or more. EEVDF takes up to 0.6.
fn a_throttled_fork_storm_holds_up_no_other_fork() -> Result<()> {
    skip_unless(Features::detect().task_work, "this kernel has no bpf_task_work")?;
    let top = Cgroup::top()?;
    top.enable("pids")?;
    let group = top.child("storm")?.with("pids.max", 300)?.with("cpu.max", "20000 100000")?;
    let (_hogs, sleeper) = (Crowd::hogs(2)?, Task::repeat(|| sleep(ms(100_000)))?);
    let _mover = Task::repeat(|| {
        let _ = fs::write(format!("{ROOT}/cgroup.procs"), sleeper.0.to_string());
        sleep(ms(100));
    })?;
    let _storm = group.inside(fork_storm)?;
    let (mut longest, end) = (Duration::ZERO, now() + ms(10_000));
    while now() < end {
        let start = now();
        let child = Task::spawn(|| Ok(()))?;
        longest = longest.max(now() - start);
        child.join()?;
        sleep(ms(20));
    }
    group.set("cgroup.kill", 1)?;
    expect("longest fork", longest.as_secs_f64(), ..0.5)
}

pub fn sleeper_with_memory(megabytes: usize) -> Result<Task> {
    let (ready, mut report) = std::io::pipe()?;
    let task = Task::spawn(|| {
        nix::sys::prctl::set_thp_disable(true)?;
        let _memory = std::hint::black_box(vec![1u8; megabytes << 20]);
        report.write_all(&[0])?;
        sleep(ms(1_000_000));
        Ok(())
    })?;
    (&ready).read_exact(&mut [0])?;
    sleep(ms(10));
    Ok(task)
}

/// Giving back its memory puts it far into debt, while it holds the locks of that memory. At its
/// own share, that would take half a minute.
fn a_task_with_a_small_share_finishes_its_exit() -> Result<()> {
    let task = sleeper_with_memory(64)?.with(Policy::Nice(19))?;
    let (_hogs, began) = (Crowd::hogs(2)?, now());
    drop(task);
    expect("seconds", (now() - began).as_secs_f64(), ..8.0)
}

/// The second crowd is stopped on its way out of system calls.
fn a_throttled_crowd_leaves_its_cpus_quickly() -> Result<()> {
    let top = Cgroup::top()?;
    top.enable("cpuset")?;
    let source = File::open("/dev/urandom")?;
    let steps: [&(dyn Fn() + Sync); 2] =
        [&|| work(ms(1000)), &|| drop((&source).read_exact(&mut [0; 4096]))];
    for step in steps {
        let group = top.child("crowd")?.with("cpu.max", "10000 100000")?;
        let crowd = Crowd::of(200, |_| {
            Task::spawn(|| {
                sleep(ms(300));
                loop {
                    step();
                }
            })
        })?;
        crowd.iter().try_for_each(|task| group.add(task))?;
        sleep(ms(3000));
        let start = now();
        group.set("cpuset.cpus", "0-1")?;
        expect("seconds", (now() - start).as_secs_f64(), ..0.1)?;
    }
    Ok(())
}

fn a_quota_is_served_beside_a_real_time_poller() -> Result<()> {
    let group = Cgroup::top()?.with("cpu.max", "50000 100000")?;
    let hogs = group.inside(|| Watchers::start(16))?;
    sleep(ms(1000));
    let _poller = Task::hog()?.on(&[1])?.with(Policy::Fifo(10))?;
    hogs.reset();
    // Before 7.0 the kernel's own workers on that CPU starve too, but none has work this soon.
    let used = usage(ms(4000), [&hogs.tasks])?[0];
    expect("longest wait", hogs.longest_wait().as_secs_f64(), ..1.0)?;
    expect_near("CPUs", used, 0.5, 0.1)
}

/// They are stopped from task work, which the kernel runs with migration disabled.
fn tasks_throttled_in_system_calls_can_leave_their_cpu() -> Result<()> {
    let group = Cgroup::top()?.with("cpu.max", "50000 100000")?;
    let source = File::open("/dev/urandom")?;
    let reader = |_| Task::repeat_call(|| drop((&source).read_exact(&mut [0; 4096])));
    let readers = group.inside(|| Crowd::of(16, reader))?;
    let check = |beside: &str| {
        let used = usage_of_each(ms(1500), &Vec::from_iter(readers.iter()))?;
        expect(beside, used.into_iter().fold(1.0, f64::min) * 16.0, 0.2..0.55)
    };
    sleep(ms(1000));
    set_online(2, false)?;
    let without_cpu = check("the least, without a CPU");
    set_online(2, true)?;
    without_cpu?;
    let _poller = Task::hog()?.on(&[1])?.with(Policy::Fifo(10))?;
    check("beside a poller")
}

fn affinity_may_change_while_a_task_moves_to_a_better_core() -> Result<()> {
    THIS.pin(&[7])?;
    let _hog = Task::hog()?.on(&[0])?;
    let yielder = Task::repeat(|| {
        work(us(10));
        let _ = sched_yield();
    })?;
    let (all, before) = (Vec::from_iter(0..8), yielder.work_done());
    sleep(ms(20));
    for round in 0..3000 {
        yielder.pin(&[1])?;
        sleep(us(50));
        yielder.pin(&all)?;
        work(us(round % 50));
    }
    expect("seconds run", (yielder.work_done() - before).as_secs_f64(), 0.05..)
}

fn take_cookie(task: &Task) -> nix::Result<()> {
    let (create, scope) = (libc::PR_SCHED_CORE_CREATE, libc::PR_SCHED_CORE_SCOPE_THREAD);
    // SAFETY: creating a cookie takes no pointer.
    let status = unsafe { libc::prctl(libc::PR_SCHED_CORE, create, task.0.as_raw(), scope, 0) };
    Errno::result(status).map(drop)
}

/// With cookies, a CPU picks for its sibling too.
fn tasks_with_core_scheduling_cookies_keep_running() -> Result<()> {
    let (hogs, nappers) = (Watchers::start(n())?, Crowd::of(n(), |_| napper())?);
    let group = Cgroup::top()?.with("cpu.max", "20000 100000")?;
    let capped = group.hogs(4)?;
    let taken = hogs.tasks.iter().chain(&*nappers).chain(&*capped).try_for_each(take_cookie);
    skip_unless(taken != Err(Errno::EINVAL), "this kernel has no core scheduling")?;
    taken?;
    let used = settled([&hogs.tasks, &nappers, &capped])?;
    expect("longest wait", hogs.longest_wait().as_secs_f64(), ..1.0)?;
    expect("cores in use", used.iter().sum(), 3.0..)?;
    expect("under the quota", used[2], 0.1..0.22)
}

/// Their cookies differ, so only one of the two can run at a time.
fn shares_hold_between_the_threads_of_a_core() -> Result<()> {
    for (nices, range) in [([0, 0], 0.8..1.25), ([5, 0], 0.25..0.42), ([0, 19], 25.0..150.0)] {
        let hogs = Crowd::of(2, |cpu| Task::hog()?.on(&[cpu])?.with(Policy::Nice(nices[cpu])))?;
        let taken = hogs.iter().try_for_each(take_cookie);
        skip_unless(taken != Err(Errno::EINVAL), "this kernel has no core scheduling")?;
        taken?;
        let [first, second] = settled([&hogs[..1], &hogs[1..]])?;
        expect("ratio", first / second, range)?;
    }
    Ok(())
}

/// Their clean-up has the kernel's workers wait for locks.
fn containers_that_have_gone_leave_no_timer() -> Result<()> {
    let rate = || -> Result<f64> {
        let top = Cgroup::top()?;
        top.enable("memory")?;
        let churn = |maker: usize| {
            Task::spawn(|| {
                (0..10).try_for_each(|n| top.child(format!("{maker}.{n}"))?.hogs(1).map(drop))
            })
        };
        Crowd::of(8, churn)?.join()?;
        drop(top);
        sleep(ms(3000));
        let count = || (0..n()).map(|cpu| interrupts(&["LOC"], cpu)).sum::<Result<f64>>();
        let before = count()?;
        sleep(ms(10_000));
        Ok((count()? - before) / 10.0)
    };
    let eevdf = rate()?;
    let _scheduler = start("")?;
    expect("more interrupts a second", rate()? - eevdf, ..30.0)
}
