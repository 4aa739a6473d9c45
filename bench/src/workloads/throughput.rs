// SPDX-License-Identifier: GPL-2.0-only
//! Work that is nearly all context switches.

use std::io::{Read, Write};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::messages::{Line, chatter};
use super::{Figures, WARM_UP, Workload, brief, deep, figures, rate, with_moves};
use crate::cgroup::Cgroup;
use crate::model;
use crate::moves::Moves;
use crate::task::{Board, Crowd, Task, cpus, ms, now, switches};

pub const WORKLOADS: &[Workload] = &[
    ("pipe", pipe),
    ("pipe-deep", || deep(pipe)),
    ("messaging", messaging),
    ("messaging-deep", || deep(messaging)),
    ("crowd", crowd),
    ("cgroups", idle_cgroups),
];

const MESSAGES: u64 = 150;
/// The kernel frees tasks and cgroups in the background, which must not fall into the next workload.
const CLEAN_UP: Duration = ms(2000);

/// Microseconds for a byte to go to another process on the same CPU, and back.
pub fn pipe() -> Result<Figures> {
    let (line, trips, cpu) = (Line::new()?, Board::new(1)?, &cpus()[..1]);
    let _server = line.serve(|| Ok(()))?.on(cpu)?;
    let client = Task::spawn(|| {
        loop {
            line.call()?;
            trips.add(0, 1);
        }
    })?;
    client.pin(cpu)?;
    sleep(brief(ms(50)));
    Ok(figures([("us", 1e6 / rate(&trips, brief(ms(500)))?)]))
}

pub fn messaging() -> Result<Figures> {
    let (figures, moved) = Moves::of(&[])?.during(|| {
        let tasks = chatter(MESSAGES)?;
        let (start, before) = (now(), switches()?);
        tasks.join()?;
        let elapsed_ms = (now() - start).as_secs_f64() * 1e3;
        Ok(figures([("ms", elapsed_ms), ("switches", switches()? - before)]))
    })?;
    Ok(with_moves(figures, moved, 1.0))
}

/// Microseconds for each switch among tasks on one CPU that do nothing but yield.
fn switch_cost(count: usize) -> Result<f64> {
    let (gate, mut opener) = std::io::pipe()?;
    let (started, cpu) = (Board::new(1)?, &cpus()[..1]);
    let _tasks = Crowd::of(count, |_| {
        let task = Task::spawn(|| {
            started.add(0, 1);
            (&gate).read_exact(&mut [0])?;
            loop {
                nix::sched::sched_yield()?;
            }
        });
        task?.on(cpu)
    })?;
    while started.get(0) < count as u64 {
        sleep(ms(50));
    }
    opener.write_all(&vec![0; count])?;
    sleep(brief(WARM_UP));
    let cost = || {
        let (start, before) = (now(), switches()?);
        sleep(brief(ms(500)));
        Ok((now() - start).as_secs_f64() * 1e6 / (switches()? - before))
    };
    model::observe(cost, |_| 0.0)
}

pub fn crowd() -> Result<Figures> {
    let (few, many) = (switch_cost(10)?, switch_cost(1000)?);
    sleep(CLEAN_UP);
    Ok(figures([("10", few), ("1000", many), ("growth", many / few)]))
}

/// What a thousand empty cgroups add to `pipe`, run in a sibling of theirs.
pub fn idle_cgroups() -> Result<Figures> {
    let top = Cgroup::top()?;
    let busy = top.child("busy")?;
    let without = busy.inside(pipe)?["us"];
    let idle = (0..1000).map(|i| top.child(i.to_string())).collect::<Result<Vec<_>>>()?;
    sleep(WARM_UP);
    let with = busy.inside(pipe)?["us"];
    drop(idle);
    sleep(CLEAN_UP);
    Ok(figures([("growth", with / without)]))
}
