// SPDX-License-Identifier: GPL-2.0-only
//! The few narrow tables that `docs/benchmarks.md` has. `results.json` beside it has the rest.

use std::cmp::Ordering;
use std::path::Path;

use anyhow::{Context, Result};

use super::rows::{ROWS, Row};
use super::{cell, preamble, section, standing, write};
use crate::contenders::{EEVDF, NOW};
use crate::plan::HEADLINE;
use crate::results::{Mode, Results};
use crate::workloads::{programs, switchers};

const BEGIN: &str = "<!-- The rest is written by `make bench-docs`. -->\n";

fn table<'a>(results: &Results, title: &str, rows: impl Iterator<Item = &'a Row>) -> String {
    let line = |row: &Row| {
        let [ours, theirs] = [NOW, EEVDF].map(|name| cell(row.summary(results, name)));
        let medians = row.median(results, NOW).zip(row.median(results, EEVDF));
        vec![row.name(), ours, theirs, medians.map(|(a, b)| row.in_words(a, b)).unwrap_or_default()]
    };
    section(title, vec!["", "scx_now", "EEVDF", "beside EEVDF"], rows.map(line).collect())
}

fn tables(results: &Results) -> String {
    let is_headline = |row: &&Row| {
        [Mode::Lockstep, Mode::Caches].contains(&row.mode) && HEADLINE.contains(&row.workload)
    };
    let is_program = |row: &&Row| {
        let mut all = programs::WORKLOADS.iter().chain(switchers::WORKLOADS);
        row.mode != Mode::Real && all.any(|(name, _)| *name == row.workload)
    };
    let is_large = |row: &&Row| row.mode == Mode::Nodes || row.workload == "pod";
    // These would lengthen the page by half, and `--from` prints them.
    let is_shown = |row: &&Row| {
        !(row.workload.contains("-units") && ["moves", "interrupts"].contains(&row.figure))
    };
    let worse = standing::ratios(results).into_iter().filter(|it| it.standing == Ordering::Less);
    let worse = worse.filter_map(|it| ROWS.iter().find(|row| row.name() == it.name));
    [
        standing::summary(results),
        preamble(results),
        table(results, "Headline rows", ROWS.iter().filter(is_headline)),
        table(results, "Real programs", ROWS.iter().filter(is_program).filter(is_shown)),
        table(results, "Large machines", ROWS.iter().filter(is_large)),
        table(
            results,
            "The other rows that are worse",
            worse.filter(|row| !is_headline(row) && !is_program(row) && !is_large(row)),
        ),
    ]
    .concat()
}

/// Replaces the generated end of `benchmarks.md`, and the files in `bench/` beside it.
pub fn update_docs(results: &Results, docs: &Path) -> Result<()> {
    let page = docs.join("benchmarks.md");
    let old = std::fs::read_to_string(&page)
        .with_context(|| format!("cannot read {}", page.display()))?;
    let (prose, _) = old.split_once(BEGIN).context("benchmarks.md has lost its marker")?;
    let charts = write(results, &docs.join("bench"))?;
    let links = Vec::from_iter(charts.iter().map(|chart| format!("[{chart}](bench/{chart}.svg)")));
    Ok(std::fs::write(
        page,
        format!("{prose}{BEGIN}\n{}\nCharts: {}.\n", tables(results), links.join(", ")),
    )?)
}
