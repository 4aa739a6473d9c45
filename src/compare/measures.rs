// SPDX-License-Identifier: GPL-2.0-only
//! What a comparison measures in each round.

use std::collections::HashMap;

use super::job::Outcome;
use crate::intf::tally as Tally;
use crate::stats::histogram::percentile_us;
use crate::text::duration;

/// In a round, for a percentile to mean anything.
const FEWEST_WAITS: u64 = 10;

pub struct Round {
    pub seconds: f64,
    pub command: Option<Outcome>,
    pub cgroups: HashMap<u64, Tally>,
}

impl Round {
    /// Of one cgroup, or of all.
    pub fn tally(&self, cgroup: Option<u64>) -> Tally {
        let mut sum: Tally = bytemuck::Zeroable::zeroed();
        let own = self.cgroups.iter().filter(|(id, _)| cgroup.is_none_or(|one| one == **id));
        own.for_each(|(_, tally)| sum += tally);
        sum
    }
}

/// When a change in a measure is good or bad.
#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    Less,
    More,
    /// More CPU time is more work done for tasks that queue for it, and says nothing of others.
    MoreIfQueuing,
    /// Fewer calls may only be larger ones, unless they took as much CPU time.
    MoreForTheSameCpu,
    /// It is only a means.
    None,
}

pub struct Measure {
    pub name: &'static str,
    pub title: &'static str,
    pub noun: &'static str,
    pub value: fn(&Tally, &Round) -> Option<f64>,
    pub show: fn(f64) -> String,
    /// A smaller difference matters to nobody.
    pub floor: f64,
    pub aim: Aim,
}

pub fn percentile(tally: &Tally, part: f64) -> Option<f64> {
    (tally.waits.iter().sum::<u64>() >= FEWEST_WAITS).then(|| percentile_us(&tally.waits, part))
}

pub fn cpus(tally: &Tally, round: &Round) -> f64 {
    tally.ran_ns as f64 / 1e9 / round.seconds
}

const fn rate(
    (name, title): (&'static str, &'static str),
    value: fn(&Tally, &Round) -> Option<f64>,
) -> Measure {
    let show = |rate| format!("{rate:.0}");
    Measure { name, title, noun: title, value, show, floor: 10.0, aim: Aim::None }
}

const fn time(
    (name, title): (&'static str, &'static str),
    value: fn(&Tally, &Round) -> Option<f64>,
) -> Measure {
    Measure { name, title, noun: title, value, show: duration, floor: 20.0, aim: Aim::Less }
}

pub const WALL_TIME: &str = "wall_time_us";
pub const FIGURE: &str = "figure";

const fn figure(aim: Aim) -> Measure {
    let show = |figure: f64| match figure.abs() {
        1e7.. | 1e-300..1e-3 => format!("{figure:.2e}"),
        size => format!("{figure:.*}", (3.0 - size.log10().floor()).clamp(0.0, 5.0) as usize),
    };
    Measure { show, floor: 0.0, aim, ..rate((FIGURE, "figure"), |_, round| round.command?.figure) }
}

/// For `--less` and `--more`.
pub static FIGURES: [Measure; 2] = [figure(Aim::Less), figure(Aim::More)];

pub static MEASURES: [Measure; 7] = [
    time((WALL_TIME, "wall time"), |_, round| Some(round.command?.seconds * 1e6)),
    time(("wait_p50_us", "wait p50"), |tally, _| percentile(tally, 0.5)),
    time(("wait_p99_us", "wait p99"), |tally, _| percentile(tally, 0.99)),
    Measure {
        name: "cpus",
        title: "CPUs used",
        noun: "CPU time",
        value: |tally, round| Some(cpus(tally, round)),
        show: |cpus| format!("{cpus:.2}"),
        floor: 0.01,
        aim: Aim::MoreIfQueuing,
    },
    Measure {
        noun: "work done for the same CPU time",
        floor: 100.0,
        aim: Aim::MoreForTheSameCpu,
        ..rate(("calls_per_second", "calls/s"), |tally, round| {
            Some(tally.calls as f64 / round.seconds)
        })
    },
    rate(("switches_per_second", "switches/s"), |tally, round| {
        Some(tally.switches as f64 / round.seconds)
    }),
    rate(("moves_per_second", "moves/s"), |tally, round| Some(tally.moves as f64 / round.seconds)),
];
