// SPDX-License-Identifier: GPL-2.0-only
//! Threads that wait for each other without sleeping, or behind deep queues.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, sleep, yield_now};

use anyhow::Result;

use super::{Figures, Workload, figures, rate};
use crate::generated::trial::{Neighbour, Trial};
use crate::task::{Board, Task, ms, us, work};

pub const WORKLOADS: &[Workload] = &[
    ("tickets", tickets),
    ("spin-pool", || {
        let line = "shape=locks threads=32 work=100 rest=4000 lock=spin hold=20 spread=exponential";
        Trial::fixed(line, Neighbour::None)?.run()
    }),
    ("spin-build", || {
        let line = "shape=barrier threads=8 work=140 lock=spin spread=exponential";
        Trial::fixed(line, Neighbour::Build)?.run()
    }),
    ("pipeline-hogs", || {
        let line = "shape=pipeline threads=6 work=40 width=32 spread=exponential";
        Trial::fixed(line, Neighbour::Hogs)?.run()
    }),
];

/// 24 threads sleep, work, and then yield until a ticket lock is theirs.
fn tickets() -> Result<Figures> {
    let (rounds, taken, served) = (Board::new(1)?, AtomicUsize::new(0), AtomicUsize::new(0));
    let member = |number: u64| {
        let mut random = fastrand::Rng::with_seed(number);
        loop {
            sleep(us(random.u64(..400)));
            work(us(random.u64(..200)));
            let ticket = taken.fetch_add(1, SeqCst);
            while served.load(SeqCst) != ticket {
                yield_now();
            }
            work(us(10));
            served.fetch_add(1, SeqCst);
            rounds.add(0, 1);
        }
    };
    let _process = Task::spawn(|| {
        thread::scope(|scope| (0..24).for_each(|n| drop(scope.spawn(move || member(n)))));
        Ok(())
    })?;
    sleep(ms(30));
    Ok(figures([("rate", rate(&rounds, ms(100))? / 1e3)]))
}
