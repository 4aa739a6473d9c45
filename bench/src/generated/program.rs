// SPDX-License-Identifier: GPL-2.0-only
//! What a generated program is. Its times are in microseconds.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::line::is_default;
use crate::task::{Policy, us};

/// A **job** is `work` on average, with the program's spread.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// Threads that never sleep.
    #[default]
    Hogs,
    /// Each thread does a job in every period of `rest`, at a moment of its own.
    Timers,
    /// The same, all at one moment.
    Crowd,
    /// Each does a job, and sleeps for `rest`.
    Nappers,
    /// Jobs arrive at random, `rest` apart on average, in one queue.
    Pool,
    /// The same with a pipe for each thread, which reads all that has come.
    Loops,
    /// Half are clients. Each asks `width` of the others for a job, and waits for all of them.
    Calls,
    /// Up to six stages, with queues of `width` between them.
    Pipeline,
    /// All wait for each other after each job. `lock` says how.
    Barrier,
    /// Each sleeps for about `rest`, and then twice does a job and holds a `lock` for `hold`.
    Locks,
    /// In every period of `rest`, `width` phases: one thread does a job, and then all others do.
    Frame,
    /// Each process has `width` children, which sleep for `rest` and do a job. It works for `hold`
    /// meanwhile, waits for them, and starts again.
    Tree,
    /// `width` tokens go round, and each costs a job at each thread.
    Ring,
    /// Each starts a thread for one job, and waits for that.
    Spawner,
    /// Pairs. One sleeps for `rest`, wakes the other for a job, and now and then works on for `hold`.
    Notify,
    /// Each makes a `call` on `width` MiB of a file that all programs share, and sleeps for `rest`.
    Syscalls,
    /// Each writes a few bytes to that file in every period of `rest`.
    Writer,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Spread {
    #[default]
    Even,
    Exponential,
    Lognormal,
    /// One in ten is twelve times as long as the others.
    Bimodal,
}

impl Spread {
    pub fn draw(self, mean_us: u64, random: &mut Rng) -> Duration {
        let mut exponential = || -(1.0 - random.f64()).ln();
        let factor = match self {
            Self::Even => 1.0,
            Self::Exponential => exponential(),
            Self::Lognormal => {
                let radius = (2.0 * exponential()).sqrt();
                (radius * (std::f64::consts::TAU * random.f64()).cos() - 0.5).exp()
            }
            Self::Bimodal => (if random.u8(..10) == 0 { 12.0 } else { 1.0 }) / 2.1,
        };
        us(mean_us).mul_f64(factor)
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lock {
    /// At a barrier, this and the next three mean sleeping.
    #[default]
    Mutex,
    /// One hold in four is for writing.
    Rwlock,
    /// It admits two.
    Semaphore,
    /// In order of arrival, with the waiters asleep.
    Fair,
    Spin,
    Yield,
    /// It spins for a while, and then sleeps for 50 µs.
    Nap,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    #[default]
    Fallocate,
    Write,
    /// Of a process that has so much memory of its own.
    Fork,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    #[default]
    Normal,
    Batch,
    Idle,
    Fifo,
}

/// A range of CPUs, written as `2` or `2-5`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cpus {
    pub first: usize,
    pub last: usize,
}

impl Cpus {
    pub fn each(self) -> RangeInclusive<usize> {
        self.first..=self.last
    }
}

impl TryFrom<String> for Cpus {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        let form = || format!("`{text}` is no CPU, and no range such as 2-5");
        let cpus = Self {
            first: first.parse().ok().with_context(form)?,
            last: last.parse().ok().with_context(form)?,
        };
        ensure!(cpus.first <= cpus.last, form());
        Ok(cpus)
    }
}

impl From<Cpus> for String {
    fn from(Cpus { first, last }: Cpus) -> Self {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    pub shape: Shape,
    pub threads: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub work: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub spread: Spread,
    #[serde(skip_serializing_if = "is_default")]
    pub rest: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub width: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub lock: Lock,
    #[serde(skip_serializing_if = "is_default")]
    pub hold: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub call: Call,

    /// The names of its cgroup and of those above, from the top and joined by dots.
    #[serde(skip_serializing_if = "is_default")]
    pub group: String,
    #[serde(skip_serializing_if = "is_default")]
    pub policy: Class,
    #[serde(skip_serializing_if = "is_default")]
    pub nice: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub slice: u64,
    pub cpus: Option<Cpus>,
}

impl Program {
    pub fn hogs(threads: usize) -> Self {
        Self { threads, ..Self::default() }
    }

    /// Whether its work comes by the clock, so that it is judged by time and not by rate.
    pub fn is_open(&self) -> bool {
        use Shape::*;
        matches!(self.shape, Timers | Crowd | Pool | Loops | Frame | Writer)
            || (self.shape == Locks && self.rest > 0)
    }

    pub fn attributes(&self) -> Policy {
        let number = match self.policy {
            Class::Normal => libc::SCHED_OTHER,
            Class::Batch => libc::SCHED_BATCH,
            Class::Idle => libc::SCHED_IDLE,
            Class::Fifo => return Policy::InheritedFifo(10),
        };
        Policy::Fair { number, nice: self.nice, slice: us(self.slice) }
    }

    /// For one that was written by hand.
    pub fn check(&self) -> Result<()> {
        use Shape::*;
        let least = if matches!(self.shape, Calls | Pipeline | Frame | Notify) { 2 } else { 1 };
        ensure!((least..=4000).contains(&self.threads), "give threads= from {least} to 4000");
        let paced = self.is_open() || self.shape == Notify;
        ensure!(self.rest > 0 || !paced, "this shape needs rest=");
        let wide = matches!(self.shape, Calls | Pipeline | Frame | Tree | Ring | Syscalls);
        ensure!(self.width > 0 || !wide, "this shape needs width=");
        ensure!((-20..20).contains(&self.nice), "give nice= from -20 to 19");
        Ok(())
    }
}
