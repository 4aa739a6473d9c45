// SPDX-License-Identifier: GPL-2.0-only
//! The words with which a comparison ends. They never leave out a row that says the opposite.

use super::measures::{FIGURE, WALL_TIME};
use super::report::{Row, Verdict};
use crate::names;

const WIDEST_CGROUP: usize = 40;
/// The load has changed if one round had so many times as much as another of the same side.
const UNSTEADY: f64 = 1.5;
/// The measures of the load, each with the least spread that counts.
const LOAD: [(&str, f64); 2] = [("cpus", 0.25), ("calls_per_second", 1000.0)];

/// What changed most among the rows with this verdict, as in "the wait p99 of /web (2.0ms to 52us)".
fn greatest(rows: &[Row], verdict: Verdict, whole: &str) -> Option<String> {
    let factor = |row: &&Row| (row.scx_now.median / row.kernel.median).ln().abs();
    // A cgroup says more than the machine does, and a command more than either.
    let weight =
        |row: &&Row| (row.measure == FIGURE, row.measure == WALL_TIME, row.cgroup.is_some());
    let rows = rows.iter().filter(|row| row.verdict == Some(verdict));
    let row =
        rows.max_by(|a, b| weight(a).cmp(&weight(b)).then(factor(a).total_cmp(&factor(b))))?;
    let scope = match &row.cgroup {
        _ if [FIGURE, WALL_TIME].contains(&row.measure) => "the command".into(),
        Some(cgroup) => names::short(cgroup, WIDEST_CGROUP),
        None => whole.into(),
    };
    let [before, after] = [&row.kernel, &row.scx_now].map(|side| (row.how.show)(side.median));
    Some(format!("the {} of {scope} ({before} to {after})", row.how.noun))
}

fn unsteadiness(row: &Row) -> Option<String> {
    let (_, floor) =
        LOAD.into_iter().find(|(name, _)| *name == row.measure && row.cgroup.is_none())?;
    let sides = [&row.kernel, &row.scx_now];
    let side =
        sides.into_iter().find(|it| it.most > UNSTEADY * it.least && it.most > it.least + floor)?;
    let [least, most] = [side.least, side.most].map(row.how.show);
    Some(format!(
        "The load changed between rounds ({} went from {least} to {most} under one scheduler), so \
         compare again while it is steady.",
        row.how.title
    ))
}

/// `whole` is what the rows without a cgroup are of.
pub fn of(rows: &[Row], other: &str, whole: &str, idle: bool) -> String {
    if idle {
        return "There was no load, so start the work that you care about and compare again."
            .into();
    }
    let figure = rows.iter().find(|row| row.measure == FIGURE).and_then(|row| row.verdict);
    let changes = [Verdict::Better, Verdict::Worse].map(|verdict| greatest(rows, verdict, whole));
    let advice = match (figure, &changes) {
        (_, [None, None]) => {
            format!("Keep {other}, or compare for longer: scx_now made no clear difference.")
        }
        (Some(Verdict::Unclear), [gain, loss]) => {
            let changes = [("improved", gain), ("worsened", loss)].into_iter();
            let changes =
                changes.filter_map(|(verb, what)| Some(format!("{verb} {}", what.as_ref()?)));
            format!(
                "Keep {other}, or compare for longer: the figure of the command is too close to \
                 tell, though scx_now {}.",
                Vec::from_iter(changes).join(" and ")
            )
        }
        (_, [Some(gain), None]) => {
            format!("Use scx_now: it improved {gain}, and nothing that counts got worse.")
        }
        (_, [None, Some(loss)]) => {
            format!("Keep {other}: scx_now worsened {loss}, and improved nothing that counts.")
        }
        (Some(Verdict::Better), [Some(gain), Some(loss)]) => {
            format!("Use scx_now: it improved {gain}, though it worsened {loss}.")
        }
        (Some(Verdict::Worse), [Some(gain), Some(loss)]) => {
            format!("Keep {other}: scx_now worsened {loss}, though it improved {gain}.")
        }
        (None, [Some(gain), Some(loss)]) => {
            format!("Use scx_now only if {gain} matters more to you than {loss}.")
        }
    };
    match (rows.iter().find_map(unsteadiness), changes) {
        (Some(warning), [None, None]) => warning,
        (Some(warning), _) => format!("{advice} {warning}"),
        (None, _) => advice,
    }
}
