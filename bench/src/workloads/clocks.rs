// SPDX-License-Identifier: GPL-2.0-only
//! Work under a governor. Each workload also reports the mean `clock` of its busy time, in percent
//! of the highest, so that speed is not simply bought with power.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::latency::{FRAME_PERIOD, Periodic};
use super::{Figures, WARM_UP, Workload, figures, rate};
use crate::task::{Board, Crowd, Task, cpus, ms, now, us, work};

pub const WORKLOADS: &[Workload] = &[
    ("busy-server", busy_server),
    ("slow-frame", || alone(FRAME_PERIOD, ms(6), 100)),
    ("slow-audio", || alone(us(2667), us(600), 400)),
    ("light", || alone(ms(10), us(100), 100)),
];

/// The work that was done, and the time that it took, in nanoseconds.
struct Odometer(Board);

impl Odometer {
    fn work(&self, span: Duration) {
        let start = now();
        work(span);
        self.0.add(0, span.as_nanos() as u64);
        self.0.add(1, (now() - start).as_nanos() as u64);
    }

    fn during(&self, body: impl FnOnce() -> Result<Figures>) -> Result<Figures> {
        sleep(WARM_UP);
        let before = [0, 1].map(|cell| self.0.get(cell));
        let mut figures = body()?;
        let [done, taken] = [0, 1].map(|cell| (self.0.get(cell) - before[cell]) as f64);
        figures.insert("clock".into(), 100.0 * done / taken);
        Ok(figures)
    }
}

pub fn busy_server() -> Result<Figures> {
    let (odometer, rounds) = (Odometer(Board::new(2)?), Board::new(1)?);
    let _threads = Crowd::of(cpus().len(), |_| {
        Task::repeat(|| {
            odometer.work(us(200));
            rounds.add(0, 1);
            sleep(us(50));
        })
    })?;
    odometer.during(|| Ok(figures([("rate", rate(&rounds, ms(300))? / 1e3)])))
}

pub fn alone(period: Duration, span: Duration, periods: u32) -> Result<Figures> {
    let odometer = Odometer(Board::new(2)?);
    let task = Periodic::start(period, || {
        odometer.work(span);
        Ok(())
    })?;
    odometer.during(|| task.measure(periods))
}
