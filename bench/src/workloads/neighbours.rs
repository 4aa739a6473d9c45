// SPDX-License-Identifier: GPL-2.0-only
//! Normal work beside work of another priority, on machines where some CPUs are harder to reach.

use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;

use super::latency::{FRAME_PERIOD, Periodic};
use super::shares::each_of;
use super::{Figures, WARM_UP, Workload, figures, rate};
use crate::sync::Helpers;
use crate::task::{Board, Crowd, Policy, Task, cpus, exit, ms, split, us, work};

pub const WORKLOADS: &[Workload] = &[
    ("make-nice", make),
    ("make-tickless", make),
    ("spawn-idle", spawn_idle),
    ("burst-tickless", burst),
    ("beside-fifo", beside_fifo),
    ("frame-idlers", frame_idlers),
];

/// The CPUs' worth of work that a parallel build finishes beside hogs at nice 19.
pub fn make() -> Result<Figures> {
    let (count, done_us) = (cpus().len(), Board::new(1)?);
    let _hogs = Crowd::hogs_with(count, Policy::Nice(19))?;
    let parent = Task::spawn(|| {
        let mut random = fastrand::Rng::with_seed(1);
        for started in 0.. {
            if started >= count {
                nix::sys::wait::wait()?;
            }
            let job_us = random.u64(5000..=80_000);
            if split()?.is_none() {
                work(us(job_us));
                done_us.add(0, job_us);
                exit(0);
            }
        }
        Ok(())
    })?;
    sleep(WARM_UP);
    let rate = rate(&done_us, ms(2000))?;
    // Its last children end by themselves.
    drop(parent);
    sleep(WARM_UP);
    Ok(figures([("cpus", rate / 1e6)]))
}

pub fn spawn_idle() -> Result<Figures> {
    let count = cpus().len();
    let _hogs = Crowd::hogs_with(count, Policy::Idle)?;
    let job = Periodic::start(ms(100), || {
        thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(|| work(ms(10))))));
        Ok(())
    })?;
    job.measure(15)
}

pub fn burst() -> Result<Figures> {
    let (count, mut threads) = (cpus().len(), None);
    let _hogs = Crowd::hogs(count)?;
    let job = Periodic::start(ms(33), || {
        threads.get_or_insert_with(|| Helpers::start(count / 2, ms(4))).run();
        Ok(())
    })?;
    job.measure(45)
}

/// A real-time task takes nine tenths of one CPU.
pub fn beside_fifo() -> Result<Figures> {
    let hogs = Crowd::hogs(2 * cpus().len())?;
    let holder = Periodic::working(us(2667), us(2400))?;
    holder.task.pin(&cpus()[1..2])?;
    holder.task.set_policy(Policy::Fifo(10))?;
    sleep(WARM_UP);
    let used = each_of(&hogs)?;
    let mean = used.iter().sum::<f64>() / used.len() as f64;
    Ok(figures([("evenness", used.into_iter().fold(mean, f64::min) / mean)]))
}

pub fn frame_idlers() -> Result<Figures> {
    const FRAME: Duration = ms(8);
    let _hogs = Crowd::hogs_with(cpus().len(), Policy::Idle)?;
    Periodic::working(FRAME_PERIOD, FRAME)?.measure(60)
}
