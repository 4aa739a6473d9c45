// SPDX-License-Identifier: GPL-2.0-only
//! Pools of threads that serve requests, and what happens as a task's demand passes its share.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;

use super::latency::{Latencies, Periodic};
use super::{Figures, Workload};
use crate::cgroup::Cgroup;
use crate::sync::{Helpers, Semaphore};
use crate::task::{Crowd, Policy, Task, ask_for_short_slice, cpus, ms, now, sleep_until, us, work};

pub const WORKLOADS: &[Workload] = &[
    ("server", || serve(0.8, ms(300))),
    ("server-hogs", || beside_hogs(0.4, 0)),
    ("server-nice", || beside_hogs(0.6, 19)),
    ("server-cgroups", in_cgroups),
    ("app", || serve_with(4 * cpus().len(), ms(5), 0.85, ms(3000))),
    ("cliff", cliff),
    ("cliff-pool", cliff_of_a_pool),
];

const REQUEST: Duration = us(200);
const SPAN: Duration = ms(500);
const WARM_UP: Duration = ms(150);

/// In percent of the share.
pub const DEMANDS: [u32; 9] = [10, 50, 75, 90, 100, 110, 125, 150, 200];
const CLIFF_PERIOD: Duration = ms(10);

pub fn serve(load: f64, span: Duration) -> Result<Figures> {
    serve_with(2 * cpus().len(), REQUEST, load, span)
}

/// Requests arrive at random, at a rate that would keep `load` of the machine busy. Each is timed
/// from its arrival, however late the dispatcher is.
fn serve_with(threads: usize, request: Duration, load: f64, span: Duration) -> Result<Figures> {
    let (latencies, count) = (Latencies::new()?, cpus().len());
    let mean_gap = request.div_f64(load * count as f64);
    let (mut random, mut arrival) = (fastrand::Rng::with_seed(1), Duration::ZERO);
    let next = || {
        arrival += mean_gap.mul_f64(-(1.0 - random.f64()).ln());
        (arrival < WARM_UP + span + ms(100)).then_some(arrival)
    };
    let arrivals: Vec<Duration> = std::iter::from_fn(next).collect();

    let start = now() + ms(20);
    let _server = Task::spawn(|| {
        ask_for_short_slice()?;
        let (waiting, taken) = (Semaphore::default(), AtomicUsize::new(0));
        let worker = || {
            loop {
                waiting.wait();
                let arrival = start + arrivals[taken.fetch_add(1, Ordering::Relaxed)];
                work(request);
                latencies.record(now() - arrival);
            }
        };
        thread::scope(|scope| {
            (0..threads).for_each(|_| drop(scope.spawn(worker)));
            for &arrival in &arrivals {
                if now() < start + arrival {
                    sleep_until(start + arrival);
                }
                waiting.post();
            }
        });
        Ok(())
    })?;
    sleep_until(start + WARM_UP);
    latencies.during(|| {
        sleep(span);
        Ok(())
    })
}

pub fn beside_hogs(load: f64, nice: i32) -> Result<Figures> {
    let _hogs = Crowd::hogs_with(cpus().len(), Policy::Nice(nice))?;
    serve(load, SPAN)
}

/// Runs `body` in a cgroup, beside one of the same weight with two hogs for each CPU.
fn beside_a_batch_unit(body: impl FnOnce() -> Result<Figures>) -> Result<Figures> {
    let top = Cgroup::top()?;
    let (service, batch) = (top.child("service")?, top.child("batch")?);
    let _hogs = batch.hogs(2 * cpus().len())?;
    service.inside(body)
}

pub fn in_cgroups() -> Result<Figures> {
    beside_a_batch_unit(|| serve(0.3, SPAN))
}

/// The p99 at each demand, of a task that is started with that part of its share.
fn sweep(start: impl Fn(f64) -> Result<Periodic>) -> Result<Figures> {
    let point = |percent: u32| {
        Ok((percent.to_string(), start(f64::from(percent) / 100.0)?.measure(100)?["p99"]))
    };
    DEMANDS.into_iter().map(point).collect()
}

fn cliff() -> Result<Figures> {
    let count = cpus().len();
    let _hogs = Crowd::hogs(2 * count)?;
    let share = count as f64 / (2 * count + 1) as f64;
    sweep(|part| Periodic::working(CLIFF_PERIOD, CLIFF_PERIOD.mul_f64(part * share)))
}

/// Each period brings a job for each of two threads a CPU, and ends when all are done.
fn cliff_of_a_pool() -> Result<Figures> {
    let threads = 2 * cpus().len();
    let pool = |part: f64| {
        // The group's share is half of the machine, which is a quarter of a CPU for each thread.
        let job = CLIFF_PERIOD.mul_f64(part / 4.0);
        let mut helpers = None;
        Periodic::start(CLIFF_PERIOD, move || {
            helpers.get_or_insert_with(|| Helpers::start(threads, job)).run();
            Ok(())
        })
    };
    beside_a_batch_unit(|| sweep(pool))
}
