// SPDX-License-Identifier: GPL-2.0-only
//! The rows of the report, and their targets.

use std::sync::LazyLock;

use crate::contenders::{CONTENDERS, EEVDF, NOW, Role};
use crate::results::Mode::{self, *};
use crate::results::{Results, Summary};
use crate::workloads::{programs, server, switchers};

#[derive(Clone, Copy)]
pub enum Target {
    /// Lower is better, and no more is promised.
    Lower,
    /// It explains the row above, and is neither good nor bad.
    Aside,
    TimesBest(f64),
    TimesEevdf(f64),
    AtMostPeer(&'static str),
    AtLeastTimesBest(f64),
    AtLeastTimesEevdf(f64),
    AtMost(f64),
    AtMostOrEevdf(f64),
    AtLeast(f64),
    /// A value, and a tolerance as a part of it.
    Near(f64, f64),
}
use Target::*;

pub struct Row {
    pub mode: Mode,
    pub workload: &'static str,
    pub figure: &'static str,
    pub label: &'static str,
    pub target: Target,
}

/// A workload, a figure, its label and its target.
type Line = (&'static str, &'static str, &'static str, Target);

#[rustfmt::skip]
const HEADLINE: &[Line] = &[
    ("game", "p99", "p99, µs", TimesBest(0.65)),
    ("heavy", "p99", "p99, µs", TimesBest(1.02)),
    ("audio", "p99", "p99, µs", TimesBest(0.1)),
    ("launch", "p50", "p50, µs", TimesBest(0.7)),
    ("launch", "p99", "p99, µs", TimesBest(0.7)),
    ("server", "p99", "p99, µs", TimesBest(1.1)),
    ("server-hogs", "p99", "p99, µs", TimesBest(0.2)),
    ("server-nice", "p99", "p99, µs", TimesBest(1.05)),
    ("server-cgroups", "p99", "p99, µs", TimesBest(0.25)),
    ("barrier", "percent", "% of ideal", AtLeastTimesBest(0.99)),
    ("barrier", "moves", "moves a step", Aside),
    ("lock-quota", "max", "longest, µs", AtMost(15_000.0)),
    ("lock-nice", "max", "longest, µs", AtMost(15_000.0)),
    ("mutex", "max", "longest, µs", AtMostPeer("lavd")),
    ("yielder", "cpus", "CPUs", AtLeastTimesEevdf(1.0)),
];

#[rustfmt::skip]
const PLACEMENT: &[Line] = &[
    ("pairs", "rate", "1000 trips/s", AtLeastTimesEevdf(0.97)),
    ("pairs", "moves", "moves in 100 wake-ups", AtMost(5.0)),
    ("pairs", "interrupts", "interrupts/s", Aside),
    ("warm", "moves", "a hog's moves/s", AtMost(2.0)),
];

#[rustfmt::skip]
const FIRST_SET: &[Line] = &[
    ("loaded", "p99", "p99, µs", TimesBest(1.05)),
    ("frame", "p99", "p99, µs", TimesBest(0.5)),
    ("chain", "p99", "p99, µs", TimesBest(0.5)),
    ("noisy", "p99", "p99, µs", TimesBest(1.05)),
    ("messaging", "ms", "time, ms", TimesBest(1.15)),
    ("messaging", "moves", "moves", Aside),
    ("frame-deep", "p99", "p99, µs", TimesBest(0.5)),
    ("messaging-deep", "ms", "time, ms", TimesBest(1.15)),
    ("messaging-deep", "moves", "moves", Aside),
    ("perf-messaging", "ms", "time, ms", Lower),
    ("perf-messaging", "moves", "moves", Aside),
    ("compile", "ms", "time, ms", TimesEevdf(1.03)),
    ("compile", "moves", "moves", Aside),
    ("compile", "p99", "frame p99, µs", Lower),
    ("hogs", "switches", "switches/s", TimesEevdf(1.05)),
    ("hogs", "interrupts", "interrupts/s", Aside),
    ("hogs", "evenness", "least ÷ greatest", AtLeast(0.95)),
    ("nice", "ratio", "ratio", Near(3.06, 0.05)),
    ("idle", "percent", "share, %", AtMost(1.0)),
    ("weight", "ratio", "ratio", Near(3.0, 0.1)),
    ("quota", "cpus", "CPUs", Near(0.5, 0.05)),
    ("nappers", "percent", "hog, %", Near(12.5, 0.1)),
    ("starve", "seconds", "longest wait, s", AtMost(1.0)),
];

#[rustfmt::skip]
const ONE_CPU: &[Line] = &[
    ("pinned", "p50", "p50, µs", TimesEevdf(1.15)),
    ("pinned", "p99", "p99, µs", TimesEevdf(0.35)),
    ("loaded", "p99", "p99, µs", TimesBest(1.05)),
    ("frame", "p99", "p99, µs", TimesBest(0.4)),
    ("chain", "p99", "p99, µs", TimesBest(1.05)),
    ("noisy", "p99", "p99, µs", TimesBest(1.05)),
    ("pipe", "us", "round trip, µs", TimesEevdf(1.1)),
    ("messaging", "ms", "time, ms", TimesEevdf(1.0)),
    ("frame-deep", "p99", "p99, µs", TimesBest(0.4)),
    ("pipe-deep", "us", "round trip, µs", TimesEevdf(1.1)),
    ("messaging-deep", "ms", "time, ms", TimesEevdf(1.0)),
    ("cyclictest", "p99", "p99, µs", Lower),
    ("perf-pipe", "us", "round trip, µs", Lower),
    ("perf-messaging", "ms", "time, ms", Lower),
    ("compile", "ms", "time, ms", TimesEevdf(1.03)),
    ("compile", "p99", "frame p99, µs", Lower),
    ("crowd", "growth", "1000 ÷ 10 tasks", AtMostOrEevdf(1.3)),
    ("cgroups", "growth", "1000 ÷ none", AtMost(1.05)),
];

#[rustfmt::skip]
const REPORTS: &[Line] = &[
    ("wine", "p99", "p99, µs", TimesEevdf(1.0)),
    ("wine-nice", "p50", "p50, µs", TimesEevdf(1.1)),
    ("spin", "rate", "steps/s", AtLeastTimesEevdf(0.9)),
    ("spin", "moves", "moves a step", Aside),
];

#[rustfmt::skip]
const THIRD_SET: &[Line] = &[
    ("ranks-over", "rate", "steps/s", AtLeastTimesEevdf(0.9)),
    ("ranks", "rate", "steps/s", AtLeastTimesEevdf(0.9)),
    ("ring", "rate", "laps/s", AtLeastTimesEevdf(0.95)),
    ("team", "switches", "switches/s", TimesEevdf(1.05)),
    ("daw", "p99", "p99, µs", AtMost(1320.0)),
    ("backup", "p99", "p99, µs", AtMost(300.0)),
    ("app", "p99", "p99, µs", TimesEevdf(1.05)),
    ("syscalls", "p99", "p99, µs", Lower),
    ("hogs-long", "switches", "switches/s", TimesEevdf(0.25)),
];

#[rustfmt::skip]
const FOUR: &[Line] = &[
    ("poller", "rate", "1000 requests/s", AtLeastTimesEevdf(0.97)),
    ("streams", "rate", "1000 items/s", AtLeastTimesEevdf(0.97)),
    ("streams-hogs", "rate", "1000 items/s", AtLeastTimesEevdf(0.97)),
    ("all-batch", "p50", "p50, µs", TimesEevdf(1.1)),
    ("all-cpu-idle", "p50", "p50, µs", TimesEevdf(1.1)),
    ("gc", "p50", "p50, µs", AtMost(2000.0)),
    ("gc", "p99", "p99, µs", AtMost(30_000.0)),
];

#[rustfmt::skip]
const SIXTEEN: &[Line] = &[
    ("make-nice", "cpus", "CPUs", AtLeast(14.5)),
    ("spawn-idle", "p50", "p50, µs", TimesEevdf(1.05)),
];

#[rustfmt::skip]
const TICKLESS: &[Line] = &[
    ("make-tickless", "cpus", "CPUs", AtLeastTimesEevdf(0.97)),
    ("burst-tickless", "p50", "p50, µs", TimesEevdf(1.0)),
];

#[rustfmt::skip]
const CACHES: &[Line] = &[
    ("ping", "rate", "1000 trips/s", AtLeastTimesEevdf(0.97)),
    ("ping", "path", "path, instructions in BPF a switch", AtMost(800.0)),
    ("ping", "lines", "lines moved a switch", Aside),
    ("pong", "rate", "1000 trips/s", AtLeastTimesEevdf(0.97)),
    ("pong", "path", "path, instructions in BPF a switch", AtMost(800.0)),
    ("thinkers", "rate", "1000 rounds/s", AtLeastTimesEevdf(0.97)),
    ("sharers", "rate", "1000 rounds/s", AtLeastTimesEevdf(0.97)),
];

#[rustfmt::skip]
const POD: &[Line] = &[
    ("pod", "us", "a message, µs", Lower),
    ("pod", "path", "path, instructions in BPF a switch", Aside),
    ("pod", "lines", "lines moved a switch", Aside),
];

#[rustfmt::skip]
const NODES: &[Line] = &[
    ("readers", "rate", "1000 rounds/s", AtLeastTimesEevdf(0.97)),
    ("starters", "rate", "1000 rounds/s", AtLeastTimesEevdf(0.97)),
];

#[rustfmt::skip]
const SPINNERS: &[Line] = &[
    ("tickets", "rate", "1000 turns/s", AtLeastTimesEevdf(0.9)),
    ("spin-pool", "p99", "p99, µs", AtMost(2000.0)),
    ("spin-build", "rate", "steps/s", AtLeastTimesEevdf(0.9)),
    ("spin-build", "neighbour", "the build's CPUs", Aside),
    ("pipeline-hogs", "rate", "items/s", AtLeastTimesEevdf(0.97)),
    ("pipeline-hogs", "neighbour", "the hogs' CPUs", Aside),
];

#[rustfmt::skip]
const CALLS: &[Line] = &[
    ("call-pipe", "us", "round trip, µs", TimesEevdf(1.05)),
    ("call-unix", "us", "round trip, µs", TimesEevdf(1.05)),
    ("call-tcp", "us", "round trip, µs", TimesEevdf(1.05)),
];

#[rustfmt::skip]
const CLOCKS: &[Line] = &[
    ("busy-server", "rate", "1000 rounds/s", AtLeastTimesEevdf(0.97)),
    ("busy-server", "clock", "clock, %", Aside),
    ("slow-frame", "p99", "p99, µs", AtMost(7500.0)),
    ("slow-frame", "clock", "clock, %", Aside),
    ("slow-audio", "p99", "p99, µs", AtMost(1600.0)),
    ("slow-audio", "clock", "clock, %", Aside),
    ("light", "clock", "clock, %", TimesEevdf(2.0)),
];

fn cliff_lines() -> Vec<Line> {
    let line = |workload, percent: u32| -> Line {
        let label = format!("at {percent}%, p99, µs");
        (workload, percent.to_string().leak(), label.leak(), TimesEevdf(1.0))
    };
    ["cliff", "cliff-pool"].map(|name| server::DEMANDS.map(|percent| line(name, percent))).concat()
}

fn program_lines() -> Vec<Line> {
    let mut lines = Vec::new();
    for &(name, _) in programs::WORKLOADS {
        if name.starts_with("schbench") {
            lines.push((name, "wake", "wake-up p99, ms", TimesEevdf(1.0)));
        }
        lines.push((name, "p99", "p99, ms", TimesEevdf(1.0)));
        lines.push((name, "rate", "requests/s", AtLeastTimesEevdf(0.97)));
        lines.extend(cost_lines(name));
    }
    lines
}

/// What a real program's figures were bought with.
fn cost_lines(name: &'static str) -> Vec<Line> {
    let mut lines =
        vec![(name, "moves", "moves/s", Aside), (name, "interrupts", "interrupts/s", Aside)];
    if name.ends_with("-hogs") {
        lines.push((name, "hogs", "the hogs' CPUs", Aside));
        lines.push((name, "hogs_share", "the hogs' part of their share", AtLeast(0.95)));
    }
    lines
}

fn switcher_lines() -> Vec<Line> {
    let lines = |&(name, _): &(&'static str, _)| {
        let (label, least) = match name.trim_end_matches("-hogs") {
            "sysbench" => ("events/s", 0.9),
            "openmp" => ("sweeps/s", 0.9),
            "tbench" => ("MB/s", 0.97),
            _ => ("requests/s", 0.97),
        };
        [vec![(name, "rate", label, AtLeastTimesEevdf(least))], cost_lines(name)].concat()
    };
    switchers::WORKLOADS.iter().flat_map(lines).collect()
}

/// Beside each count of moves stands that of the moves between caches, where there are several.
pub static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let (cliffs, programs, switchers) = (cliff_lines(), program_lines(), switcher_lines());
    let tables: [(Mode, &[&[Line]]); 16] = [
        (Lockstep, &[HEADLINE, PLACEMENT, FIRST_SET, &cliffs, THIRD_SET]),
        (Wide, &[PLACEMENT]),
        (Programs, &[&programs, SPINNERS]),
        (Reports, &[REPORTS, &switchers]),
        (Four, &[FOUR]),
        (Sixteen, &[SIXTEEN]),
        (Tickless, &[TICKLESS]),
        (Fifo, &[&[("beside-fifo", "evenness", "least ÷ mean", AtLeast(0.85))]]),
        (Caches, &[CACHES, POD]),
        (Nodes, &[NODES]),
        (Large, &[POD]),
        (Calls, &[CALLS]),
        (Clocks, &[CLOCKS]),
        (Siblings, &[&[("frame-idlers", "p50", "p50, µs", AtMost(9200.0))]]),
        (Counted, &[ONE_CPU]),
        (Real, &[FIRST_SET, HEADLINE, PLACEMENT, REPORTS, &programs]),
    ];
    let mut rows = Vec::new();
    for (mode, lines) in tables {
        for (workload, figure, label, target) in lines.concat() {
            rows.push(Row { mode, workload, figure, label, target });
            if figure == "moves" && matches!(mode, Wide | Real) {
                let (figure, label) = ("far_moves", "of them between caches");
                rows.push(Row { mode, workload, figure, label, target: Aside });
            }
        }
    }
    rows
});

