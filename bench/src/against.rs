// SPDX-License-Identifier: GPL-2.0-only
//! `--against`: this tree's scheduler and another, in the same boots, until each row is clear.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::contenders::{BASE, NOW};
use crate::guest::Kernel;
use crate::plan::Plan;
use crate::report::rows::{ROWS, Row};
use crate::report::{cell, number, section};
use crate::results::{Outcome, Results};
use crate::runner::Runner;

/// Two guests run at a time.
const BOOTS_A_STEP: usize = 2;
/// A smaller difference gets no verdict, however sure it is.
const SMALLEST_CHANGE: f64 = 0.03;
/// Student's t for 1 to 5 degrees of freedom, which chance exceeds once in 50 times. A row is
/// looked at up to three times, so equal schedulers get a verdict in at most 6 rows of 100.
const STUDENT: [f64; 5] = [31.82, 6.97, 4.54, 3.75, 3.37];
pub const MOST_BOOTS: usize = STUDENT.len() + 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Better,
    Worse,
    /// Any difference is too small to matter.
    Same,
    /// More boots might tell.
    Unclear,
}

/// Each of `gains` is one boot's ratio, with more than 1 for better. Returns their geometric mean.
pub fn judge(gains: &[f64]) -> (f64, Verdict) {
    let logs: Vec<f64> = gains.iter().map(|gain| gain.ln()).collect();
    let count = logs.len() as f64;
    let mean = logs.iter().sum::<f64>() / count;
    let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let Some(freedom) = logs.len().checked_sub(2) else { return (mean.exp(), Verdict::Unclear) };
    let margin = STUDENT[freedom.min(STUDENT.len() - 1)] * (variance / count).sqrt();
    let verdict = match mean.abs() > margin.max(SMALLEST_CHANGE) {
        true if mean > 0.0 => Verdict::Better,
        true => Verdict::Worse,
        false if logs.iter().all(|log| log.abs() <= SMALLEST_CHANGE) => Verdict::Same,
        false => Verdict::Unclear,
    };
    (mean.exp(), verdict)
}

/// The gain in each boot that has a figure for both.
fn gains(results: &Results, row: &Row) -> Vec<f64> {
    let figure = |scheduler: &str, round: usize| {
        let key = (row.mode, row.workload, scheduler, round);
        let mut samples = results.samples.iter();
        match &samples.find(|s| (s.mode, &*s.workload, &*s.scheduler, s.round) == key)?.outcome {
            Outcome::Figures(figures) => figures.get(row.figure).copied(),
            _ => None,
        }
    };
    (0..MOST_BOOTS)
        .filter_map(|round| row.gain(figure(NOW, round)?, figure(BASE, round)?))
        .collect()
}

pub fn run(kernel: &Kernel, plan: &Plan, base: &Path, boots: usize) -> Result<Results> {
    let plan = Plan { schedulers: vec![NOW.into(), BASE.into()], rounds: boots, ..plan.clone() };
    let mut results = Results::on(Some(kernel))?;
    let turns = plan.turns();
    ensure!(!turns.is_empty(), "these filters leave nothing to run; drop one");
    for step in 0..boots.div_ceil(BOOTS_A_STEP) {
        let is_unclear = |row: &&Row| {
            let gains = gains(&results, row);
            !gains.is_empty() && judge(&gains).1 == Verdict::Unclear
        };
        let unclear: BTreeSet<_> =
            ROWS.iter().filter(is_unclear).map(|row| (row.mode, row.workload)).collect();
        let mut turns = turns.clone();
        turns.retain_mut(|turn| {
            let mode = turn.mode;
            turn.workloads.retain(|name| step == 0 || unclear.contains(&(mode, name)));
            turn.round / BOOTS_A_STEP == step && !turn.workloads.is_empty()
        });
        let runner = Runner::new(Some(kernel.clone()), turns, Some(base))?;
        runner.run()?;
        results.samples.extend(runner.into_samples());
    }
    Ok(results)
}

pub fn table(results: &Results, revision: &str) -> String {
    let line = |row: &Row| {
        let (gains, sides) = (gains(results, row), [NOW, BASE].map(|s| row.summary(results, s)));
        if sides == [Err(""); 2] {
            return None;
        }
        let (gain, verdict) = judge(&gains);
        let verdict = match verdict {
            Verdict::Better => "better",
            Verdict::Worse => "WORSE",
            Verdict::Same | Verdict::Unclear => "too close to tell",
        };
        let mut cells = vec![row.name(), cell(sides[0]), cell(sides[1])];
        cells.extend(match gains.len() {
            0 => Default::default(),
            boots => [number(gain), boots.to_string(), verdict.into()],
        });
        Some(cells)
    };
    section(
        &format!("This tree against {revision}; a ratio above 1 is better"),
        vec!["", "this tree", revision, "ratio", "boots", ""],
        ROWS.iter().filter_map(line).collect(),
    )
}
