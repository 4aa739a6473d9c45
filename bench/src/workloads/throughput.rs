// SPDX-License-Identifier: GPL-2.0-only
//! Work that is nearly all context switches.

use std::io::{Read, Write};
use std::os::unix::net::UnixDatagram;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::latency::Line;
use super::{Figures, WARM_UP, Workload, brief, deep, figures, switches, with_moves};
use crate::cgroup::Cgroup;
use crate::moves::Moves;
use crate::task::{Board, Crowd, Task, cpus, ms, now};

pub const WORKLOADS: &[Workload] = &[
    ("pipe", pipe),
    ("pipe-deep", || deep(pipe)),
    ("messaging", messaging),
    ("messaging-deep", || deep(messaging)),
    ("crowd", crowd),
    ("cgroups", idle_cgroups),
];

const GROUPS: usize = 2;
const PER_GROUP: usize = 10;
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
    let (start, before) = (now(), trips.get(0));
    sleep(brief(ms(500)));
    let elapsed_us = (now() - start).as_secs_f64() * 1e6;
    Ok(figures([("us", elapsed_us / (trips.get(0) - before).max(1) as f64)]))
}

/// Groups of senders that each send so many messages to each receiver. They start on return.
pub fn chatter(messages: u64) -> Result<Crowd> {
    let (gate, mut opener) = std::io::pipe()?;
    let mut tasks = Crowd(Vec::new());
    for _ in 0..GROUPS {
        let sockets =
            (0..PER_GROUP).map(|_| UnixDatagram::pair()).collect::<Result<Vec<_>, _>>()?;
        for (receiving, _) in &sockets {
            tasks.0.push(Task::spawn(|| {
                for _ in 0..messages.saturating_mul(PER_GROUP as u64) {
                    receiving.recv(&mut [0; 100])?;
                }
                Ok(())
            })?);
            tasks.0.push(Task::spawn(|| {
                (&gate).read_exact(&mut [0])?;
                for _ in 0..messages {
                    for (_, sending) in &sockets {
                        sending.send(&[0; 100])?;
                    }
                }
                Ok(())
            })?);
        }
    }
    sleep(ms(100));
    opener.write_all(&[0; GROUPS * PER_GROUP])?;
    Ok(tasks)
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
    let (start, before) = (now(), switches()?);
    sleep(brief(ms(500)));
    Ok((now() - start).as_secs_f64() * 1e6 / (switches()? - before))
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
