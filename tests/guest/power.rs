// SPDX-License-Identifier: GPL-2.0-only
//! The clock that tasks get under schedutil, and `--power`.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use io_uring::{IoUring, opcode::Timeout, types::Timespec};
use nix::sys::signal::Signal;
use scx_now_bench::task::{Board, Crowd, Policy, THIS, Task, ms, now, us, work};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::server::serve;
use scx_now_bench::workloads::shares::settled;
use scx_now_bench::workloads::{Figures, clocks};

use crate::cores::{FAKE, NOTICED, expect_placed, start_on};
use crate::harness::{Test, expect, expect_near, n, start};
use crate::{fixtures, test};

pub const TESTS: &[Test] = &[
    test!(Clocks, the_clock_follows_use),
    test!(Clocks, a_task_takes_its_clock_to_another_cpu),
    test!(Clocks, waiting_for_io_keeps_the_clock_up),
    test!(Clocks, a_little_core_asks_on_its_own_scale).unattached().once(),
    test!(Clocks, an_idle_cpu_does_not_hold_up_a_shared_clock).unattached().once(),
    test!(Eight, saving_power_leaves_cpus_asleep_and_the_tail_within_a_tenth).unattached().once(),
    test!(Eight, auto_follows_the_power_profile).unattached().once(),
];

/// The clocks are percentages, from 20 to 100.
fn the_clock_follows_use() -> Result<()> {
    expect("light", clocks::alone(ms(10), us(100), 50)?["clock"], ..25.0)?;
    expect("a frame", clocks::alone(us(16_667), ms(6), 30)?["clock"], 80.0..)?;
    expect("a busy server", clocks::busy_server()?["clock"], 90.0..)
}

/// Does `span` of work, and returns the mean clock in percent.
fn clock_of_work(span: Duration) -> f64 {
    let start = now();
    work(span);
    100.0 * span.div_duration_f64(now() - start)
}

/// Each CPU that it comes to has run only light work, and the governor rises a step at a time.
fn a_task_takes_its_clock_to_another_cpu() -> Result<()> {
    let least = Board::new(1)?;
    let mover = Task::spawn(|| {
        let mut clocks = Vec::new();
        for cpu in 1..n() {
            let light = Periodic::timer(ms(2))?;
            light.task.pin(&[cpu])?;
            for _ in 0..20 {
                work(ms(2));
                sleep(us(200));
            }
            drop(light);
            THIS.pin(&[cpu])?;
            sleep(us(200));
            clocks.push(clock_of_work(ms(2)) as u64);
        }
        least.set(0, clocks.into_iter().min().unwrap_or(0));
        Ok(())
    })?;
    mover.join()?;
    expect("the least clock", least.get(0) as f64, 35.0..)
}

/// The guest has no disk, but the kernel counts a wait for any io_uring request as one for I/O.
fn waiting_for_io_keeps_the_clock_up() -> Result<()> {
    let clock_between = |wait: &mut dyn FnMut() -> Result<()>| -> Result<f64> {
        let clocks = (0..200).map(|_| wait().map(|()| clock_of_work(us(50))));
        Ok(clocks.collect::<Result<Vec<_>>>()?[100..].iter().sum::<f64>() / 100.0)
    };
    let (mut ring, span) = (IoUring::new(1)?, Timespec::from(ms(2)));
    let mut request = || {
        // SAFETY: `span` outlives the request, which is complete before this returns.
        unsafe { ring.submission().push(&Timeout::new(&span).build()) }?;
        ring.submit_and_wait(1)?;
        ring.completion().next().map(drop).context("the request did not complete")
    };
    THIS.set_policy(Policy::Nice(0))?;
    let mut nap = || {
        sleep(ms(2));
        Ok(())
    };
    expect("after a sleep", clock_between(&mut nap)?, ..25.0)?;
    expect("after I/O", clock_between(&mut request)?, 80.0..)
}

/// In the made-up machine, CPU 1 shares its clock with three others.
fn with_shared_clock(mut tree: fixtures::Tree) -> fixtures::Tree {
    tree.files.push(("devices/system/cpu/cpu1/cpufreq/related_cpus", "0 1 2 3"));
    tree.files.push(("devices/system/cpu/cpu1/cpufreq/scaling_available_governors", "schedutil"));
    tree
}

/// Of CPU 1, in percent, as the governor has set it.
fn clock() -> Result<f64> {
    let read = || -> Result<Vec<f64>> {
        let path = "/sys/devices/system/cpu/cpu1/cpufreq/stats/time_in_state";
        Ok(std::fs::read_to_string(path)?.split_whitespace().flat_map(str::parse).collect())
    };
    let before = read()?;
    sleep(ms(100));
    let after = read()?;
    let states = after.chunks(2).zip(before.chunks(2));
    let longest = states.max_by(|a, b| (a.0[1] - a.1[1]).total_cmp(&(b.0[1] - b.1[1])));
    Ok(longest.context("no P-states")?.0[0] / 40_000.0)
}

