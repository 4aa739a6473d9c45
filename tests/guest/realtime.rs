// SPDX-License-Identifier: GPL-2.0-only
//! Living beside real-time tasks.

use std::io::{Read, Write, pipe};
use std::thread::sleep;

use anyhow::{Result, ensure};
use scx_now::kernel::Features;

use scx_now_bench::task::{Board, Crowd, Policy, Task, ms, us, work};
use scx_now_bench::workloads::WARM_UP;
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::shares::Watchers;
use scx_now_bench::workloads::tools::shell;

use crate::harness::{Test, expect, n, start, under_scx_now};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, an_audio_thread_is_fed_as_well_as_under_eevdf).unattached().once(),
    test!(Eight, work_leaves_a_cpu_that_a_real_time_task_holds).on(4),
    test!(Eight, a_real_time_hog_is_survived_or_named).unattached(),
];

/// The periods in which the buffer that was asked for in the one before is not ready.
fn missed_periods() -> Result<f64> {
    let _hogs = Crowd::hogs(4 * n())?;
    // Buffers asked for, buffers made, and periods missed.
    let ((requests, asker), board) = (pipe()?, Board::new(3)?);
    let _feeder = Task::spawn(|| {
        loop {
            (&requests).read_exact(&mut [0])?;
            work(us(200));
            board.add(1, 1);
        }
    })?;
    let audio = Periodic::start(us(2667), || {
        board.add(2, u64::from(board.get(1) < board.add(0, 1)));
        Ok((&asker).write_all(&[0])?)
    })?;
    audio.task.set_policy(Policy::Fifo(50))?;
    sleep(WARM_UP);
    let before = board.get(2);
    sleep(ms(2000));
    Ok((board.get(2) - before) as f64)
}

fn an_audio_thread_is_fed_as_well_as_under_eevdf() -> Result<()> {
    let eevdf = missed_periods()?;
    println!("figure missed under EEVDF {eevdf}");
    let _scheduler = start("")?;
    expect("missed", missed_periods()?, ..=eevdf)
}

fn work_leaves_a_cpu_that_a_real_time_task_holds() -> Result<()> {
    let hogs = Watchers::start(n())?;
    let timer = Periodic::timer(ms(2))?;
    sleep(WARM_UP);
    for cpu in [0, 1] {
        hogs.reset();
        let _holder = Task::hog()?.on(&[cpu])?.with(Policy::Fifo(10))?;
        let figures = timer.measure(200)?;
        expect("longest wait", hogs.longest_wait().as_secs_f64(), ..0.35)?;
        expect("median", figures["p50"], ..200.0)?;
    }
    Ok(())
}

fn a_real_time_hog_is_survived_or_named() -> Result<()> {
    let mut scheduler = start("")?;
    let _victim = Task::hog()?.on(&[1])?;
    let holder = Task::hog()?.on(&[1])?.with(Policy::Fifo(10))?;
    sleep(ms(9000));
    drop(holder);
    if Features::detect().deadline_server {
        ensure!(under_scx_now(), "ejected: {}", scheduler.log());
        return Ok(());
    }
    let (status, log) = (scheduler.wait(ms(10_000))?, scheduler.log());
    shell("dmesg -c")?;
    ensure!(
        status.code() == Some(1) && log.contains("a real-time task was holding"),
        "{status}: {log}"
    );
    Ok(())
}
