// SPDX-License-Identifier: GPL-2.0-only
//! Who gets how much.

use std::slice::from_ref;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::{Figures, WARM_UP, Workload, figures};
use crate::cgroup::Cgroup;
use crate::model;
use crate::task::{
    Board, Crowd, Policy, Task, cpus, ms, now, switches, us, usage, usage_of_each, work,
};

pub const WORKLOADS: &[Workload] = &[
    ("hogs", hogs),
    ("hogs-long", hogs),
    ("nice", nice),
    ("idle", idle),
    ("weight", weight),
    ("quota", quota),
    ("nappers", nappers),
    ("starve", starve),
];

/// A slice more or less is then a percent.
pub const SPAN: Duration = ms(2000);

/// The part of a CPU that each set of tasks uses, once they have settled.
pub fn settled<const N: usize>(sets: [&[Task]; N]) -> Result<[f64; N]> {
    sleep(WARM_UP);
    model::observe(|| usage(SPAN, sets), |_| 0.0)
}

/// The part of a CPU that each task uses.
pub fn each_of(tasks: &[Task]) -> Result<Vec<f64>> {
    model::observe(|| usage_of_each(SPAN, &tasks.iter().collect::<Vec<_>>()), |_| 0.0)
}

pub fn hogs() -> Result<Figures> {
    let hogs = Crowd::hogs((3 * cpus().len()).div_ceil(2))?;
    sleep(WARM_UP);
    let before = switches()?;
    let used = each_of(&hogs)?;
    let (least, most) = used.iter().fold((f64::MAX, 0.0), |(a, b), &x| (x.min(a), x.max(b)));
    Ok(figures([
        ("switches", (switches()? - before) / SPAN.as_secs_f64()),
        ("evenness", least / most),
    ]))
}

/// Two hogs on one CPU.
pub fn duel(first: Policy, second: Policy) -> Result<[f64; 2]> {
    let hog = |policy| Task::hog()?.on(&cpus()[..1])?.with(policy);
    settled([from_ref(&hog(first)?), from_ref(&hog(second)?)])
}

pub fn nice() -> Result<Figures> {
    let [first, second] = duel(Policy::Nice(0), Policy::Nice(5))?;
    Ok(figures([("ratio", first / second)]))
}

pub fn idle() -> Result<Figures> {
    let [normal, idle] = duel(Policy::Nice(0), Policy::Idle)?;
    Ok(figures([("percent", 100.0 * idle / (normal + idle))]))
}

pub fn weight() -> Result<Figures> {
    let top = Cgroup::top()?;
    let (heavy, light) = (top.child("heavy")?.with("cpu.weight", 300)?, top.child("light")?);
    let count = cpus().len();
    let [heavy, light] = settled([&heavy.hogs(count)?, &light.hogs(3 * count)?])?;
    Ok(figures([("ratio", heavy / light)]))
}

pub fn quota() -> Result<Figures> {
    let group = Cgroup::top()?.with("cpu.max", "50000 100000")?;
    let [used] = settled([&group.hogs(2 * cpus().len())?])?;
    Ok(figures([("cpus", used)]))
}

pub fn napper() -> Result<Task> {
    Task::repeat(|| {
        work(us(900));
        sleep(us(50));
    })
}

pub fn nappers() -> Result<Figures> {
    let cpu = &cpus()[..1];
    let hog = Task::hog()?.on(cpu)?;
    let nappers = Crowd::of(7, |_| napper()?.on(cpu))?;
    let [hog, nappers] = settled([from_ref(&hog), &nappers])?;
    Ok(figures([("percent", 100.0 * hog / (hog + nappers))]))
}

/// Hogs that note the longest time for which they did not run.
pub struct Watchers {
    pub tasks: Crowd,
    /// For each: when it last ran, and its longest gap, in microseconds.
    board: Board,
}

impl Watchers {
    pub fn start(count: usize) -> Result<Self> {
        let board = Board::new(2 * count)?;
        let tasks = Crowd::of(count, |i| {
            board.set(2 * i, now().as_micros() as u64);
            Task::repeat(|| {
                let time = now().as_micros() as u64;
                let gap = time.saturating_sub(board.get(2 * i));
                board.set(2 * i + 1, gap.max(board.get(2 * i + 1)));
                board.set(2 * i, time);
                // Well under the shortest turn, which could otherwise pass unseen.
                work(us(250));
            })
        })?;
        Ok(Self { tasks, board })
    }

    /// Forgets the gaps so far.
    pub fn reset(&self) {
        for i in 0..self.tasks.len() {
            self.board.set(2 * i, now().as_micros() as u64);
            self.board.set(2 * i + 1, 0);
        }
    }

    /// The longest gap of any, counting those that have not ended.
    pub fn longest_wait(&self) -> Duration {
        let time = now().as_micros() as u64;
        let gap = |i| self.board.get(2 * i + 1).max(time.saturating_sub(self.board.get(2 * i)));
        us((0..self.tasks.len()).map(gap).max().unwrap_or(0))
    }
}

pub fn starve() -> Result<Figures> {
    let cpus = cpus();
    let hogs = Watchers::start(1 + 50 * cpus.len())?;
    hogs.tasks[0].pin(&cpus[..1])?;
    hogs.tasks[0].set_policy(Policy::Nice(19))?;
    hogs.reset();
    let end = now() + Duration::from_secs(12);
    for &cpu in cpus.iter().cycle().take_while(|_| now() < end) {
        hogs.tasks[1].pin(&[cpu])?;
        sleep(ms(20));
    }
    Ok(figures([("seconds", hogs.longest_wait().as_secs_f64())]))
}