fn rows_of(mode: Mode) -> impl Iterator<Item = &'static Row> {
    ROWS.iter().filter(move |row| row.mode == mode)
}

/// The workloads of a mode, in order.
pub fn workloads(mode: Mode) -> Vec<&'static str> {
    let mut names: Vec<_> = rows_of(mode).map(|row| row.workload).collect();
    names.dedup();
    // For the study of lazy preemption.
    if matches!(mode, Real | Lockstep) {
        names.extend(["pinned", "remote"]);
    }
    names
}

/// Whether a target of a workload is set against this peer, among others.
pub fn depends_on(mode: Mode, workload: &str, peer: &str) -> bool {
    rows_of(mode).filter(|row| row.workload == workload).any(|row| match row.target {
        TimesBest(_) | AtLeastTimesBest(_) => true,
        AtMostPeer(name) => name == peer,
        _ => false,
    })
}

/// Tails can differ by two times between boots.
pub const ENOUGH_ROUNDS: usize = 3;

pub enum Verdict {
    Met,
    Missed,
    /// It would be met, but there are too few rounds to say so.
    Unsure,
}

impl Row {
    /// Unique among all rows.
    pub fn name(&self) -> String {
        let twice = |row: &Row| row.workload == self.workload && row.mode != self.mode;
        let machine = match self.mode {
            Counted | Wide | Large | Real if ROWS.iter().any(twice) => {
                format!(" ({:?})", self.mode)
            }
            _ => String::new(),
        };
        format!("{} {}{}", self.workload, self.label, machine.to_lowercase())
    }

