// SPDX-License-Identifier: GPL-2.0-only
//! Shares by nice, policy and slice, and attempts to get more than one's share.

use std::slice::from_ref;
use std::thread::sleep;

use anyhow::Result;
use nix::errno::Errno;
use nix::sched::sched_yield;
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::generated::trial::{Neighbour, Trial};
use scx_now_bench::task::{self, Board, Crowd, Policy, THIS, Task, ms, switches, us, usage, work};
use scx_now_bench::workloads::WARM_UP;
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::shares::{self, SPAN, duel, settled};

use crate::harness::{Test, expect, expect_near, n, under_scx_now};
use crate::latency::timer_median;
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, nice_0_gets_three_times_nice_5).and_eevdf().and_rt(),
    test!(Eight, nice_holds_at_both_ends_of_the_table).and_eevdf(),
    test!(Eight, a_change_of_nice_takes_effect_live).and_eevdf(),
    test!(Eight, sched_idle_gets_next_to_nothing).and_eevdf(),
    test!(Eight, any_wakee_preempts_sched_idle).and_eevdf(),
    test!(Eight, sched_batch_gets_its_share_and_never_preempts).on(4).and_eevdf(),
    test!(Eight, a_short_slice_buys_turns_but_no_share).and_eevdf(),
    test!(Eight, a_short_slice_has_the_earlier_deadline).on(1).and_eevdf(),
    test!(Eight, a_slice_that_is_only_written_back_is_no_request).on(1).with("-s 20000"),
    test!(Counted, yielding_hands_over_at_once).and_eevdf(),
    test!(Eight, yielders_give_way_to_the_one_that_works).on(1).and_eevdf(),
    test!(Eight, a_yield_loop_gets_its_share).on(1).and_eevdf(),
    test!(Eight, time_that_a_yielder_gives_away_is_not_owed).on(1).and_eevdf(),
    test!(Eight, napping_earns_nothing).and_eevdf(),
    test!(Eight, forking_earns_nothing).on(1).and_eevdf(),
    test!(Eight, a_run_of_short_children_earns_nothing).on(1).and_eevdf(),
    test!(Eight, hopping_between_cpus_earns_nothing).on(4).and_eevdf(),
    test!(Eight, hogs_share_the_cpus_evenly).and_eevdf().and_rt(),
    test!(Eight, nice_holds_across_cpus).and_eevdf(),
    test!(Eight, nice_holds_on_one_cpu_while_the_other_races_ahead).and_eevdf(),
    test!(Eight, a_cpu_with_only_idle_work_counts_as_idle).on(4).and_eevdf(),
    test!(TwoCaches, hogs_share_the_cpus_evenly),
    test!(TwoCaches, nice_holds_across_cpus),
];

fn nice_0_gets_three_times_nice_5() -> Result<()> {
    expect_near("ratio", shares::nice()?["ratio"], 3.06, 0.05)
}

fn nice_holds_at_both_ends_of_the_table() -> Result<()> {
    for (first, second, ratio) in [(-20, -17, 88761.0 / 46273.0), (16, 19, 29.0 / 15.0)] {
        let [a, b] = duel(Policy::Nice(first), Policy::Nice(second))?;
        expect_near("ratio", a / b, ratio, 0.05)?;
    }
    Ok(())
}

fn a_change_of_nice_takes_effect_live() -> Result<()> {
    let first = Crowd::of(n(), |_| Task::hog()?.with(Policy::Nice(19)))?;
    let second = Crowd::hogs(n())?;
    sleep(WARM_UP);
    first.iter().try_for_each(|hog| hog.set_policy(Policy::Nice(-5)))?;
    second.iter().try_for_each(|hog| hog.set_policy(Policy::Nice(5)))?;
    let [a, b] = usage(SPAN, [&first, &second])?;
    expect("percent", 100.0 * a / (a + b), 87.0..=93.0)
}

pub fn sched_idle_gets_next_to_nothing() -> Result<()> {
    expect("percent", shares::idle()?["percent"], 0.01..=1.0)
}

fn any_wakee_preempts_sched_idle() -> Result<()> {
    let _idle = Crowd::of(n(), |_| Task::hog()?.with(Policy::Idle))?;
    let busy = Periodic::start(ms(10), || {
        work(ms(8));
        Ok(())
    })?;
    busy.task.set_policy(Policy::Nice(19))?;
    expect("median", busy.measure(50)?["p50"], ..8700.0)
}

