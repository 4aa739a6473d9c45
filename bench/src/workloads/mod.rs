// SPDX-License-Identifier: GPL-2.0-only
//! What the benchmark runs. docs/benchmarks.md describes each workload.

pub mod caches;
pub mod clocks;
pub mod desktop;
pub mod latency;
pub mod locks;
pub mod messages;
pub mod neighbours;
pub mod nodes;
pub mod parallel;
pub mod programs;
pub mod reports;
pub mod server;
pub mod setting;
pub mod shares;
pub mod spinners;
pub mod switchers;
pub mod throughput;
pub mod tools;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cgroup::Cgroup;
use crate::generated::trial::{self, Trial};
use crate::model;
use crate::task::{Board, ms, now};

/// What a workload measured, by name.
pub type Figures = BTreeMap<String, f64>;

/// Long enough for new tasks to have had a turn.
pub const WARM_UP: Duration = ms(300);

pub fn figures<const N: usize>(pairs: [(&str, f64); N]) -> Figures {
    pairs.map(|(name, value)| (name.into(), value)).into()
}

/// Three levels down, where systemd puts a login session.
fn deep(workload: fn() -> Result<Figures>) -> Result<Figures> {
    let top = Cgroup::top()?;
    let user = top.child("user")?;
    user.child("session")?.inside(workload)
}

pub type Workload = (&'static str, fn() -> Result<Figures>);

macro_rules! modules {
    ($($name:ident),*) => {
        &[$(($name::WORKLOADS, include_str!(concat!(stringify!($name), ".rs")))),*]
    };
}

/// The workloads of each module, with its source, on which saved results depend.
const MODULES: &[(&[Workload], &str)] = modules!(
    latency, throughput, shares, tools, desktop, server, parallel, locks, programs, reports,
    neighbours, caches, clocks, nodes, spinners, switchers
);

fn find(name: &str) -> Result<(&'static Workload, &'static str)> {
    let within = |(workloads, source): &(&'static [Workload], &'static str)| {
        Some((workloads.iter().find(|workload| workload.0 == name)?, *source))
    };
    MODULES.iter().find_map(within).with_context(|| format!("there is no workload called {name}"))
}

pub fn run(name: &str) -> Result<Figures> {
    match Trial::named(name) {
        Some(trial) => trial?.run(),
        None => find(name)?.0.1(),
    }
}

pub fn source(name: &str) -> Result<&'static str> {
    if Trial::named(name).is_some() { Ok(trial::SOURCE) } else { Ok(find(name)?.1) }
}

/// Ends a workload or a test that cannot run here.
#[derive(Debug)]
pub struct Skipped(pub String);

impl fmt::Display for Skipped {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Skipped {}

/// The span of a workload that keeps CPUs busy with real code. At 1 ns an instruction a tenth of
/// it holds as many events as all of it on a slower clock, and costs the host as much.
pub fn brief(span: Duration) -> Duration {
    match std::env::var(crate::task::LOCKSTEP).as_deref() {
        Ok("0") => span / 10,
        _ => span,
    }
}

/// How much the numbers on a board grow in all, for each second of the next `span`.
pub fn rate(board: &Board, span: Duration) -> Result<f64> {
    let count = || {
        let (start, before) = (now(), board.sum());
        std::thread::sleep(span);
        Ok(((board.sum() - before) as f64, now() - start))
    };
    let (steps, elapsed) = model::observe(count, |(steps, _)| *steps)?;
    Ok(steps / elapsed.as_secs_f64())
}

/// Adds the moves, all and between caches, for each of so many `units`.
pub fn with_moves(mut figures: Figures, moved: [f64; 2], units: f64) -> Figures {
    figures.insert("moves".into(), moved[0] / units);
    figures.insert("far_moves".into(), moved[1] / units);
    figures
}

/// Interrupts of some kinds, such as `LOC`, that a CPU has taken. All CPUs must be online.
pub fn interrupts(kinds: &[&str], cpu: usize) -> Result<f64> {
    let table = std::fs::read_to_string("/proc/interrupts")?;
    let count = |line: &str| -> Option<f64> {
        let (kind, counts) = line.trim().split_once(':')?;
        kinds.contains(&kind).then(|| counts.split_whitespace().nth(cpu)?.parse().ok())?
    };
    Ok(table.lines().filter_map(count).sum())
}

/// Interrupts of all kinds that all CPUs have taken.
pub fn all_interrupts() -> Result<f64> {
    let table = std::fs::read_to_string("/proc/stat")?;
    let total = table.lines().find_map(|line| line.strip_prefix("intr ")?.split(' ').next());
    Ok(total.context("/proc/stat counts no interrupts")?.parse()?)
}
