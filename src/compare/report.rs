// SPDX-License-Identifier: GPL-2.0-only
//! What the rounds of a comparison come to.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

use super::conclusion;
use super::measures::{
    Aim, FIGURE, FIGURES, MEASURES, Measure, Round, WALL_TIME, cpus, percentile,
};
use crate::cgroups::{self, Paths};
use crate::cli::Opts;
use crate::intf::tally as Tally;
use crate::text::{self, COLUMNS};
use crate::{kernel, names};

/// Of the JSON. Fields may be added without a new one.
const VERSION: u32 = 2;
/// So many by CPU time, and as many by wake-ups.
const BUSIEST: usize = 5;
const SMALLEST_CHANGE: f64 = 0.05;

/// A machine that uses less than this of a CPU, and wakes less often than this a second, is idle.
const IDLE: (f64, f64) = (0.02, 100.0);

/// One measure under one scheduler.
#[derive(Serialize)]
pub struct Side {
    pub median: f64,
    pub least: f64,
    pub most: f64,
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
    match apart && change.abs() >= floor.max(SMALLEST_CHANGE * kernel.median.abs()) {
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
    /// Why the conclusion may not hold.
    caveats: Vec<String>,
    #[serde(skip)]
    whole: &'static str,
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
        (Aim::Less | Aim::More, _) | (Aim::MoreForTheSameCpu, Verdict::Unclear) => true,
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
    round.command.is_none()
        && cpus(&tally, round) < IDLE.0
        && (tally.waits.iter().sum::<u64>() as f64) < IDLE.1 * round.seconds
}

impl Report {
    /// `against` is the scheduler under which `kernels` were measured.
    pub fn new(kernels: &[Round], ours: &[Round], against: String, opts: &Opts) -> Self {
        let all: Vec<&Round> = kernels.iter().chain(ours).collect();
        let (busiest, mut paths, mut rows) = (busiest(&all), Paths::default(), Vec::new());
        paths.learn(busiest.iter().copied());
        for scope in std::iter::once(None).chain(busiest.into_iter().map(Some)) {
            let cgroup = scope.map(|id| cgroups::printable(paths.get(id)));
            let measures =
                [&FIGURES[usize::from(opts.more.is_some())]].into_iter().chain(&MEASURES);
            let measures =
                measures.filter(|how| scope.is_none() || ![WALL_TIME, FIGURE].contains(&how.name));
            let own = measures.filter_map(|how| row(how, [kernels, ours], scope));
            rows.extend(own.map(|row| Row { cgroup: cgroup.clone(), ..row }));
        }
        let idle = 2 * all.iter().filter(|round| is_idle(round)).count() > all.len();
        let whole = if opts.cgroup.is_some() || opts.pid.is_some() {
            "the chosen tasks"
        } else {
            "the machine"
        };
        let inherited =
            |caveat| format!("{caveat} Here scx_now inherited the kernel's placing of them.");
        Self {
            whole,
            caveats: Vec::from_iter(kernel::numa_caveat().map(inherited)),
            version: VERSION,
            scx_now: crate::VERSION,
            kernel: kernel::release(),
            cpus: crate::sysfs::cpu_list("devices/system/cpu/online").map_or(0, |cpus| cpus.len()),
            arguments: std::env::args_os().skip(1).map(|arg| arg.display().to_string()).collect(),
            seconds_per_round: all[0].seconds,
            conclusion: conclusion::of(&rows, &against, whole, idle),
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
            lines.push(scope.unwrap_or(self.whole.into()));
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
        let paragraphs = [&method].into_iter().chain(&self.caveats).chain([&self.conclusion]);
        paragraphs.fold(lines.join("\n"), |table, words| table + "\n\n" + &text::wrap(words))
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

    fn opts(more: &str) -> Opts {
        clap::Parser::parse_from(format!("scx_now --compare 8 {more}").split_whitespace())
    }

    fn rounds(ran_ms: u64, calls: u64, switches: u64) -> Vec<Round> {
        let tally =
            Tally { ran_ns: ran_ms * 1_000_000, calls, switches, ..bytemuck::Zeroable::zeroed() };
        (0..4)
            .map(|_| Round { seconds: 1.0, command: None, cgroups: [(u64::MAX, tally)].into() })
            .collect()
    }

    #[test]
    fn less_work_for_the_same_cpu_time_is_worse_and_a_means_gets_no_verdict() {
        let report = Report::new(
            &rounds(1000, 10_000, 5000),
            &rounds(1000, 8700, 4350),
            "EEVDF".into(),
            &opts(""),
        );
        let verdict = |name| report.rows.iter().find(|row| row.measure == name).unwrap().verdict;
        assert_eq!(
            [verdict("calls_per_second"), verdict("switches_per_second")],
            [Some(Verdict::Worse), None]
        );
        assert!(report.conclusion.starts_with("Keep EEVDF: scx_now worsened the work done"));
        assert!(report.table().lines().all(|line| line.chars().count() <= COLUMNS));

        let batched = Report::new(
            &rounds(1000, 10_000, 5000),
            &rounds(800, 8700, 4350),
            "EEVDF".into(),
            &opts(""),
        );
        assert!(batched.conclusion.contains("no clear difference"), "{}", batched.conclusion);
    }

    fn conclusion(options: &str, calls: [u64; 2], figures: [Option<f64>; 2]) -> String {
        let [kernels, ours] = [0, 1].map(|side| {
            let command = Some(super::super::job::Outcome { seconds: 1.0, figure: figures[side] });
            Vec::from_iter(
                rounds(1000, calls[side], 0).into_iter().map(|it| Round { command, ..it }),
            )
        });
        Report::new(&kernels, &ours, "EEVDF".into(), &opts(options)).conclusion
    }

    #[test]
    fn a_fixed_wall_time_hides_no_loss() {
        let text = conclusion("-- true", [10_000, 5000], [None; 2]);
        assert!(text.starts_with("Keep EEVDF: scx_now worsened the work done"), "{text}");
    }

    #[test]
    fn the_users_figure_decides_and_the_other_rows_are_not_denied() {
        let figures = [Some(100.0), Some(150.0)];
        let text = conclusion("--more (.) -- true", [10_000, 5000], figures);
        assert!(text.starts_with("Use scx_now") && text.contains("(100.0 to 150.0)"), "{text}");
        assert!(text.contains("worsened the work done"), "{text}");
        let text = conclusion("--less (.) -- true", [10_000; 2], figures);
        assert!(text.starts_with("Keep EEVDF: scx_now worsened the figure"), "{text}");
    }

    #[test]
    fn a_load_that_changed_gets_no_advice() {
        let mut kernels = rounds(1000, 10_000, 0);
        kernels[3] = rounds(3000, 10_000, 0).remove(0);
        let text =
            Report::new(&kernels, &rounds(1000, 10_000, 0), "EEVDF".into(), &opts("")).conclusion;
        assert!(text.starts_with("The load changed") && text.contains("1.00 to 3.00"), "{text}");
    }
}