fn sched_batch_gets_its_share_and_never_preempts() -> Result<()> {
    let [normal, batch] = duel(Policy::Nice(0), Policy::Batch)?;
    expect_near("ratio", batch / normal, 1.0, 0.05)?;

    let _hogs = Crowd::hogs(n())?;
    // It wakes early in the slice that a hog begins as it goes to sleep.
    let timer = Periodic::timer(ms(1))?;
    timer.task.set_policy(Policy::Batch)?;
    // Free to move, it would wait only for the first of all the slices to end.
    timer.task.pin(&[0])?;
    expect("median", timer.measure(200)?["p50"], 500.0..)
}

fn a_short_slice_buys_turns_but_no_share() -> Result<()> {
    let turns_and_ratio = |first, second| -> Result<(f64, f64)> {
        let before = switches()?;
        let [a, b] = duel(Policy::Slice(ms(first)), Policy::Slice(ms(second)))?;
        Ok((switches()? - before, a / b))
    };
    let ((short, _), (long, _)) = (turns_and_ratio(2, 2)?, turns_and_ratio(60, 60)?);
    expect("more turns", short / long, 4.0..)?;
    expect_near("ratio", turns_and_ratio(1, 40)?.1, 1.0, 0.06)
}

/// Two tasks with the same credit wake together, the one with the long slice first.
fn a_short_slice_has_the_earlier_deadline() -> Result<()> {
    let _hog = Task::hog()?;
    let mut wins = 0.0;
    for _ in 0..5 {
        let (board, at) = (Board::new(2)?, task::now() + ms(300));
        let racer = |cell: usize, slice, delay| {
            let task = Task::spawn(|| {
                work(ms(12));
                task::sleep_until(at + delay);
                board.set(cell, task::now().as_micros() as u64);
                Ok(())
            });
            task?.with(Policy::Slice(slice))
        };
        let racers = Crowd(vec![racer(0, ms(50), us(0))?, racer(1, us(500), us(200))?]);
        // We are real-time, so both are waiting by the time that we let go.
        task::sleep_until(at - ms(1));
        work(ms(2));
        sleep(ms(100));
        racers.join()?;
        wins += f64::from(board.get(1) < board.get(0));
    }
    expect("wins of 5", wins, 4.0..)
}

/// As a program does that wants to change only its nice value.
fn a_slice_that_is_only_written_back_is_no_request() -> Result<()> {
    let hogs = Crowd::hogs(2)?;
    let count = || -> Result<f64> {
        let before = switches()?;
        settled([&hogs])?;
        Ok(switches()? - before)
    };
    let untouched = count()?;
    for hog in hogs.iter() {
        let (pid, mut attributes) = (hog.0.as_raw(), [0u32; 12]);
        // SAFETY: both calls are given a `sched_attr` of its first size, 48 bytes.
        unsafe {
            Errno::result(libc::syscall(libc::SYS_sched_getattr, pid, &mut attributes, 48, 0))?;
            // The nice value. The kernel ignores a call that changes nothing.
            attributes[4] = 1;
            Errno::result(libc::syscall(libc::SYS_sched_setattr, pid, &attributes, 0))?;
        }
    }
    expect("more switches", count()? / untouched, ..1.5)
}

fn yielding_hands_over_at_once() -> Result<()> {
    let token = Board::new(1)?;
    let _players = Crowd::of(2, |me| {
        Task::repeat(|| {
            if token.get(0) % 2 == me as u64 {
                token.add(0, 1);
            }
            let _ = sched_yield();
        })
    })?;
    sleep(ms(500));
    expect("µs a pass", 500_000.0 / token.get(0) as f64, ..300.0)
}

/// On one CPU, a step is the sum of its jobs. A long one leaves its thread in debt to the others.
fn yielders_give_way_to_the_one_that_works() -> Result<()> {
    let line = "shape=barrier threads=3 work=6000 spread=exponential lock=yield";
    let steps = Trial::fixed(line, Neighbour::None)?.run()?["rate"];
    expect("the part of the CPU that is work", steps * 3.0 * 0.006, 0.85..)
}

