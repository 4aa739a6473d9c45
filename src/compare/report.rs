// SPDX-License-Identifier: GPL-2.0-only
//! What the rounds of a comparison come to.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

use super::conclusion;
use super::probe::{Round, Tally};
use crate::cgroups::{self, Paths};
use crate::stats::histogram::percentile_us;
use crate::text::{self, COLUMNS, duration};
use crate::{kernel, names};

/// Of the JSON. Fields may be added without a new one.
const VERSION: u32 = 2;
/// So many by CPU time, and as many by wake-ups.
const BUSIEST: usize = 5;
/// In a round, for a percentile to mean anything.
const FEWEST_WAITS: u64 = 10;
const SMALLEST_CHANGE: f64 = 0.05;

/// A machine that uses less than this of a CPU, and wakes less often than this a second, is idle.
const IDLE: (f64, f64) = (0.02, 100.0);

/// When a change in a measure is good or bad.
#[derive(Clone, Copy, PartialEq)]
enum Aim {
    Less,
    /// More CPU time is more work done for tasks that queue for it, and says nothing of others.
    MoreIfQueuing,
    /// Fewer calls may only be larger ones, unless they took as much CPU time.
    MoreForTheSameCpu,
    /// It is only a means.
    None,
}

pub struct Measure {
    name: &'static str,
    title: &'static str,
    pub noun: &'static str,
    value: fn(&Tally, &Round) -> Option<f64>,
    pub show: fn(f64) -> String,
    /// A smaller difference matters to nobody.
    floor: f64,
    aim: Aim,
}

fn percentile(tally: &Tally, part: f64) -> Option<f64> {
    (tally.waits.iter().sum::<u64>() >= FEWEST_WAITS).then(|| percentile_us(&tally.waits, part))
}

