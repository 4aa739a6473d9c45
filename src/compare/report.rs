// SPDX-License-Identifier: GPL-2.0-only
//! What the rounds of a comparison come to.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

use super::probe::{Round, Tally};
use crate::cgroups::{self, Paths};
use crate::kernel;
use crate::stats::histogram::percentile_us;
use crate::text::{self, duration};

/// Of the JSON. Fields may be added without a new one.
const VERSION: u32 = 1;
/// So many by CPU time, and as many by wake-ups.
const BUSIEST: usize = 5;
/// In a round, for a percentile to mean anything.
const FEWEST_WAITS: u64 = 10;
const SMALLEST_CHANGE: f64 = 0.05;

struct Measure {
    name: &'static str,
    title: &'static str,
    /// From a tally, and the seconds that it took.
    value: fn(&Tally, f64) -> Option<f64>,
    show: fn(f64) -> String,
    /// A smaller difference matters to nobody.
    floor: f64,
}

fn percentile(tally: &Tally, part: f64) -> Option<f64> {
    (tally.waits.iter().sum::<u64>() >= FEWEST_WAITS).then(|| percentile_us(&tally.waits, part))
}

const CPU_TIME: &str = "cpus";

const MEASURES: [Measure; 5] = [
    Measure {
        name: "wait_p50_us",
        title: "wake-up wait p50",
        value: |tally, _| percentile(tally, 0.5),
        show: duration,
        floor: 5.0,
    },
    Measure {
        name: "wait_p99_us",
        title: "wake-up wait p99",
        value: |tally, _| percentile(tally, 0.99),
        show: duration,
        floor: 5.0,
    },
    Measure {
        name: CPU_TIME,
        title: "CPUs used",
        value: |tally, seconds| Some(tally.ran_ns as f64 / 1e9 / seconds),
        show: |cpus| format!("{cpus:.2}"),
        floor: 0.01,
    },
    Measure {
        name: "switches_per_second",
        title: "switches/s",
        value: |tally, seconds| Some(tally.switches as f64 / seconds),
        show: |rate| format!("{rate:.0}"),
        floor: 10.0,
    },
    Measure {
        name: "moves_per_second",
        title: "moves/s",
        value: |tally, seconds| Some(tally.moves as f64 / seconds),
        show: |rate| format!("{rate:.0}"),
        floor: 10.0,
    },
];

/// One measure under one scheduler.
#[derive(Serialize)]
struct Side {
    median: f64,
    least: f64,
    most: f64,
    rounds: Vec<f64>,
}

impl Side {
    fn new(rounds: Vec<f64>) -> Self {
        let mut sorted = rounds.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { median, least: sorted[0], most: sorted[last], rounds }
    }
}

/// Four rounds all come out above four others by chance once in 70 times.
fn verdict(kernel: &Side, ours: &Side, floor: f64, more_is_better: bool) -> &'static str {
    let apart = ours.most < kernel.least || ours.least > kernel.most;
    let change = ours.median - kernel.median;
    match apart && change.abs() >= floor.max(SMALLEST_CHANGE * kernel.median) {
        false => "too close to tell",
        true if (change > 0.0) == more_is_better => "better",
        true => "worse",
    }
}

#[derive(Serialize)]
struct Row {
    /// Escaped, or `None` for the whole machine.
    cgroup: Option<String>,
    measure: &'static str,
    kernel: Side,
    scx_now: Side,
    verdict: &'static str,
    #[serde(skip)]
    how: &'static Measure,
}

#[derive(Serialize)]
pub struct Report {
    version: u32,
    scx_now: &'static str,
    kernel: String,
    cpus: usize,
    arguments: Vec<String>,
    seconds_per_round: f64,
    rows: Vec<Row>,
}