    /// How many times better `ours` is than `theirs`. `None` for a figure that is only a means, or
    /// that says whether the rest of its row was won fairly.
    pub fn gain(&self, ours: f64, theirs: f64) -> Option<f64> {
        let gain = match self.target {
            _ if ["moves", "path", "hogs_share"].contains(&self.figure) => return None,
            Aside => return None,
            AtLeast(_) | AtLeastTimesBest(_) | AtLeastTimesEevdf(_) => ours / theirs,
            Near(goal, _) => (goal + (theirs - goal).abs()) / (goal + (ours - goal).abs()),
            _ => theirs / ours,
        };
        gain.is_normal().then_some(gain)
    }

    /// As in "2.4 times as long". Empty if the ratio says nothing.
    pub fn in_words(&self, ours: f64, theirs: f64) -> String {
        let is_time = ["µs", "ms", ", s"].iter().any(|unit| self.label.ends_with(unit));
        match ours / theirs {
            ratio if !ratio.is_normal() => String::new(),
            ratio if (ratio - 1.0).abs() <= self.tolerance() => "level".into(),
            ratio => {
                let digits = if ratio < 1.5 { 2 } else { 1 } + usize::from(ratio < 0.1);
                format!("{ratio:.digits$} times as {}", if is_time { "long" } else { "much" })
            }
        }
    }

