// SPDX-License-Identifier: GPL-2.0-only
//! Tasks that depend on each other, and tasks that should be left where they are.

use std::os::unix::net::UnixStream;
use std::slice::from_ref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use nix::sched::sched_yield;

use super::messages::talk;
use super::shares::settled;
use super::{Figures, WARM_UP, Workload, brief, figures, rate, with_moves};
use crate::model;
use crate::moves::Moves;
use crate::sync::Barrier;
use crate::task::{Board, Crowd, Task, cpus, ms, now, sleep_until, switches, us, work};

pub const WORKLOADS: &[Workload] = &[
    ("barrier", barrier),
    ("spin", spin),
    ("ranks-over", || ranks(2 * cpus().len(), us(500), 0)),
    ("ranks", || ranks(cpus().len(), ms(1), 1)),
    ("ring", ring),
    ("team", busy_team),
    ("pairs", pairs),
    ("warm", warm),
    ("yielder", yielder),
];

/// How fast the count on a board grows, for each second, and the moves for each of its steps.
fn progress(board: &Board, moves: &Moves, span: Duration) -> Result<(f64, [f64; 2])> {
    let steps = |rate: f64| (rate * span.as_secs_f64()).max(1.0);
    let measure = || moves.during(|| rate(board, span));
    let (rate, moved) = model::observe(measure, |(rate, _)| steps(*rate))?;
    Ok((rate, moved.map(|count| count / steps(rate))))
}

/// A process whose threads each do `step` for ever.
pub fn team(threads: usize, step: impl Fn() + Sync) -> Result<Task> {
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
    let (rate, moved) = progress(&steps, &moves, ms(400))?;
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
    let (rate, moved) = progress(&steps, &moves, ms(700))?;
    Ok(with_moves(figures([("rate", rate)]), moved, 1.0))
}

/// Processes that spin for each other after each step, as MPI ranks do.
pub fn ranks(count: usize, step: Duration, hogs: usize) -> Result<Figures> {
    let (_hogs, arrived) = (Crowd::hogs(hogs)?, Board::new(1)?);
    let _ranks = Crowd::of(count, |_| {
        Task::repeat(|| {
            work(step);
            let round = arrived.add(0, 1) / count as u64;
            while arrived.get(0) / count as u64 == round {
                work(us(10));
            }
        })
    })?;
    sleep(WARM_UP);
    Ok(figures([("rate", rate(&arrived, ms(1000))? / count as f64)]))
}

/// Five processes on two CPUs pass a token, and yield while they poll for it.
fn ring() -> Result<Figures> {
    const MEMBERS: u64 = 5;
    let (token, two) = (Board::new(1)?, &cpus()[..2]);
    let _members = Crowd::of(MEMBERS as usize, |member| {
        let task = Task::repeat(|| {
            if token.get(0) % MEMBERS == member as u64 {
                work(us(50));
                token.add(0, 1);
            }
            let _ = sched_yield();
        });
        task?.on(two)
    })?;
    sleep(brief(ms(500)));
    Ok(figures([("rate", rate(&token, brief(ms(1000)))? / MEMBERS as f64)]))
}

fn busy_team() -> Result<Figures> {
    let _team = team(2 * cpus().len(), || work(ms(1000)))?;
    sleep(WARM_UP);
    let count = || {
        let before = switches()?;
        sleep(ms(1000));
        Ok(switches()? - before)
    };
    Ok(figures([("switches", model::observe(count, |_| 0.0)?)]))
}

pub fn pairs() -> Result<Figures> {
    let moves = Moves::of(&[])?;
    let (_tasks, trips) = talk(2 * cpus().len(), || Ok(UnixStream::pair()?), [us(10); 2])?;
    sleep(brief(ms(600)));
    let (rate, moved) = progress(&trips, &moves, brief(ms(600)))?;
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
        let _ = sched_yield();
    })?;
    let [used, _] = settled([from_ref(&yielder.on(cpu)?), from_ref(&Task::hog()?.on(cpu)?)])?;
    Ok(figures([("cpus", used)]))
}
