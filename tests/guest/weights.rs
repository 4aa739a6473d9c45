// SPDX-License-Identifier: GPL-2.0-only
//! What happens inside a cgroup stays inside it: crowds, lopsided and stale weights, autogroups.

use std::fs;
use std::slice::from_ref;
use std::thread::{self, sleep};

use anyhow::Result;
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::sync::Helpers;
use scx_now_bench::task::{Board, Crowd, Task, ms, now, sleep_until, us, usage, work};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::shares::settled;
use scx_now_bench::workloads::{WARM_UP, server};

use crate::harness::{Test, expect, expect_near, n, start};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, a_crowd_stays_in_its_cgroup).on(2),
    test!(Eight, a_group_that_starts_thread_after_thread_gets_its_share).on(1),
    test!(Eight, a_pool_under_its_groups_share_is_quick).on(4),
    test!(Eight, the_last_thread_at_work_gets_its_groups_share).once(),
    test!(Eight, unusable_weight_stays_with_its_parent),
    test!(Eight, the_weight_is_what_the_file_says).on(4).and_eevdf(),
    test!(Eight, settings_from_before_attaching_hold).on(4).unattached(),
    test!(Eight, autogroups_share_equally_and_by_their_nice).on(4).and_eevdf(),
    test!(Eight, a_weight_change_costs_the_same_among_many_tasks).on(4),
];

/// A process whose threads all start to compute at `at`.
fn crowd(threads: usize, at: std::time::Duration) -> Result<Task> {
    Task::spawn(|| {
        for _ in 0..threads {
            thread::Builder::new().stack_size(16 << 10).spawn(move || {
                sleep_until(at);
                work(ms(1_000_000));
            })?;
        }
        sleep(ms(1_000_000));
        Ok(())
    })
}

fn a_crowd_stays_in_its_cgroup() -> Result<()> {
    let (top, woke_at) = (Cgroup::top()?, Board::new(1)?);
    let groups = [top.child("crowd")?, top.child("hogs")?, top.child("timer")?];
    let timer = groups[2].inside(|| {
        Periodic::start(ms(4), || {
            woke_at.set(0, now().as_micros() as u64);
            work(us(100));
            Ok(())
        })
    })?;
    sleep(ms(20));
    // Between two of its jobs. The interrupt that wakes the crowd is charged to whatever it finds.
    let at = us(woke_at.get(0)) + ms(602);
    let crowd = groups[0].inside(|| crowd(1000, at))?;
    let hogs = groups[1].hogs(n())?;
    sleep_until(at - ms(50));
    expect("threads", fs::read_dir(format!("/proc/{}/task", crowd.0))?.count() as f64, 1000.0..)?;
    let figures = timer.watch(|| {
        sleep_until(at + ms(100));
        [("the hogs' part at first", 400), ("later", 1000)].into_iter().try_for_each(
            // The timer and the switches take 3% of the machine.
            |(what, span)| expect_near(what, usage(ms(span), [&hogs])?[0] / n() as f64, 0.485, 0.1),
        )
    })?;
    expect("the timer's longest", figures["max"], ..23_000.0)
}

/// The parent never sleeps, and each child does next to nothing. By what the hog is left.
fn a_group_that_starts_thread_after_thread_gets_its_share() -> Result<()> {
    let top = Cgroup::top()?;
    let (starter, plain) = (top.child("starter")?, top.child("plain")?);
    let _parent = starter.inside(|| {
        Task::repeat(|| {
            work(us(200));
            drop(thread::spawn(|| ()));
        })
    })?;
    let hog = plain.hogs(1)?;
    sleep(WARM_UP);
    expect_near("the hog's part", settled([&hog])?[0], 0.5, 0.15)
}

fn a_pool_under_its_groups_share_is_quick() -> Result<()> {
    expect("p99", server::in_cgroups()?["p99"], ..1500.0)
}

