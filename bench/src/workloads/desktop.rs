// SPDX-License-Identifier: GPL-2.0-only
//! Games, audio and starting programs, beside a build or hogs.

use std::thread::sleep;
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

/// A frame with three yields in it, beside hogs at some nice level.
pub fn wine(nice: i32) -> Result<Figures> {
    let _hogs = Crowd::of(cpus().len(), |_| Task::hog()?.with(Policy::Nice(nice)))?;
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
