// SPDX-License-Identifier: GPL-2.0-only
//! Games, audio and starting programs, beside a build or hogs.

use std::io::{Read, Write, pipe};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use nix::sched::sched_yield;

use super::latency::{FRAME_PERIOD, FRAME_WORK, Periodic};
use super::{Figures, Workload};
use crate::sync::Helpers;
use crate::task::{Crowd, Policy, Task, cpus, ms, us, work};

pub const WORKLOADS: &[Workload] = &[
    ("game", game),
    ("heavy", heavy),
    ("audio", audio),
    ("launch", launch),
    ("daw", daw),
    ("backup", backup),
    ("wine", || wine(0)),
    ("wine-nice", || wine(19)),
];

fn run_process(span: Duration) -> Result<()> {
    let process = Task::spawn(|| {
        work(span);
        Ok(())
    });
    process?.join()
}

/// Two chains of processes for each CPU.
fn build() -> Result<Crowd> {
    Crowd::of(2 * cpus().len(), |chain| {
        let mut random = fastrand::Rng::with_seed(chain as u64);
        Task::repeat(|| drop(run_process(us(random.u64(5000..=80_000)))))
    })
}

pub fn game() -> Result<Figures> {
    let (_build, workers) = (build()?, cpus().len().div_ceil(2));
    let mut threads = None;
    let frame = Periodic::start(FRAME_PERIOD, || {
        let (workers, render) = threads
            .get_or_insert_with(|| (Helpers::start(workers, ms(1)), Helpers::start(1, us(1500))));
        work(us(2500));
        workers.run();
        work(ms(1));
        render.run();
        Ok(())
    })?;
    frame.measure(180)
}

pub fn heavy() -> Result<Figures> {
    let _hogs = Crowd::hogs(cpus().len() + 1)?;
    Periodic::working(FRAME_PERIOD, ms(8))?.measure(180)
}

pub fn audio() -> Result<Figures> {
    let _build = build()?;
    Periodic::working(us(2667), us(300))?.measure(750)
}

pub fn launch() -> Result<Figures> {
    let _hogs = Crowd::hogs(2 * cpus().len())?;
    Periodic::start(ms(100), || (0..5).try_for_each(|_| run_process(ms(2))))?.measure(30)
}

/// An audio thread, beside busy threads of its own process.
pub fn daw() -> Result<Figures> {
    let mut busy = cpus().len();
    let audio = Periodic::start(us(5333), || {
        (0..std::mem::take(&mut busy)).for_each(|_| drop(thread::spawn(|| work(ms(1_000_000)))));
        work(us(1200));
        Ok(())
    })?;
    audio.measure(300)
}

/// A frame that is shared among four workers, beside pipelines at nice 19.
pub fn backup() -> Result<Figures> {
    let (mut pipelines, mut block) = (Crowd(Vec::new()), [0; 4096]);
    for _ in cpus() {
        let (mut reader, mut writer) = pipe()?;
        let source = Task::repeat(|| {
            work(us(150));
            let _ = writer.write_all(&block);
        })?;
        let sink = Task::repeat(|| {
            let _ = reader.read_exact(&mut block);
            work(us(200));
        })?;
        pipelines.0.extend([source.with(Policy::Nice(19))?, sink.with(Policy::Nice(19))?]);
    }
    let mut workers = None;
    let frame = Periodic::start(FRAME_PERIOD, || {
        workers.get_or_insert_with(|| Helpers::start(4, us(200))).run();
        Ok(())
    })?;
    frame.measure(100)
}

/// A frame with three yields in it, beside hogs at some nice level.
pub fn wine(nice: i32) -> Result<Figures> {
    let _hogs = Crowd::hogs_with(cpus().len(), Policy::Nice(nice))?;
    sleep(ms(50));
    let frame = Periodic::start(FRAME_PERIOD, || {
        for _ in 0..3 {
            work(FRAME_WORK / 4);
            sched_yield()?;
        }
        work(FRAME_WORK / 4);
        Ok(())
    })?;
    frame.measure(120)
}