/// The kernel takes every emulated CPU for a big one, so all of a little one is a low clock there.
fn a_little_core_asks_on_its_own_scale() -> Result<()> {
    let _scheduler = start_on(&with_shared_clock(fixtures::arm()), "")?;
    let _hog = Task::hog()?.on(&[1])?;
    sleep(ms(50));
    expect("clock", clock()?, ..=40.0)
}

fn an_idle_cpu_does_not_hold_up_a_shared_clock() -> Result<()> {
    let _scheduler = start_on(&with_shared_clock(fixtures::ryzen()), "")?;
    THIS.pin(&[0])?;
    let hog = Task::hog()?.on(&[1])?;
    sleep(ms(50));
    expect("busy", clock()?, 100.0..)?;
    hog.signal(Signal::SIGSTOP)?;
    sleep(ms(10));
    expect("clock", clock()?, 20.0..=20.0)
}

/// How long each CPU has run tasks for, in nanoseconds.
fn run_times() -> Result<Vec<u64>> {
    let text = std::fs::read_to_string("/proc/schedstat")?;
    let cpus = text.lines().filter(|line| line.starts_with("cpu"));
    cpus.map(|line| Ok(line.split(' ').nth(7).context("no run time")?.parse()?)).collect()
}

/// A load's p99, and how many CPUs were over 99% idle meanwhile.
fn watch(load: fn() -> Result<Figures>) -> Result<(f64, f64)> {
    let unused = Board::new(1)?;
    let watcher = Task::spawn(|| {
        sleep(ms(400));
        let before = run_times()?;
        sleep(ms(700));
        let spent = run_times()?.into_iter().zip(before).map(|(after, before)| after - before);
        unused.set(0, spent.filter(|&ns| ns < 7_000_000).count() as u64);
        Ok(())
    })?;
    let p99 = load()?["p99"];
    watcher.join()?;
    Ok((p99, unused.get(0) as f64))
}

/// One task for each CPU, each busy for 15% of the time, and each at its own phase.
fn periodic_tasks() -> Result<Figures> {
    let start = |_| {
        sleep(ms(10) / n() as u32);
        Periodic::working(ms(10), us(1500))
    };
    let tasks = (0..n()).map(start).collect::<Result<Vec<_>>>()?;
    tasks[0].measure(120)
}

/// Random requests that fill 1.2 CPUs find five of them busy now and then, and take a sixth.
fn saving_power_leaves_cpus_asleep_and_the_tail_within_a_tenth() -> Result<()> {
    let requests = || serve(0.15, ms(1000));
    let eevdf = [watch(periodic_tasks)?.0, watch(requests)?.0];
    let _scheduler = start("--power save")?;
    let ours = [watch(periodic_tasks)?, watch(requests)?];
    let bounds = [(4.0, 1.02), (1.0, 1.1)];
    for (((p99, unused), eevdf), (fewest, most)) in ours.into_iter().zip(eevdf).zip(bounds) {
        expect("unused CPUs", unused, fewest..)?;
        expect("p99 over EEVDF's", p99 / eevdf, ..most)?;
    }

    let hogs = |nice| Crowd::of(2 * n(), |_| Task::hog()?.with(Policy::Nice(nice)));
    let [heavy, light] = settled([&hogs(0)?, &hogs(5)?])?;
    // One CPU that stayed asleep would cost an eighth. Ticks at 1000 Hz cost over a hundredth.
    expect("part of the machine", (heavy + light) / n() as f64, 0.98..)?;
    expect_near("ratio", heavy / light, 3.06, 0.1)
}

fn auto_follows_the_power_profile() -> Result<()> {
    const PROFILE: &str = "firmware/acpi/platform_profile";
    let tree = fixtures::Tree { files: vec![(PROFILE, "balanced")], ..fixtures::arm() };
    let _scheduler = start_on(&tree, "")?;
    for (profile, home) in [("balanced", 7..8), ("low-power", 0..4), ("performance", 7..8)] {
        fixtures::write(Path::new(FAKE), PROFILE, profile);
        sleep(NOTICED);
        let timer = Periodic::timer(ms(5))?;
        timer.task.pin(&[7])?;
        sleep(ms(20));
        timer.task.pin(&Vec::from_iter(0..8))?;
        expect_placed(profile, std::slice::from_ref(&timer.task), |cpus| home.contains(&cpus[0]))?;
    }
    Ok(())
}
