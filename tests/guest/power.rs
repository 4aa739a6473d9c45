// SPDX-License-Identifier: GPL-2.0-only
//! Frequency requests, as the kernel holds them, and `--power`.

use std::path::Path;
use std::thread::sleep;

use anyhow::{Context, Result};
use scx_now_bench::task::{Board, Crowd, Policy, THIS, Task, ms, now, sleep_until, us, work};
use scx_now_bench::workloads::Figures;
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::server::serve;
use scx_now_bench::workloads::shares::settled;

use crate::cores::{FAKE, NOTICED, expect_placed, start_on};
use crate::harness::{Test, expect, expect_near, n, start};
use crate::kcore::SpeedRequest;
use crate::{fixtures, test};

pub const TESTS: &[Test] = &[
    test!(Eight, speed_follows_use),
    test!(Tickless, speed_follows_use),
    test!(Eight, a_little_core_asks_on_its_own_scale).unattached().once(),
    test!(Eight, saving_power_leaves_cpus_asleep_and_costs_nothing).unattached().once(),
    test!(Eight, auto_follows_the_power_profile).unattached().once(),
];

/// A task on CPU 1 is light for a while, and then wakes and stays busy, at any phase of the tick.
fn speed_follows_use() -> Result<()> {
    THIS.pin(&[0])?;
    let request = SpeedRequest::of(1)?;
    let (mut idle, mut light, mut busy) = (0.0_f64, 0.0_f64, f64::MAX);
    for phase in 0..5 {
        let start = now() + ms(20) + us(830) * phase;
        let period = |number: u32| start + ms(10) * number;
        let task = Task::spawn(|| {
            for number in 0..=30 {
                sleep_until(period(number));
                work(if number < 30 { ms(1) } else { ms(1000) });
            }
            Ok(())
        });
        let _task = task?.on(&[1])?;
        let at = |time| {
            sleep_until(time);
            request.read()
        };
        light = light.max(at(period(29) + us(500))?);
        idle = idle.max(at(period(29) + ms(2))?);
        busy = busy.min(at(period(30) + us(4050))?);
    }
    expect("a tenth busy", light, 50.0..400.0)?;
    expect("idle", idle, ..=0.0)?;
    expect("after 4 ms", busy, 1024.0..)
}

fn a_little_core_asks_on_its_own_scale() -> Result<()> {
    let _scheduler = start_on(&fixtures::arm(), "")?;
    THIS.pin(&[0])?;
    let (request, _hog) = (SpeedRequest::of(1)?, Task::hog()?.on(&[1])?);
    sleep(ms(50));
    expect("request", request.read()?, 280.0..=280.0)
}

/// How long each CPU has run tasks for, in nanoseconds.
fn run_times() -> Result<Vec<u64>> {
    let text = std::fs::read_to_string("/proc/schedstat")?;
    let cpus = text.lines().filter(|line| line.starts_with("cpu"));
    cpus.map(|line| Ok(line.split(' ').nth(7).context("no run time")?.parse()?)).collect()
}

/// A load's p99, and how many CPUs ran nothing but the kernel's own chores meanwhile.
fn watch(load: fn() -> Result<Figures>) -> Result<(f64, f64)> {
    let unused = Board::new(1)?;
    let watcher = Task::spawn(|| {
        sleep(ms(400));
        let before = run_times()?;
        sleep(ms(700));
        let spent = run_times()?.into_iter().zip(before).map(|(after, before)| after - before);
        unused.set(0, spent.filter(|&ns| ns < 1_000_000).count() as u64);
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

/// Random requests that fill 1.2 CPUs find all of four busy once in 25 times, and must then queue.
fn saving_power_leaves_cpus_asleep_and_costs_nothing() -> Result<()> {
    let requests = || serve(0.15, ms(1000));
    let eevdf = [watch(periodic_tasks)?.0, watch(requests)?.0];
    let _scheduler = start("--power save")?;
    let ours = [watch(periodic_tasks)?, watch(requests)?];
    for ((p99, unused), (eevdf, most)) in ours.into_iter().zip(eevdf.into_iter().zip([1.02, 2.0])) {
        expect("unused CPUs", unused, 4.0..)?;
        expect("p99 over EEVDF's", p99 / eevdf, ..most)?;
    }

    let hogs = |nice| Crowd::of(2 * n(), |_| Task::hog()?.with(Policy::Nice(nice)));
    let [heavy, light] = settled([&hogs(0)?, &hogs(5)?])?;
    expect("part of the machine", (heavy + light) / n() as f64, 0.99..)?;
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
