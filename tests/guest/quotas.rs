// SPDX-License-Identifier: GPL-2.0-only
//! `cpu.max` and `cpu.max.burst`.

use std::fs::{File, metadata, read_to_string};
use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::wait_for;
use scx_now_bench::task::{Crowd, Task, ms, now, us, usage, work};
use scx_now_bench::workloads::shares::{self, settled};

use crate::harness::{Test, counting, expect, expect_near, n, under_scx_now};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, quotas_nest).and_eevdf(),
    test!(Eight, a_quota_holds_for_many_light_tasks).on(4).and_eevdf().and_rt(),
    test!(Eight, a_burst_is_saved_up_and_spent).and_eevdf(),
    test!(Eight, a_throttled_task_can_be_killed_stopped_frozen_and_moved).and_eevdf().and_rt(),
    test!(TwoCaches, a_task_that_is_throttled_in_the_kernel_can_change_cpu),
    test!(TwoCaches, throttled_tasks_do_not_hold_up_rcu),
    test!(Eight, the_smallest_quota_does_not_trip_the_watchdog).and_rt(),
    test!(Eight, a_quota_holds_across_cpus).and_eevdf().and_rt(),
    test!(Eight, a_quota_above_one_cpu_holds).and_eevdf().and_rt(),
    test!(Tickless, a_quota_above_one_cpu_holds).on(2),
];

fn a_quota_holds_across_cpus() -> Result<()> {
    let (figures, stats) = counting(shares::quota)?;
    if under_scx_now() {
        expect("throttles", stats.throttles as f64, 10.0..)?;
        expect("seconds throttled", stats.throttled_ns as f64 / 1e9, 1.0..)?;
    }
    expect_near("CPUs", figures["cpus"], 0.5, 0.05)
}

fn a_quota_above_one_cpu_holds() -> Result<()> {
    let group = Cgroup::top()?.with("cpu.max", "60000 50000")?;
    expect_near("CPUs", settled([&group.hogs(2)?])?[0], 1.2, 0.05)
}

fn quotas_nest() -> Result<()> {
    let top = Cgroup::top()?.with("cpu.max", "60000 100000")?;
    let (capped, free) =
        (top.child("capped")?.with("cpu.max", "10000 100000")?, top.child("free")?);
    let [capped, free] = settled([&capped.hogs(3)?, &free.hogs(20)?])?;
    expect_near("the parent", capped + free, 0.6, 0.05)?;
    expect_near("the child", capped, 0.1, 0.08)
}

/// They are throttled and released on idle CPUs, where 7.3 loses run time.
fn a_quota_holds_for_many_light_tasks() -> Result<()> {
    let group = Cgroup::top()?.with("cpu.max", "10000 100000")?;
    let napper = |_| {
        Task::repeat(|| {
            work(us(400));
            sleep(ms(1));
        })
    };
    let tasks = group.inside(|| Crowd::of(n(), napper))?;
    sleep(ms(500));
    expect_near("CPUs", usage(ms(4000), [&tasks])?[0], 0.1, 0.05)
}

fn a_burst_is_saved_up_and_spent() -> Result<()> {
    let time_for_the_job = |burst| -> Result<f64> {
        let group = Cgroup::top()?.with("cpu.max", "50000 500000")?.with("cpu.max.burst", burst)?;
        let board = scx_now_bench::task::Board::new(1)?;
        let job = group.inside(|| {
            Task::spawn(|| {
                work(ms(5));
                sleep(ms(1300));
                let start = now();
                work(ms(85));
                board.set(0, (now() - start).as_millis() as u64);
                Ok(())
            })
        })?;
        job.join().map(|()| board.get(0) as f64)
    };
    expect("ms with a burst", time_for_the_job(50_000)?, ..100.0)?;
    expect("ms without", time_for_the_job(0)?, 150.0..)
}