fn cpus(tally: &Tally, round: &Round) -> f64 {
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

static MEASURES: [Measure; 7] = [
    time((WALL_TIME, "wall time"), |_, round| Some(round.wall_seconds? * 1e6)),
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

/// One measure under one scheduler.
#[derive(Serialize)]
pub struct Side {
    pub median: f64,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Better,
    Worse,
    #[serde(rename = "too close to tell")]
    Unclear,
}

/// Four rounds all come out above four others by chance once in 70 times.
fn verdict(kernel: &Side, ours: &Side, floor: f64, more_is_better: bool) -> Verdict {
    let apart = ours.most < kernel.least || ours.least > kernel.most;
    let change = ours.median - kernel.median;
    match apart && change.abs() >= floor.max(SMALLEST_CHANGE * kernel.median) {
        false => Verdict::Unclear,
        true if (change > 0.0) == more_is_better => Verdict::Better,
        true => Verdict::Worse,
    }
}

#[derive(Serialize)]
pub struct Row {
    /// Escaped, or `None` for the whole machine.
    pub cgroup: Option<String>,
    pub measure: &'static str,
    /// Under the kernel's scheduler, or the one in its place.
    pub kernel: Side,
    pub scx_now: Side,
    /// `None` if a change is neither good nor bad.
    pub verdict: Option<Verdict>,
    #[serde(skip)]
    pub how: &'static Measure,
}

#[derive(Serialize)]
pub struct Report {
    version: u32,
    scx_now: &'static str,
    kernel: String,
    cpus: usize,
    arguments: Vec<String>,
    seconds_per_round: f64,
    against: String,
    rows: Vec<Row>,
    conclusion: String,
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

/// Of tasks that wait for a good part of the time that they run, and seldom sleep.
fn is_queuing(rounds: &[Round], scope: Option<u64>) -> bool {
    let total =
        |part: fn(&Tally) -> u64| rounds.iter().map(|round| part(&round.tally(scope))).sum::<u64>();
    let (ran_ns, sleeps) = (total(|tally| tally.ran_ns), total(|tally| tally.waits.iter().sum()));
    total(|tally| tally.waited_ns) > ran_ns / 10 && ran_ns > sleeps * 1_000_000
}

fn row(how: &'static Measure, sides: [&[Round]; 2], scope: Option<u64>) -> Option<Row> {
    let side = |value: &dyn Fn(&Tally, &Round) -> Option<f64>, rounds: &[Round]| {
        let values = rounds.iter().map(|round| value(&round.tally(scope), round));
        values.collect::<Option<_>>().map(Side::new)
    };
    let (kernel, scx_now) = (side(&how.value, sides[0])?, side(&how.value, sides[1])?);
    let [their_cpus, our_cpus] =
        sides.map(|rounds| side(&|tally, round| Some(cpus(tally, round)), rounds));
    let cpu_change = our_cpus?.median / their_cpus?.median - 1.0;
    let verdict = verdict(&kernel, &scx_now, how.floor, how.aim != Aim::Less);
    let counts = match (how.aim, verdict) {
        (Aim::Less, _) | (Aim::MoreForTheSameCpu, Verdict::Unclear) => true,
        (Aim::MoreIfQueuing, _) => sides.iter().any(|rounds| is_queuing(rounds, scope)),
        (Aim::MoreForTheSameCpu, Verdict::Worse) => cpu_change > -SMALLEST_CHANGE,
        (Aim::MoreForTheSameCpu, Verdict::Better) => cpu_change < SMALLEST_CHANGE,
        (Aim::None, _) => false,
    };
    let verdict = counts.then_some(verdict);
    Some(Row { cgroup: None, measure: how.name, kernel, scx_now, verdict, how })
}

fn is_idle(round: &Round) -> bool {
    let tally = round.tally(None);
    round.wall_seconds.is_none()
        && cpus(&tally, round) < IDLE.0
        && (tally.waits.iter().sum::<u64>() as f64) < IDLE.1 * round.seconds
}

impl Report {
    /// `against` is the scheduler under which `kernels` were measured.
    pub fn new(kernels: &[Round], ours: &[Round], against: String) -> Self {
        let all: Vec<&Round> = kernels.iter().chain(ours).collect();
        let (busiest, mut paths, mut rows) = (busiest(&all), Paths::default(), Vec::new());
        paths.learn(busiest.iter().copied());
        for scope in std::iter::once(None).chain(busiest.into_iter().map(Some)) {
            let cgroup = scope.map(|id| cgroups::printable(paths.get(id)));
            let measures = MEASURES.iter().filter(|how| scope.is_none() || how.name != WALL_TIME);
            let own = measures.filter_map(|how| row(how, [kernels, ours], scope));
            rows.extend(own.map(|row| Row { cgroup: cgroup.clone(), ..row }));
        }
        let idle = 2 * all.iter().filter(|round| is_idle(round)).count() > all.len();
        Self {
            version: VERSION,
            scx_now: env!("CARGO_PKG_VERSION"),
            kernel: kernel::release(),
            cpus: crate::sysfs::cpu_list("devices/system/cpu/online").map_or(0, |cpus| cpus.len()),
            arguments: std::env::args_os().skip(1).map(|arg| arg.display().to_string()).collect(),
            seconds_per_round: all[0].seconds,
            conclusion: conclusion::of(&rows, &against, idle),
            against,
            rows,
        }
    }

    pub fn table(&self) -> String {
        let line = |[measure, kernel, ours, verdict]: [&str; 4]| {
            format!("  {measure:10} {kernel:25} {ours:25} {verdict}").trim_end().to_string()
        };
        let other = console::truncate_str(&self.against, 25, "…");
        let mut lines = vec![line(["", &other, "scx_now", "scx_now is"])];
        for rows in self.rows.chunk_by(|a, b| a.cgroup == b.cgroup) {
            let scope = rows[0].cgroup.as_ref().map(|cgroup| names::short(cgroup, COLUMNS));
            lines.push(scope.unwrap_or("the machine".into()));
            lines.extend(rows.iter().map(|row| {
                let [kernel, ours] = [&row.kernel, &row.scx_now].map(|side| {
                    let [median, least, most] =
                        [side.median, side.least, side.most].map(row.how.show);
                    format!("{median} ({least}-{most})")
                });
                let verdict = match row.verdict {
                    Some(Verdict::Better) => "better",
                    Some(Verdict::Worse) => "worse",
                    Some(Verdict::Unclear) => "too close",
                    None => "",
                };
                line([row.how.title, &kernel, &ours, verdict])
            }));
        }
        let method = format!(
            "Each figure is the median of four rounds, with their range. A verdict needs ranges that \
             do not overlap, and medians that differ by {}%.",
            SMALLEST_CHANGE * 100.0
        );
        [lines.join("\n"), text::wrap(&method), text::wrap(&self.conclusion)].join("\n\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_needs_ranges_apart_and_a_change_that_matters() {
        let kernel = Side::new(vec![100.0, 102.0, 101.0, 100.0]);
        let judge = |ours: [f64; 4], floor| verdict(&kernel, &Side::new(ours.into()), floor, false);
        assert_eq!(judge([50.0, 60.0, 55.0, 90.0], 5.0), Verdict::Better);
        assert_eq!(judge([150.0, 160.0, 155.0, 103.0], 5.0), Verdict::Worse);
        assert_eq!(judge([50.0, 60.0, 55.0, 101.0], 5.0), Verdict::Unclear);
        assert_eq!(judge([98.0, 98.0, 99.0, 99.0], 0.0), Verdict::Unclear);
        assert_eq!(judge([80.0, 80.0, 80.0, 80.0], 30.0), Verdict::Unclear);
    }

    fn rounds(ran_ms: u64, calls: u64, switches: u64) -> Vec<Round> {
        let tally =
            Tally { ran_ns: ran_ms * 1_000_000, calls, switches, ..bytemuck::Zeroable::zeroed() };
        (0..4)
            .map(|_| Round {
                seconds: 1.0,
                wall_seconds: None,
                cgroups: [(u64::MAX, tally)].into(),
            })
            .collect()
    }

    #[test]
    fn less_work_for_the_same_cpu_time_is_worse_and_a_means_gets_no_verdict() {
        let report =
            Report::new(&rounds(1000, 10_000, 5000), &rounds(1000, 8700, 4350), "EEVDF".into());
        let verdict = |name| report.rows.iter().find(|row| row.measure == name).unwrap().verdict;
        assert_eq!(
            [verdict("calls_per_second"), verdict("switches_per_second")],
            [Some(Verdict::Worse), None]
        );
        assert!(report.conclusion.starts_with("Keep EEVDF: scx_now worsened the work done"));
        assert!(report.table().lines().all(|line| line.chars().count() <= COLUMNS));

        let batched =
            Report::new(&rounds(1000, 10_000, 5000), &rounds(800, 8700, 4350), "EEVDF".into());
        assert!(batched.conclusion.contains("no clear difference"), "{}", batched.conclusion);
    }
}