fn a_yield_loop_gets_its_share() -> Result<()> {
    let yielder = Task::repeat(|| {
        work(us(500));
        let _ = sched_yield();
    })?;
    let [yielder, hog] = settled([&[yielder], &[Task::hog()?]])?;
    expect("part", yielder / (yielder + hog), 0.45..=0.52)
}

/// After a long wait by yielding, the yielder itself gets busy, or else a newcomer replaces it.
fn time_that_a_yielder_gives_away_is_not_owed() -> Result<()> {
    for stays in [true, false] {
        let (hog, until) = ([Task::hog()?], task::now() + ms(1000));
        let yielder = Task::repeat(|| match task::now() < until {
            true => _ = sched_yield(),
            false => work(ms(1)),
        })?;
        task::sleep_until(until);
        let _rival = if stays {
            yielder
        } else {
            drop(yielder);
            Task::hog()?
        };
        expect("the hog's part", usage(ms(400), [&hog])?[0], 0.4..0.55)?;
    }
    Ok(())
}

fn napping_earns_nothing() -> Result<()> {
    expect_near("percent", shares::nappers()?["percent"], 12.5, 0.1)
}

fn forking_earns_nothing() -> Result<()> {
    // One cgroup holds both, so that the chain can be killed.
    let group = Cgroup::top()?;
    let hog = group.inside(Task::hog)?;
    let links = Board::new(1)?;
    let _chain = group.inside(|| {
        Task::spawn(|| {
            loop {
                work(ms(10));
                links.add(0, 1);
                if task::split()?.is_some() {
                    task::exit(0);
                }
            }
        })
    })?;
    sleep(WARM_UP);
    let [hog] = usage(2 * SPAN, [from_ref(&hog)])?;
    expect("links", links.get(0) as f64, 20.0..)?;
    expect("gain", (1.0 - hog) / hog, 0.7..=1.1)
}

/// A shell script: a parent that only waits, and one short child after another.
fn a_run_of_short_children_earns_nothing() -> Result<()> {
    let child = || {
        work(ms(8));
        Ok(())
    };
    let pair = [Task::repeat(|| drop(Task::spawn(child).map(Task::join)))?, Task::hog()?];
    let [script, hog] = usage(3 * SPAN, [&pair[..1], &pair[1..]])?;
    expect("gain", script / hog, 0.7..=1.1)
}

fn hopping_between_cpus_earns_nothing() -> Result<()> {
    let plain = Crowd::of(n(), |cpu| Task::hog()?.on(&[cpu]))?;
    let (mut cpu, count) = (0, n());
    let hopper = Task::repeat(|| {
        work(ms(5));
        cpu = (cpu + 1) % count;
        let _ = THIS.pin(&[cpu]);
    })?;
    // It always has one hog for company, so its share is half a CPU.
    expect("gain", settled([&[hopper], &plain])?[0] / 0.5, 0.9..=1.1)
}

fn hogs_share_the_cpus_evenly() -> Result<()> {
    expect("evenness", shares::hogs()?["evenness"], 0.9..)
}

fn nice_holds_across_cpus() -> Result<()> {
    let hogs = |nice| Crowd::of(3 * n() / 2, |_| Task::hog()?.with(Policy::Nice(nice)));
    let [a, b] = settled([&hogs(-5)?, &hogs(5)?])?;
    expect("percent", 100.0 * a / (a + b), 87.0..=93.0)
}

fn nice_holds_on_one_cpu_while_the_other_races_ahead() -> Result<()> {
    let _other = Task::hog()?.on(&[1])?.with(Policy::Nice(10))?;
    let [a, b] = duel(Policy::Nice(-5), Policy::Nice(5))?;
    expect("percent", 100.0 * a / (a + b), 87.0..=93.0)
}

fn a_cpu_with_only_idle_work_counts_as_idle() -> Result<()> {
    let last = n() - 1;
    let normal = Crowd::of(last, |cpu| Task::hog()?.on(&[cpu]))?;
    let _idle = Task::hog()?.on(&[last])?.with(Policy::Idle)?;
    let busy = Periodic::working(ms(10), ms(4))?;
    busy.task.pin(&[0])?;
    sleep(ms(50));
    busy.task.pin(&task::cpus())?;
    expect("CPUs lost by the normal hogs", last as f64 - settled([&normal])?[0], ..0.1)?;
    if under_scx_now() {
        expect("median", timer_median(&[last])?, ..200.0)?;
    }
    Ok(())
}