    /// Two figures are level within this part: a tail differs more between boots than a rate does.
    pub fn tolerance(&self) -> f64 {
        if self.label.contains("p99") || self.label.contains("longest") { 0.05 } else { 0.03 }
    }

    pub fn summary(&self, results: &Results, scheduler: &str) -> Result<Summary, &'static str> {
        results.summary(self.mode, self.workload, scheduler, self.figure)
    }

    pub fn median(&self, results: &Results, scheduler: &str) -> Option<f64> {
        self.summary(results, scheduler).ok().map(|summary| summary.median)
    }

    pub fn best_peer(&self, results: &Results) -> Option<f64> {
        let badness = |value: &f64| match self.target {
            AtLeast(_) | AtLeastTimesBest(_) | AtLeastTimesEevdf(_) => -value,
            Near(goal, _) => (value - goal).abs(),
            _ => *value,
        };
        let peers = CONTENDERS.iter().filter(|contender| contender.role == Role::Peer);
        peers
            .filter(|_| !matches!(self.target, Aside))
            .filter_map(|peer| self.median(results, peer.name))
            .min_by(|a, b| badness(a).total_cmp(&badness(b)))
    }

    /// The peers' tails are mostly a tick long. At 1000 Hz, all that is asked is to match EEVDF.
    fn target_in(&self, results: &Results) -> Target {
        match self.target {
            TimesBest(_) if results.hz == Some(1000) => TimesEevdf(1.0),
            AtLeastTimesBest(factor) if results.hz == Some(1000) => AtLeastTimesEevdf(factor),
            target => target,
        }
    }

    pub fn goal(&self, results: &Results) -> String {
        match self.target_in(results) {
            Lower | Aside => String::new(),
            TimesBest(factor) => format!("≤ {factor} × best"),
            TimesEevdf(factor) => format!("≤ {factor} × EEVDF"),
            AtMostPeer(name) => format!("≤ {name}"),
            AtLeastTimesBest(factor) => format!("≥ {factor} × best"),
            AtLeastTimesEevdf(factor) => format!("≥ {factor} × EEVDF"),
            AtMost(limit) => format!("≤ {limit}"),
            AtMostOrEevdf(limit) => format!("≤ {limit}, or EEVDF"),
            AtLeast(limit) => format!("≥ {limit}"),
            Near(goal, part) => format!("{goal} ± {}%", part * 100.0),
        }
    }

    /// Whether scx_now met the target, and the ratio if the target is one. `None` if there is no
    /// target, or the run left out what it is set against.
    pub fn verdict(&self, results: &Results) -> Option<(Verdict, Option<f64>)> {
        let Summary { median: ours, rounds, .. } = match self.summary(results, NOW) {
            Ok(summary) => summary,
            Err("" | "skipped") => return None,
            Err(_) => return Some((Verdict::Missed, None)),
        };
        let eevdf = self.median(results, EEVDF);
        let below = |base: f64, factor| (ours <= base * factor, Some(ours / base));
        let above = |base: f64, factor| (ours >= base * factor, Some(ours / base));
        let (met, ratio) = match self.target_in(results) {
            Lower | Aside => return None,
            TimesBest(factor) => below(self.best_peer(results)?, factor),
            TimesEevdf(factor) => below(eevdf?, factor),
            AtMostPeer(name) => below(self.median(results, name)?, 1.0),
            AtLeastTimesBest(factor) => above(self.best_peer(results)?, factor),
            AtLeastTimesEevdf(factor) => above(eevdf?, factor),
            AtMost(limit) => (ours <= limit, None),
            AtMostOrEevdf(limit) => (ours <= limit.max(eevdf.unwrap_or(0.0)), None),
            AtLeast(limit) => (ours >= limit, None),
            Near(goal, part) => ((ours - goal).abs() <= goal * part, None),
        };
        let verdict = match met {
            true if rounds >= ENOUGH_ROUNDS => Verdict::Met,
            true => Verdict::Unsure,
            false => Verdict::Missed,
        };
        Some((verdict, ratio))
    }
}
