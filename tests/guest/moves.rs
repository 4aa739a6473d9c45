// SPDX-License-Identifier: GPL-2.0-only
//! A task changes CPU when that pays, and only then.

use std::thread::sleep;

use anyhow::Result;
use nix::sched::sched_getcpu;
use scx_now_bench::model::observe;
use scx_now_bench::moves::Moves;
use scx_now_bench::sync::Helpers;
use scx_now_bench::task::{Board, Crowd, Policy, THIS, Task, ms, now, sleep_until, us, work};
use scx_now_bench::workloads::caches::touch;
use scx_now_bench::workloads::latency::Periodic;

use crate::harness::{Test, expect};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Caches, a_task_with_a_warm_cache_waits_for_it).once(),
    test!(TwoCaches, a_wakee_finds_a_cpu_that_has_just_become_nearly_idle),
    test!(Tickless, a_lone_task_is_not_spared_for_a_long_queue),
];

fn a_task_with_a_warm_cache_waits_for_it() -> Result<()> {
    const LINES: usize = 2048;
    const TASKS: usize = 12;
    let rounds = Board::new(TASKS * Board::LINE)?;
    let tasks = Crowd::of(TASKS, |number| {
        let task = Task::spawn(|| {
            let table = Board::new(LINES * Board::LINE)?;
            for round in number as u64.. {
                touch(&table, LINES);
                rounds.add(number * Board::LINE, 1);
                sleep(us(round * 187 % 300));
            }
            Ok(())
        });
        task?.on(&[0, 1, 2, 3])
    })?;
    let moves = Moves::of(&tasks)?;
    let count = || {
        sleep(ms(10));
        moves.during(|| {
            let before = rounds.sum();
            sleep(ms(20));
            Ok(rounds.sum() - before)
        })
    };
    let (rounds, [moves, _]) = observe(count, |_| 0.0)?;
    expect("moves in 100 rounds", 100.0 * moves / rounds as f64, ..25.0)
}

/// CPU 7 is left with only idle work a moment before a task wakes in the other cache.
fn a_wakee_finds_a_cpu_that_has_just_become_nearly_idle() -> Result<()> {
    let _hogs = Crowd::of(7, |cpu| Task::hog()?.on(&[cpu]))?;
    let _idler = Task::hog()?.on(&[7])?.with(Policy::Idle)?;
    let (found, start) = (Board::new(1)?, now() + ms(300));
    let periods = || (0..40).map(|period| start + us(20_300) * period);
    let worker = Task::spawn(|| {
        for at in periods() {
            sleep_until(at);
            work(ms(6));
        }
        Ok(())
    });
    let _worker = worker?.on(&[7])?;
    let _wakee = Task::spawn(|| {
        for at in periods() {
            THIS.pin(&[0])?;
            THIS.pin(&[0, 7])?;
            sleep_until(at + us(6500));
            found.add(0, u64::from(sched_getcpu()? == 7));
        }
        Ok(())
    })?;
    sleep_until(start + ms(900));
    expect("times in 40", found.get(0) as f64, 30.0..)
}

/// Two threads have 4 ms of work each, and the second CPU that they may use is the tickless one.
fn a_lone_task_is_not_spared_for_a_long_queue() -> Result<()> {
    let _hog = Task::hog()?.on(&[1])?;
    let mut threads = None;
    let job = Periodic::start(ms(33), || {
        if threads.is_none() {
            THIS.pin(&[0, 1])?;
        }
        threads.get_or_insert_with(|| Helpers::start(2, ms(4))).run();
        Ok(())
    })?;
    expect("p50", job.measure(21)?["p50"], ..4700.0)
}
