// SPDX-License-Identifier: GPL-2.0-only
//! Tasks that depend on each other, and tasks that should be left where they are.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::slice::from_ref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;

use super::shares::settled;
use super::{Figures, WARM_UP, Workload, brief, figures, with_moves};
use crate::moves::Moves;
use crate::sync::Barrier;
use crate::task::{Board, Crowd, Task, cpus, ms, now, sleep_until, us, work};

pub const WORKLOADS: &[Workload] =
    &[("barrier", barrier), ("spin", spin), ("pairs", pairs), ("warm", warm), ("yielder", yielder)];

/// How fast the count on a board grows, for each second, and the moves for each of its steps.
fn rate(board: &Board, moves: &Moves, span: Duration) -> Result<(f64, [f64; 2])> {
    let ((steps, elapsed), moved) = moves.during(|| {
        let (start, before) = (now(), board.get(0));
        sleep(span);
        Ok(((board.get(0) - before) as f64, now() - start))
    })?;
    Ok((steps / elapsed.as_secs_f64(), moved.map(|count| count / steps.max(1.0))))
}

/// A process whose threads each do `step` for ever.
fn team(threads: usize, step: impl Fn() + Sync) -> Result<Task> {
    let member = || {
        loop {
            step();
        }
    };
    Task::spawn(|| {
        thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(member))));
        Ok(())
    })
}

/// Half as many light tasks as CPUs, which wake together.
fn visitors(period: Duration) -> Result<Crowd> {
    Crowd::of(cpus().len().div_ceil(2), |_| {
        Task::repeat(|| {
            sleep_until(period * (now().div_duration_f64(period) as u32 + 1));
            work(us(50));
        })
    })
}

pub fn barrier() -> Result<Figures> {
    const STEP: Duration = us(500);
    let (threads, steps, moves) = (cpus().len(), Board::new(1)?, Moves::of(&[])?);
    let (_visitors, barrier) = (visitors(ms(3))?, Barrier::new(threads));
    let _team = team(threads, || {
        work(STEP);
        if barrier.wait() {
            steps.add(0, 1);
        }
    })?;
    sleep(ms(100));
    let (rate, moved) = rate(&steps, &moves, ms(400))?;
    let percent = 100.0 * rate * STEP.as_secs_f64();
    Ok(with_moves(figures([("percent", percent)]), moved, 1.0))
}

/// Twice as many threads as CPUs, which never sleep at their barrier.
pub fn spin() -> Result<Figures> {
    let (threads, steps, moves) = (2 * cpus().len(), Board::new(1)?, Moves::of(&[])?);
    let arrived = AtomicU64::new(0);
    let _team = team(threads, || {
        work(us(200));
        let step = arrived.fetch_add(1, Ordering::SeqCst) / threads as u64;
        while arrived.load(Ordering::SeqCst) / threads as u64 == step {
            work(us(5));
        }
        steps.set(0, step);
    })?;
    sleep(WARM_UP);
    let (rate, moved) = rate(&steps, &moves, ms(700))?;
    Ok(with_moves(figures([("rate", rate)]), moved, 1.0))
}

pub fn pairs() -> Result<Figures> {
    let (trips, moves) = (Board::new(1)?, Moves::of(&[])?);
    let (gate, mut opener) = std::io::pipe()?;
    let (mut tasks, count) = (Crowd(Vec::new()), 2 * cpus().len());
    for _ in 0..count {
        let (client, server) = UnixStream::pair()?;
        for (mut socket, opens) in [(client, true), (server, false)] {
            tasks.0.push(Task::spawn(|| {
                if opens {
                    (&gate).read_exact(&mut [0])?;
                    socket.write_all(&[0])?;
                }
                loop {
                    socket.read_exact(&mut [0])?;
                    work(us(10));
                    socket.write_all(&[0])?;
                    trips.add(0, opens.into());
                }
            })?);
        }
    }
    sleep(ms(20));
    opener.write_all(&vec![0; count])?;
    sleep(brief(ms(600)));
    let (rate, moved) = rate(&trips, &moves, brief(ms(600)))?;
    // A trip is two wake-ups.
    Ok(with_moves(figures([("rate", rate / 1e3)]), moved, 2.0 / 100.0))
}

pub fn warm() -> Result<Figures> {
    let hogs = Crowd::hogs(cpus().len())?;
    let (moves, _visitors) = (Moves::of(&hogs)?, visitors(ms(1))?);
    sleep(WARM_UP);
    let ([used], moved) = moves.during(|| crate::task::usage(ms(1000), [&hogs]))?;
    Ok(with_moves(figures([("cpus", used)]), moved, hogs.len() as f64))
}

/// A task that yields every millisecond, and a hog, on one CPU.
pub fn yielder() -> Result<Figures> {
    let cpu = &cpus()[..1];
    let yielder = Task::repeat(|| {
        work(ms(1));
        let _ = nix::sched::sched_yield();
    })?;
    let [used, _] = settled([from_ref(&yielder.on(cpu)?), from_ref(&Task::hog()?.on(cpu)?)])?;
    Ok(figures([("cpus", used)]))
}
