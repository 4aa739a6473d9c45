// SPDX-License-Identifier: GPL-2.0-only
//! From results to tables, which read as well in a terminal as in Markdown, and to charts.

mod charts;
mod manual;
pub mod rows;
pub mod standing;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};

use crate::contenders::{CONTENDERS, EEVDF, NOW, Role};
use crate::results::{Mode, Outcome, Results, Summary};
pub use manual::update_docs;
use rows::{ROWS, Verdict};

/// Three significant digits, or all of a whole number.
pub(crate) fn number(value: f64) -> String {
    match value.abs() {
        99.95.. => format!("{value:.0}"),
        9.995.. => format!("{value:.1}"),
        0.0995.. | 0.0 => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

pub(crate) fn cell(summary: Result<Summary, &str>) -> String {
    match summary {
        Ok(Summary { median, spread, .. }) if spread >= 0.005 => {
            format!("{} ±{:.0}%", number(median), spread * 100.0)
        }
        Ok(summary) => number(summary.median),
        Err(word) => word.into(),
    }
}

/// A titled table, or nothing if no row has a figure.
pub(crate) fn section(title: &str, heading: Vec<&str>, mut rows: Vec<Vec<String>>) -> String {
    rows.retain(|row| row[1..].iter().any(|cell| !cell.is_empty()));
    if rows.is_empty() {
        return String::new();
    }
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(heading).add_rows(rows);
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    format!("\n### {title}\n\n{table}\n")
}

/// Names the schedulers whose figures rest on too few boots to be trusted.
fn footnote(results: &Results, mode: Mode, names: &[&str]) -> String {
    let few = |name: &&str| {
        let own = results.samples.iter().filter(|s| s.mode == mode && s.scheduler == *name);
        own.map(|sample| sample.round).collect::<BTreeSet<_>>().len() < rows::ENOUGH_ROUNDS
    };
    match names.iter().copied().filter(few).collect::<Vec<_>>().join(", ") {
        list if list.is_empty() => list,
        list => format!("\nFewer than {} boots: {list}.\n", rows::ENOUGH_ROUNDS),
    }
}

fn comparison(results: &Results, mode: Mode, title: &str) -> String {
    let ran = |name| results.samples.iter().any(|s| s.mode == mode && s.scheduler == name);
    let columns = CONTENDERS.iter().filter(|one| one.role != Role::Variant && ran(one.name));
    let names: Vec<&str> = columns.map(|one| one.name).collect();
    let line = |row: &rows::Row| {
        let cells: Vec<String> =
            names.iter().map(|name| cell(row.summary(results, name))).collect();
        if cells.iter().all(String::is_empty) {
            return None;
        }
        let ratio = row.median(results, NOW).zip(row.best_peer(results));
        let verdict = match row.verdict(results) {
            Some((verdict, ratio)) => {
                let ratio = ratio.map_or(String::new(), |ratio| format!(" ({})", number(ratio)));
                match verdict {
                    Verdict::Met => format!("met{ratio}"),
                    Verdict::Missed => format!("MISSED{ratio}"),
                    Verdict::Unsure => format!("too few boots{ratio}"),
                }
            }
            None => String::new(),
        };
        let ratio = ratio.filter(|(_, best)| *best > 0.0).map(|(ours, best)| number(ours / best));
        let label = vec![format!("{} {}", row.workload, row.label)];
        Some([label, cells, vec![ratio.unwrap_or_default(), row.goal(results), verdict]].concat())
    };
    let heading = [&[""], &names[..], &["now ÷ best", "target", ""]].concat();
    let lines = ROWS.iter().filter(|row| row.mode == mode).filter_map(line).collect();
    section(title, heading, lines) + &footnote(results, mode, &names)
}

fn clock_study(results: &Results) -> String {
    let line = |(mode, label): (Mode, &str)| {
        let get = |name, figure| results.summary(mode, "perf-messaging", name, figure);
        let [auto, ktime] = ["clock-auto", "clock-ktime"].map(|name| get(name, "reads"));
        let fewer = auto.ok().zip(ktime.ok()).map(|(a, k)| 100.0 * (1.0 - a.median / k.median));
        vec![
            label.into(),
            cell(auto),
            cell(ktime),
            fewer.map(number).unwrap_or_default(),
            cell(get("clock-auto", "reads_per_switch")),
            cell(get("clock-ktime", "reads_per_switch")),
        ]
    };
    section(
        "Hardware clock reads under perf-messaging",
        vec![
            "",
            "default",
            "ktime",
            "% fewer (target 82)",
            "a switch (target 0.5)",
            "a switch, ktime",
        ],
        [(Mode::Lockstep, "eight CPUs"), (Mode::Counted, "counted"), (Mode::Real, "real time")]
            .map(line)
            .into(),
    )
}

fn lazy_study(results: &Results) -> String {
    let in_lockstep = results.samples.iter().any(|sample| sample.mode == Mode::Lockstep);
    let (one, several) =
        if in_lockstep { (Mode::Lockstep, Mode::Lockstep) } else { (Mode::Counted, Mode::Real) };
    let columns = [
        (one, "pinned", "mean", "pinned mean, µs"),
        (one, "pinned", "p50", "p50"),
        (one, "pinned", "p99", "p99"),
        (one, "syscalls", "p99", "syscalls p99, µs"),
        (several, "hogs", "switches", "hogs, switches/s"),
        (several, "remote", "p50", "remote p50, µs"),
        (several, "remote", "interrupts", "remote, interrupts a wake-up"),
    ];
    let native = columns.iter().find_map(|(mode, workload, ..)| {
        results.summary(*mode, workload, "lazy", "native_lazy").ok()
    });
    let Some(native) = native else {
        return String::new();
    };
    let line = |name: &str| {
        let cells = columns
            .map(|(mode, workload, figure, _)| cell(results.summary(mode, workload, name, figure)));
        [&[if name == NOW { "auto" } else { name }.into()], &cells[..]].concat()
    };
    section(
        &format!(
            "Each --preempt mode, with lazy preemption {}",
            if native.median > 0.0 { "native" } else { "as the fallback" }
        ),
        [&[""], &columns.map(|column| column.3)[..]].concat(),
        [EEVDF, NOW, "immediate", "lazy", "off"].map(line).into(),
    )
}

fn heap_study(results: &Results) -> String {
    let line = |samples: &[crate::results::HeapSample]| {
        let cells =
            samples.iter().map(|s| [s.ours_ns, s.swapping_ns, s.scan_ns].map(number).join(" / "));
        std::iter::once(samples[0].cpus.to_string()).chain(cells).collect()
    };
    section(
        "The CPU heap: ours / swapping / scan, ns for an operation and a find",
        vec!["CPUs", "1K operations", "10K", "100K"],
        results.heap.chunk_by(|a, b| a.cpus == b.cpus).map(line).collect(),
    )
}

fn kernel(results: &Results) -> String {
    let hz = results.hz.map(|hz| format!(" at {hz} Hz"));
    format!("Linux {}{}", results.kernel, hz.unwrap_or_default())
}

fn preamble(results: &Results) -> String {
    let rounds = results.samples.iter().map(|sample| sample.round + 1).max().unwrap_or(0);
    let mut lines = vec![format!("{}, on {}.", kernel(results), results.host_cpu)];
    if results.samples.iter().any(|sample| sample.mode == Mode::Real) {
        lines.push(format!("Real time by {}.", results.platform));
    }
    lines.push(format!("Medians of up to {rounds} boot(s), ± half their range."));
    let versions: Vec<_> = results.versions.iter().map(|(name, v)| format!("{name} {v}")).collect();
    if !versions.is_empty() {
        lines.push(format!("Versions: {}.", versions.join(", ")));
    }
    let reasons = results.samples.iter().filter_map(|sample| match &sample.outcome {
        Outcome::Skipped(reason) => Some(format!("Skipped: {reason}.")),
        _ => None,
    });
    lines.extend(reasons.collect::<BTreeSet<_>>());
    lines.join("\n") + "\n"
}

pub fn tables(results: &Results) -> String {
    let elsewhere = |other| {
        comparison(other, Mode::Lockstep, &format!("Eight CPUs, under {}", kernel(other)))
            + &comparison(other, Mode::Caches, &format!("Caches, under {}", kernel(other)))
    };
    [
        standing::summary(results),
        preamble(results),
        comparison(results, Mode::Lockstep, "Eight CPUs"),
        comparison(results, Mode::Wide, "32 CPUs with four caches"),
        comparison(results, Mode::Programs, "Real programs, four CPUs"),
        comparison(results, Mode::Reports, "From public reports, four CPUs at 4 ns an instruction"),
        comparison(results, Mode::Four, "From public reports, four CPUs at 2 ns"),
        comparison(results, Mode::Sixteen, "Neighbours: 16 CPUs with four caches"),
        comparison(results, Mode::Tickless, "Neighbours: seven of eight CPUs tickless"),
        comparison(results, Mode::Fifo, "Neighbours: a real-time task"),
        comparison(results, Mode::Caches, "Caches: eight CPUs on two dies"),
        comparison(results, Mode::Calls, "One pair on four idle CPUs"),
        comparison(results, Mode::Clocks, "Clocks: eight CPUs under schedutil"),
        comparison(results, Mode::Siblings, "Siblings: four cores of two threads"),
        comparison(results, Mode::Nodes, "Two nodes of four cores of two threads"),
        comparison(results, Mode::Large, "64 CPUs with eight caches, on two nodes"),
        results.others.iter().map(elsewhere).collect(),
        comparison(results, Mode::Counted, "One CPU at 8 ns an instruction"),
        comparison(results, Mode::Real, "Real time"),
        clock_study(results),
        lazy_study(results),
        heap_study(results),
    ]
    .concat()
}

/// Writes `results.json` and the charts into a directory, and returns the names of the charts.
pub fn write(results: &Results, directory: &Path) -> Result<Vec<&'static str>> {
    std::fs::create_dir_all(directory)?;
    results.save(&directory.join("results.json"))?;
    charts::draw_all(results, directory)
}
