// SPDX-License-Identifier: GPL-2.0-only
//! The one sentence with which a comparison ends.

use super::report::{Row, Verdict, WALL_TIME};
use crate::names;

const WIDEST_CGROUP: usize = 40;

/// What changed most among the rows with this verdict, as in "the wait p99 of /web (2.0ms to 52us)".
fn greatest(rows: &[Row], verdict: Verdict) -> Option<String> {
    let factor = |row: &&Row| (row.scx_now.median / row.kernel.median).ln().abs();
    // A cgroup says more than the machine does, and a command's wall time more than either.
    let weight = |row: &&Row| (row.measure == WALL_TIME, row.cgroup.is_some());
    let rows = rows.iter().filter(|row| row.verdict == Some(verdict));
    let row =
        rows.max_by(|a, b| weight(a).cmp(&weight(b)).then(factor(a).total_cmp(&factor(b))))?;
    let scope = match &row.cgroup {
        _ if row.measure == WALL_TIME => "the command".into(),
        Some(cgroup) => names::short(cgroup, WIDEST_CGROUP),
        None => "the machine".into(),
    };
    let [before, after] = [&row.kernel, &row.scx_now].map(|side| (row.how.show)(side.median));
    Some(format!("the {} of {scope} ({before} to {after})", row.how.noun))
}

pub fn of(rows: &[Row], other: &str, idle: bool) -> String {
    if idle {
        return "There was no load, so start the work that you care about and compare again."
            .into();
    }
    // With a command, its wall time is the question that was asked.
    let wall_time = rows.iter().position(|row| row.measure == WALL_TIME);
    let rows = wall_time.map_or(rows, |index| &rows[index..=index]);
    match [Verdict::Better, Verdict::Worse].map(|verdict| greatest(rows, verdict)) {
        [Some(gain), None] => {
            format!("Use scx_now: it improved {gain}, and nothing that counts got worse.")
        }
        [None, Some(loss)] => {
            format!("Keep {other}: scx_now worsened {loss}, and improved nothing that counts.")
        }
        [Some(gain), Some(loss)] => {
            format!("Use scx_now only if {gain} matters more to you than {loss}.")
        }
        [None, None] => {
            format!("Keep {other}, or compare for longer: scx_now made no clear difference.")
        }
    }
}