fn a_throttled_task_can_be_killed_stopped_frozen_and_moved() -> Result<()> {
    let top = Cgroup::top()?;
    let free = top.child("free")?;
    let promptly = |what: &str, done: &dyn Fn() -> bool| {
        let start = now();
        ensure!(wait_for(Duration::from_secs(20), done), "never {what}");
        expect(what, (now() - start).as_secs_f64(), ..0.15)
    };
    for step in ["killed", "stopped", "frozen", "moved", "freed"] {
        let group = top.child(step)?.with("cpu.max", "1000 1000000")?;
        let hog = &group.hogs(1)?[0];
        sleep(ms(200));
        let in_state =
            |state| hog.files().is_ok_and(|hog| hog.stat().is_ok_and(|s| s.state == state));
        let runs = || usage(ms(20), [std::slice::from_ref(hog)]).is_ok_and(|[part]| part > 0.5);
        let frozen = || {
            read_to_string(group.path.join("cgroup.events"))
                .is_ok_and(|text| text.contains("frozen 1"))
        };
        ensure!(!runs(), "it is not throttled");
        match step {
            "killed" => {
                hog.signal(Signal::SIGTERM).and_then(|()| promptly(step, &|| in_state('Z')))
            }
            "stopped" => {
                hog.signal(Signal::SIGSTOP).and_then(|()| promptly(step, &|| in_state('T')))
            }
            "frozen" => group.set("cgroup.freeze", 1).and_then(|()| promptly(step, &frozen)),
            "moved" => free.add(hog).and_then(|()| promptly(step, &runs)),
            _ => group.set("cpu.max", "max").and_then(|()| promptly(step, &runs)),
        }?;
    }
    Ok(())
}

/// Whoever changes its affinity has to wait for it, perhaps with the cpuset lock held.
fn a_task_that_is_throttled_in_the_kernel_can_change_cpu() -> Result<()> {
    let group = Cgroup::top()?.with("cpu.max", "1000 1000000")?;
    let (source, mut block) = (File::open("/dev/urandom")?, vec![0; 16 << 10]);
    let reader = Task::repeat_call(|| drop((&source).read_exact(&mut block)))?.on(&[1])?;
    sleep(ms(20));
    group.add(&reader)?;
    sleep(ms(200));
    expect("CPUs", usage(ms(100), [std::slice::from_ref(&reader)])?[0], ..0.02)?;
    let start = now();
    reader.pin(&[2])?;
    expect("seconds", (now() - start).as_secs_f64(), ..0.15)
}

/// Looking up a long path is mostly one RCU read-side section. The exit of a large process is not
/// throttled, and leaves the group far over its quota.
fn throttled_tasks_do_not_hold_up_rcu() -> Result<()> {
    let group = Cgroup::top()?.with("cpu.max", "1000 1000000")?;
    let large = crate::stalls::sleeper_with_memory(512)?;
    group.add(&large)?;
    drop(large);
    expect("seconds overspent", group.cpu_time()?.as_secs_f64(), 0.1..)?;
    let path = "/tmp/..".repeat(500);
    let tasks = Crowd::of(n(), |_| Task::repeat(|| drop(metadata(&path))))?;
    tasks.iter().try_for_each(|task| group.add(task))?;
    sleep(ms(100));
    let start = now();
    // SAFETY: takes no pointer. The global command waits for a grace period.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_GLOBAL, 0, 0)
    })?;
    expect("seconds", (now() - start).as_secs_f64(), ..0.3)?;
    group.set("cpu.max", "max")
}

fn the_smallest_quota_does_not_trip_the_watchdog() -> Result<()> {
    let group = Cgroup::top()?.with("cpu.max", "1000 1000000")?;
    let hogs = group.hogs(20)?;
    sleep(ms(500));
    let ([used], stats) = counting(|| usage(ms(8000), [&hogs]))?;
    expect("overruns", stats.quota_overruns as f64, 20.0..)?;
    expect("CPUs", used, ..0.005)
}
