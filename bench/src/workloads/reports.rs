// SPDX-License-Identifier: GPL-2.0-only
//! Programs that people have reported as slow under some sched_ext scheduler.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, sleep};

use anyhow::Result;

use super::latency::{Latencies, Periodic};
use super::{Figures, WARM_UP, Workload, figures, rate};
use crate::cgroup::Cgroup;
use crate::sync::Semaphore;
use crate::task::{Board, Crowd, Policy, Task, cpus, ms, now, us, work};

pub const WORKLOADS: &[Workload] = &[
    ("poller", poller),
    ("streams", || streams(cpus().len(), 0)),
    ("streams-hogs", || streams(cpus().len(), cpus().len())),
    ("all-batch", || all_with(Policy::Batch)),
    ("all-cpu-idle", || Cgroup::top()?.with("cpu.idle", 1)?.inside(|| all_with(Policy::Nice(0)))),
    ("gc", gc),
];

/// Three threads, each of which sleeps until a thread of its own, which polls, has served it.
pub fn poller() -> Result<Figures> {
    let served = Board::new(1)?;
    let _process = Task::spawn(|| {
        let slots: [(AtomicBool, Semaphore); 3] = Default::default();
        thread::scope(|scope| {
            for (asked, done) in &slots {
                scope.spawn(|| {
                    loop {
                        work(us(30));
                        asked.store(true, SeqCst);
                        done.wait();
                        served.add(0, 1);
                    }
                });
                scope.spawn(|| {
                    loop {
                        if asked.swap(false, SeqCst) {
                            work(us(10));
                            done.post();
                        }
                        work(us(1));
                    }
                });
            }
        });
        Ok(())
    })?;
    sleep(ms(100));
    Ok(figures([("rate", rate(&served, ms(300))? / 1e3)]))
}

/// Producers that each hand small items to a consumer of their own, through a queue of 64. A batch
/// is what a consumer takes before it finds that empty.
pub fn streams(pairs: usize, hogs: usize) -> Result<Figures> {
    let (items, batches, _hogs) = (Board::new(1)?, Board::new(1)?, Crowd::hogs(hogs)?);
    let pair = |_| {
        Task::spawn(|| {
            let (room, ready) = (Semaphore::with(64), Semaphore::default());
            let queued = AtomicUsize::new(0);
            thread::scope(|scope| {
                scope.spawn(|| {
                    loop {
                        ready.wait();
                        work(us(10));
                        items.add(0, 1);
                        batches.add(0, u64::from(queued.fetch_sub(1, SeqCst) == 1));
                        room.post();
                    }
                });
                loop {
                    room.wait();
                    work(us(20));
                    queued.fetch_add(1, SeqCst);
                    ready.post();
                }
            })
        })
    };
    let _pairs = Crowd::of(pairs, pair)?;
    sleep(ms(100));
    let (per_second, batches) = (rate(&items, ms(200))?, rate(&batches, ms(200))?);
    Ok(figures([("rate", per_second / 1e3), ("batch", per_second / batches)]))
}

/// A light task and a hog for each CPU, all with one policy.
pub fn all_with(policy: Policy) -> Result<Figures> {
    let _hogs = Crowd::hogs_with(cpus().len(), policy)?;
    let light = Periodic::working(ms(5), us(300))?;
    light.task.set_policy(policy)?;
    light.measure(300)
}

/// A collector stops four busy threads, under a quota of one CPU. The figures are of its pause.
pub fn gc() -> Result<Figures> {
    const THREADS: usize = 4;
    let (group, pauses) = (Cgroup::top()?.with("cpu.max", "100000 100000")?, Latencies::new()?);
    let runtime = || {
        let (stop, arrived) = (AtomicBool::new(false), AtomicUsize::new(0));
        let [stopped, go @ ..]: [Semaphore; 1 + THREADS] = Default::default();
        thread::scope(|scope| {
            for go in &go {
                scope.spawn(|| {
                    loop {
                        work(us(50));
                        if stop.load(SeqCst) {
                            if arrived.fetch_add(1, SeqCst) % THREADS == THREADS - 1 {
                                stopped.post();
                            }
                            go.wait();
                        }
                    }
                });
            }
            loop {
                sleep(ms(20));
                let start = now();
                stop.store(true, SeqCst);
                stopped.wait();
                work(us(100));
                stop.store(false, SeqCst);
                pauses.record(now() - start);
                go.iter().for_each(Semaphore::post);
            }
        })
    };
    let _runtime = group.inside(|| Task::spawn(runtime))?;
    sleep(WARM_UP);
    pauses.during(|| {
        sleep(ms(4000));
        Ok(())
    })
}