/// The pool uses three quarters of its share. A thread that takes two jobs is queued with a small
/// part of that, and the rest of the pool then goes to sleep.
fn the_last_thread_at_work_gets_its_groups_share() -> Result<()> {
    let top = Cgroup::top()?;
    let (service, batch) = (top.child("service")?, top.child("batch")?);
    let (_hogs, mut pool) = (batch.hogs(16)?, None);
    let jobs = service.inside(|| {
        Periodic::start(ms(10), || {
            pool.get_or_insert_with(|| Helpers::start(16, us(1875))).run();
            Ok(())
        })
    })?;
    expect("p99", jobs.measure(400)?["p99"], ..16_000.0)
}

fn unusable_weight_stays_with_its_parent() -> Result<()> {
    let top = Cgroup::top()?;
    let (a, b) = (top.child("a")?, top.child("b")?);
    let mut children = vec![a.child("heavy")?.with("cpu.weight", 10_000)?];
    children.extend((0..16).map(|i| a.child(i.to_string())).collect::<Result<Vec<_>>>()?);
    let in_a = Crowd::of(children.len(), |i| children[i].inside(Task::hog))?;
    let [heavy, others, b] = settled([&in_a[..1], &in_a[1..], &b.hogs(16)?])?;
    expect("the heavy hog's CPUs", heavy, 0.9..)?;
    expect("percent", 100.0 * (heavy + others) / (heavy + others + b), 45.0..=55.0)
}

/// Writing `cpu.idle` resets the weight, and sched_ext's own copy of it goes stale.
fn forget_weight(group: &Cgroup) -> Result<()> {
    group.set("cpu.weight", 500)?;
    group.set("cpu.idle", 1)?;
    group.set("cpu.idle", 0)
}

/// Against a sibling with the default weight.
fn expect_weight(top: &Cgroup, group: &Cgroup, weight: f64) -> Result<()> {
    let plain = top.child("plain")?;
    let [own, plain] = settled([&group.hogs(n())?, &plain.hogs(n())?])?;
    expect_near("weight", 100.0 * own / plain, weight, 0.1)
}

fn the_weight_is_what_the_file_says() -> Result<()> {
    let top = Cgroup::top()?;
    let group = top.child("group")?;
    forget_weight(&group)?;
    group.set("cpu.weight", 500)?;
    expect_weight(&top, &group, 500.0)
}

fn settings_from_before_attaching_hold() -> Result<()> {
    let top = Cgroup::top()?;
    let (group, idle) = (top.child("group")?, top.child("idle")?.with("cpu.idle", 1)?);
    forget_weight(&group)?;
    let _scheduler = start("")?;
    expect_weight(&top, &group, 100.0)?;
    crate::cgroups::check_idle_group(&top, &idle)
}

/// A process in a session of its own, with so many busy threads.
fn session(threads: usize) -> Result<Task> {
    Task::spawn(|| {
        nix::unistd::setsid()?;
        (1..threads).for_each(|_| drop(thread::spawn(|| work(ms(1_000_000)))));
        work(ms(1_000_000));
        Ok(())
    })
}

fn autogroups_share_equally_and_by_their_nice() -> Result<()> {
    let (many, few) = (session(8 * n())?, session(n())?);
    let percent = || settled([from_ref(&few), from_ref(&many)]).map(|[a, b]| 100.0 * a / (a + b));
    expect("percent", percent()?, 45.0..=55.0)?;
    fs::write(format!("/proc/{}/autogroup", few.0), "5")?;
    expect("at nice 5", percent()?, 20.0..=30.0)
}

/// By what a hog outside the group loses, and by what the writer spends.
fn a_weight_change_costs_the_same_among_many_tasks() -> Result<()> {
    let cost_us = |threads| -> Result<f64> {
        let (group, at) = (Cgroup::top()?, now() + ms(800));
        let crowd = group.inside(|| crowd(threads, at))?;
        let hogs = Crowd::hogs(n())?;
        sleep_until(at + WARM_UP);
        let mut spans = Vec::new();
        for write in 0..50 {
            let start = now();
            group.set("cpu.weight", 100 + write % 2)?;
            spans.push(now() - start);
            sleep(ms(10));
        }
        drop((crowd, hogs));
        spans.sort();
        Ok(spans[25].as_secs_f64() * 1e6)
    };
    let few = cost_us(20)?;
    expect("growth", cost_us(2000)? / few, ..1.5)
}
