// SPDX-License-Identifier: GPL-2.0-only
//! Work whose speed depends on the size of the machine, and on which of its nodes it runs on.

use std::hint::black_box;
use std::os::unix::net::UnixStream;
use std::thread::{self, sleep};

use anyhow::Result;

use super::messages::talk;
use super::{Figures, Workload, figures, rate};
use crate::cgroup::Cgroup;
use crate::task::{Board, Crowd, Task, cpus, ms, us, work};

pub const WORKLOADS: &[Workload] = &[("readers", readers), ("starters", starters), ("pod", pod)];

/// Each has three quarters of a last-level cache, so they are fast only if they have one each.
pub fn readers() -> Result<Figures> {
    let rounds = Board::new(2 * Board::LINE)?;
    let reader = |number: usize| {
        Task::spawn(|| {
            let (table, mut random) = (vec![1u8; 24 << 20], fastrand::Rng::with_seed(0));
            loop {
                (0..1000).for_each(|_| _ = black_box(table[random.usize(..table.len())]));
                rounds.add(number * Board::LINE, 1);
            }
        })
    };
    let _tasks = Crowd::of(2, reader)?;
    sleep(ms(150));
    Ok(figures([("rate", rate(&rounds, ms(250))? / 1e3)]))
}

/// There is a whole core for each, but not on one node.
pub fn starters() -> Result<Figures> {
    let rounds = Board::new(7 * Board::LINE)?;
    let member = |number: usize| {
        loop {
            work(us(300));
            rounds.add(number * Board::LINE, 1);
            sleep(us(30));
        }
    };
    let _process = Task::spawn(|| {
        thread::scope(|scope| (0..7).for_each(|n| drop(scope.spawn(move || member(n)))));
        Ok(())
    })?;
    sleep(ms(200));
    Ok(figures([("rate", rate(&rounds, ms(100))? / 1e3)]))
}

/// Every CPU switches inside one container, three cgroups deep and under a quota that it never
/// reaches. The figure is the CPU time of a message, which is one switch.
fn pod() -> Result<Figures> {
    let (count, top) = (cpus().len(), Cgroup::top()?);
    let quota = format!("{} 100000", (count + 1) * 100_000);
    let pod = top.child("pod")?.with("cpu.max", &quota)?;
    let container = pod.child("container")?.with("cpu.max", &quota)?;
    container.inside(|| {
        let (_tasks, trips) = talk(2 * count, || Ok(UnixStream::pair()?), [us(2), us(0)])?;
        sleep(ms(10));
        Ok(figures([("us", count as f64 * 1e6 / (2.0 * rate(&trips, ms(8))?))]))
    })
}