/// The cgroups that used most CPU time or woke most often, of those that ran in every round.
fn busiest(rounds: &[&Round]) -> BTreeSet<u64> {
    let mut ids: Vec<u64> = rounds[0].cgroups.keys().copied().collect();
    ids.retain(|id| rounds.iter().all(|round| round.cgroups.contains_key(id)));
    let measures: [fn(&Tally) -> u64; 2] = [|tally| tally.ran_ns, |tally| tally.waits.iter().sum()];
    let leaders = |measure: fn(&Tally) -> u64| {
        let total = |id: &u64| rounds.iter().map(|round| measure(&round.cgroups[id])).sum::<u64>();
        let mut ids = ids.clone();
        ids.sort_by_key(|id| Reverse(total(id)));
        ids.into_iter().take(BUSIEST)
    };
    let is_busy = |id: &u64| {
        let (tally, seconds) = (&rounds[0].cgroups[id], rounds[0].seconds);
        tally.ran_ns as f64 >= seconds * 1e7 || percentile(tally, 0.5).is_some()
    };
    measures.into_iter().flat_map(leaders).filter(is_busy).collect()
}

/// For tasks that queue for CPU time, more of it is more work done. For others it is overhead.
fn wants_more(rounds: &[&Round], cgroup: Option<u64>) -> bool {
    let tallies = rounds.iter().map(|round| round.tally(cgroup));
    let (ran, preempted) =
        tallies.fold((0, 0), |sum, one| (sum.0 + one.ran_ns, sum.1 + one.preempted_ns));
    preempted > ran / 10
}

impl Report {
    pub fn new(kernels: &[Round], ours: &[Round]) -> Self {
        let all: Vec<&Round> = kernels.iter().chain(ours).collect();
        let (busiest, mut paths, mut rows) = (busiest(&all), Paths::default(), Vec::new());
        paths.learn(busiest.iter().copied());
        for scope in std::iter::once(None).chain(busiest.into_iter().map(Some)) {
            for how in &MEASURES {
                let side = |rounds: &[Round]| {
                    let values =
                        rounds.iter().map(|round| (how.value)(&round.tally(scope), round.seconds));
                    values.collect::<Option<_>>().map(Side::new)
                };
                let Some((kernel, scx_now)) = side(kernels).zip(side(ours)) else { continue };
                let more_is_better = how.name == CPU_TIME && wants_more(&all, scope);
                let verdict = verdict(&kernel, &scx_now, how.floor, more_is_better);
                let cgroup = scope.map(|id| cgroups::printable(paths.get(id)));
                rows.push(Row { cgroup, measure: how.name, kernel, scx_now, verdict, how });
            }
        }
        Self {
            version: VERSION,
            scx_now: env!("CARGO_PKG_VERSION"),
            kernel: kernel::release(),
            cpus: crate::sysfs::cpu_list("devices/system/cpu/online").map_or(0, |cpus| cpus.len()),
            arguments: std::env::args_os().skip(1).map(|arg| arg.display().to_string()).collect(),
            seconds_per_round: all[0].seconds,
            rows,
        }
    }

    pub fn table(&self) -> String {
        let mut above = None;
        let row = |row: &Row| {
            let show = row.how.show;
            let side = |side: &Side| {
                format!("{} ({} to {})", show(side.median), show(side.least), show(side.most))
            };
            let scope = row.cgroup.clone().unwrap_or("the machine".into());
            let is_first = above.replace(scope.clone()).as_ref() != Some(&scope);
            let scope = if is_first { scope } else { String::new() };
            [scope, row.how.title.into(), side(&row.kernel), side(&row.scx_now), row.verdict.into()]
        };
        format!(
            "{}\n\nEach figure is the median of four rounds, with the least and the most. A verdict \
             needs ranges\nthat do not overlap, and medians that differ by {}%.",
            text::table(
                ["CGROUP", "MEASURE", "KERNEL", "SCX_NOW", "SCX_NOW IS"],
                0,
                self.rows.iter().map(row)
            ),
            SMALLEST_CHANGE * 100.0
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_needs_ranges_apart_and_a_change_that_matters() {
        let kernel = Side::new(vec![100.0, 102.0, 101.0, 100.0]);
        let judge = |ours: [f64; 4], floor| verdict(&kernel, &Side::new(ours.into()), floor, false);
        assert_eq!(judge([50.0, 60.0, 55.0, 90.0], 5.0), "better");
        assert_eq!(judge([150.0, 160.0, 155.0, 103.0], 5.0), "worse");
        assert_eq!(judge([50.0, 60.0, 55.0, 101.0], 5.0), "too close to tell");
        assert_eq!(judge([98.0, 98.0, 99.0, 99.0], 0.0), "too close to tell");
        assert_eq!(judge([80.0, 80.0, 80.0, 80.0], 30.0), "too close to tell");
    }
}
