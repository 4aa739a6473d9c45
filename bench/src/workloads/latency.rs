// SPDX-License-Identifier: GPL-2.0-only
//! Periodic work beside a load. A latency runs from the start of a period until its work is done.

use std::fs::File;
use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::messages::{Line, chatter};
use super::{Figures, WARM_UP, Workload, brief, deep, figures, interrupts};
use crate::model;
use crate::scheduler::wait_for;
use crate::task::{Board, Crowd, Task, ask_for_short_slice, cpus, ms, now, sleep_until, us, work};

pub const WORKLOADS: &[Workload] = &[
    ("pinned", pinned),
    ("loaded", loaded),
    ("frame", frame),
    ("frame-deep", || deep(frame)),
    ("chain", chain),
    ("noisy", noisy),
    ("remote", remote),
    ("syscalls", syscalls),
];

pub const FRAME_PERIOD: Duration = us(16_667);
pub const FRAME_WORK: Duration = ms(2);
const MAX_SAMPLES: usize = 20_000;

/// What children have timed: the count of samples, and then the latest ones, in nanoseconds.
pub struct Latencies(Board);

impl Latencies {
    pub fn new() -> Result<Self> {
        let board = Board::new(1 + MAX_SAMPLES)?;
        // Have the pages now, so that no task spends its time on that.
        (1..=MAX_SAMPLES).step_by(512).for_each(|cell| board.set(cell, 0));
        Ok(Self(board))
    }

    pub fn record(&self, latency: Duration) {
        self.0.set(1 + self.0.add(0, 1) as usize % MAX_SAMPLES, latency.as_nanos() as u64);
    }

    pub fn longest(&self) -> Duration {
        Duration::from_nanos((1..=MAX_SAMPLES).map(|cell| self.0.get(cell)).max().unwrap_or(0))
    }

    /// Those that end while `body` runs, and the one that is under way then, in microseconds.
    pub fn during(&self, body: impl FnOnce() -> Result<()>) -> Result<Figures> {
        let count = || {
            let first = self.0.get(0);
            body().map(|()| (first, self.0.get(0)))
        };
        let (first, last) = model::observe(count, |(first, last)| (last - first) as f64)?;
        // A starved task still has a figure, once it gets to report it.
        wait_for(Duration::from_secs(30), || self.0.get(0) > last);
        let sample = |index: u64| self.0.get(1 + index as usize % MAX_SAMPLES) as f64 / 1e3;
        let mut samples: Vec<f64> = (first..self.0.get(0).min(last + 1)).map(sample).collect();
        ensure!(!samples.is_empty(), "the task never ran");
        samples.sort_by(f64::total_cmp);
        let count = samples.len() as f64;
        let percentile = |part: f64| samples[(count * part).ceil() as usize - 1];
        Ok(figures([
            ("mean", samples.iter().sum::<f64>() / count),
            ("p50", percentile(0.5)),
            ("p99", percentile(0.99)),
            ("max", percentile(1.0)),
            ("periods", count),
        ]))
    }
}

/// A task that does some work at the start of every period, and notes how late it finished.
/// It skips the periods that it has overrun.
pub struct Periodic {
    pub task: Task,
    latencies: Latencies,
    period: Duration,
}

impl Periodic {
    pub fn start(period: Duration, mut job: impl FnMut() -> Result<()>) -> Result<Self> {
        let latencies = Latencies::new()?;
        let task = Task::spawn(|| {
            ask_for_short_slice()?;
            let mut start = now();
            loop {
                let late = (now() - start).as_nanos() / period.as_nanos();
                start += period * (late as u32 + 1);
                sleep_until(start);
                job()?;
                latencies.record(now() - start);
            }
        })?;
        Ok(Self { task, latencies, period })
    }

    pub fn working(period: Duration, span: Duration) -> Result<Self> {
        Self::start(period, || {
            work(span);
            Ok(())
        })
    }

    pub fn timer(period: Duration) -> Result<Self> {
        Self::start(period, || Ok(()))
    }

    pub fn frame() -> Result<Self> {
        Self::working(FRAME_PERIOD, FRAME_WORK)
    }

    /// The latencies of the periods that end while `during` runs, in microseconds.
    pub fn watch(&self, during: impl FnOnce() -> Result<()>) -> Result<Figures> {
        self.latencies.during(during)
    }

    /// The longest latency since the task began, warm-up included.
    pub fn longest(&self) -> Duration {
        self.latencies.longest()
    }

    /// Warms up, and watches for so many periods.
    pub fn measure(&self, periods: u32) -> Result<Figures> {
        sleep(WARM_UP);
        self.watch(|| {
            sleep(self.period * periods);
            Ok(())
        })
    }
}

pub fn four_hogs_a_cpu() -> Result<Crowd> {
    Crowd::hogs(4 * cpus().len())
}

pub fn pinned() -> Result<Figures> {
    let cpu = &cpus()[..1];
    let _hog = Task::hog()?.on(cpu)?;
    let timer = Periodic::timer(ms(1))?;
    timer.task.pin(cpu)?;
    timer.measure(2000)
}

/// The same beside a hog that spends its time in system calls of several milliseconds.
pub fn syscalls() -> Result<Figures> {
    let (cpu, source, mut block) = (&cpus()[..1], File::open("/dev/urandom")?, vec![0; 256 << 10]);
    let _hog = Task::repeat(|| drop((&source).read_exact(&mut block)))?.on(cpu)?;
    let timer = Periodic::timer(us(1100))?;
    timer.task.pin(cpu)?;
    timer.measure(200)
}

pub fn loaded() -> Result<Figures> {
    let _hogs = four_hogs_a_cpu()?;
    Periodic::timer(ms(1))?.measure(1500)
}

pub fn frame() -> Result<Figures> {
    let _hogs = four_hogs_a_cpu()?;
    Periodic::frame()?.measure(120)
}

pub fn chain() -> Result<Figures> {
    let _hogs = four_hogs_a_cpu()?;
    let (first, second) = (Line::new()?, Line::new()?);
    let _middle = first.serve(|| {
        work(us(100));
        second.call()
    })?;
    let _end = second.serve(|| {
        work(us(100));
        Ok(())
    })?;
    Periodic::start(ms(5), || first.call())?.measure(300)
}

pub fn noisy() -> Result<Figures> {
    let timer = Periodic::timer(ms(10))?;
    let _noise = chatter(u64::MAX)?;
    sleep(brief(WARM_UP));
    timer.watch(|| {
        sleep(brief(ms(2000)).min(brief(ms(8000)) / cpus().len().min(8) as u32));
        Ok(())
    })
}

/// A wake-up across CPUs, and the interrupts that it costs the victim's CPU.
pub fn remote() -> Result<Figures> {
    let cpus = cpus();
    ensure!(cpus.len() > 1, "needs two CPUs");
    let line = Line::new()?;
    let _hog = Task::hog()?.on(&cpus[1..2])?;
    let _server = line.serve(|| Ok(()))?.on(&cpus[1..2])?;
    let client = Periodic::start(ms(7), || line.call())?;
    client.task.pin(&cpus[..1])?;
    sleep(WARM_UP);

    let taken = || interrupts(&["RES", "CAL", "IWI"], cpus[1]);
    let before = taken()?;
    let mut figures = client.watch(|| {
        sleep(ms(1400));
        Ok(())
    })?;
    figures.insert("interrupts".into(), (taken()? - before) / figures["periods"]);
    Ok(figures)
}
