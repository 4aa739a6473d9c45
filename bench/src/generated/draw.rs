// SPDX-License-Identifier: GPL-2.0-only
//! Drawing the sizes of a program.

use std::ops::RangeInclusive;

use fastrand::Rng;

use super::{Call, Lock, Program, Shape, Spread};

/// Each factor of two is as likely as any other.
pub fn log_uniform(random: &mut Rng, range: RangeInclusive<u64>) -> u64 {
    let (least, most) = (*range.start() as f64, (*range.end()).max(*range.start()) as f64);
    (least * (most / least).powf(random.f64())).round() as u64
}

pub fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Program {
    /// One for so many `cpus`, with jobs of `work` microseconds. An open loop asks for `load` CPUs.
    pub fn draw(random: &mut Rng, shape: Shape, cpus: usize, work: u64, load: f64) -> Self {
        use Spread::*;
        let cpus = cpus as u64;
        let threads = log_uniform(random, (cpus / 2).max(2)..=8 * cpus) as usize;
        let spread = one_of(random, &[Even, Exponential, Lognormal, Bimodal]);
        let mut it = Self { shape, threads, work, spread, ..Self::default() };
        let few = log_uniform(random, 1..=4) as usize;
        // The period in which so many jobs make the load.
        let period = |jobs: usize, load: f64| (jobs as f64 * work as f64 / load).ceil() as u64;
        let load = load.min(0.7 * threads as f64);
        match shape {
            Shape::Hogs => it = Self::hogs(log_uniform(random, 1..=3 * cpus) as usize),
            Shape::Timers => {
                let (work, rest) = (random.u64(20..=300), log_uniform(random, 2000..=10_000));
                it = Self { threads: few.min(2), work, rest, spread: Even, ..it };
            }
            Shape::Crowd => {
                let (threads, rest) = (threads * random.usize(2..=7), random.u64(300..=900) * 1000);
                it = Self { threads, rest, work: rest * cpus / threads as u64, spread: Even, ..it };
            }
            Shape::Nappers => it.rest = log_uniform(random, 20..=4 * work),
            Shape::Pool | Shape::Loops => it.rest = period(1, load),
            Shape::Calls => it.width = few,
            Shape::Pipeline => it.width = log_uniform(random, 1..=32) as usize,
            Shape::Barrier => {
                it.lock = one_of(random, &[Lock::Mutex, Lock::Mutex, Lock::Spin, Lock::Yield]);
            }
            Shape::Locks => {
                use Lock::*;
                it.lock =
                    one_of(random, &[Mutex, Mutex, Rwlock, Semaphore, Fair, Spin, Yield, Nap]);
                it.hold = (work / log_uniform(random, cpus..=4 * cpus)).max(2);
                it.rest = if random.bool() { period(2 * threads, load) } else { 0 };
            }
            Shape::Frame => {
                // The thread that leads does not work beside the others.
                let jobs = few * (threads + cpus as usize);
                it = Self { width: few, rest: period(jobs, load), ..it };
            }
            Shape::Tree => {
                it = Self { threads: threads.div_ceil(2 * few), width: few, work: 4 * work, ..it };
                if random.u8(..4) == 0 {
                    (it.hold, it.rest) = (it.work, it.work);
                }
            }
            Shape::Ring => {
                it = Self { threads: 2 * threads, width: random.usize(1..=cpus as usize), ..it };
            }
            Shape::Spawner => it.threads = threads.div_ceil(4),
            Shape::Notify => {
                let (rest, hold) = (4 * work, log_uniform(random, 2000..=200_000));
                it = Self { threads: 2 * few, rest, hold, ..it };
            }
            Shape::Syscalls => {
                let calls = [(Call::Fallocate, 192), (Call::Write, 48), (Call::Fork, 48)];
                let (call, most) = one_of(random, &calls);
                let (width, rest) = (random.usize(most / 4..=most), random.u64(400..=900) * 1000);
                it = Self { threads: 1, call, width, rest, ..it };
            }
            Shape::Writer => it = Self { shape, threads: 1, rest: 5000, ..Self::default() },
        }
        it
    }
}
