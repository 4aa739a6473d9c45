// SPDX-License-Identifier: GPL-2.0-only
//! `--top`.

use std::cmp::Reverse;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use console::Term;
use serde::{Deserialize, Serialize};

use super::client;
use super::histogram::percentile_us;
use super::services::{Service, Services};
use super::waits::{REASONS, THROTTLED};
use crate::text::duration;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// The tasks of one cgroup, and of any that are folded into it.
#[derive(Debug, Deserialize, Serialize)]
pub struct TopRow {
    /// Escaped.
    pub cgroup: String,
    pub folded: u64,
    pub used_cpus: f64,
    pub entitled_cpus: f64,
    pub wakeups: u64,
    pub wait_p50_us: f64,
    pub wait_p99_us: f64,
    /// Added up over its tasks.
    pub throttled_us: f64,
    /// For most of the time that its tasks waited, if they did.
    pub reason: Option<String>,
}

/// One refresh. The cgroups that lost most time after wake-ups or to a quota come first.
#[derive(Debug, Deserialize, Serialize)]
pub struct Top {
    pub seconds: f64,
    pub cgroups: Vec<TopRow>,
}

/// What each cgroup's own tasks did between two readings.
fn own_parts(earlier: &Services, later: &Services) -> Vec<Service> {
    let since = |service: &Service| {
        let before = earlier.cgroups.iter().find(|before| before.id == service.id)?;
        let mut span = service.clone();
        span.subtract(before);
        span.own_reports = span.own_reports.saturating_sub(before.own_reports);
        Some(span)
    };
    let wholes: Vec<Service> = later.cgroups.iter().filter_map(since).collect();
    let mut parts = wholes.clone();
    for part in &mut parts {
        let id = part.id;
        wholes.iter().filter(|child| child.parent == id).for_each(|child| part.subtract(child));
    }
    parts.retain(|part| part.own_reports > 0 || (part.folded > 0 && part.ran_ns > 0));
    parts
}

impl Top {
    fn between(earlier: &Services, later: &Services) -> Self {
        let seconds = later.seconds - earlier.seconds;
        let mut parts = own_parts(earlier, later);
        parts.sort_by_key(|part| {
            Reverse((part.wake_wait_ns.max(part.waited_ns[THROTTLED]), part.ran_ns))
        });
        let row = |part: Service| {
            let (waits, reasons) = (part.histogram(), part.waited_ns.into_iter().zip(REASONS));
            TopRow {
                folded: part.folded,
                used_cpus: part.ran_ns as f64 / 1e9 / seconds,
                entitled_cpus: part.own_entitled_cpus,
                wakeups: waits.iter().sum(),
                wait_p50_us: percentile_us(&waits, 0.5),
                wait_p99_us: percentile_us(&waits, 0.99),
                throttled_us: part.waited_ns[THROTTLED] as f64 / 1e3,
                // Every wake-up takes some microseconds, which is no waiting to speak of.
                reason: reasons
                    .max()
                    .filter(|(ns, _)| *ns as f64 > seconds * 1e6)
                    .map(|(_, why)| why.into()),
                cgroup: part.cgroup,
            }
        };
        Self { seconds, cgroups: parts.into_iter().map(row).collect() }
    }

    /// At most `height` lines of `width` columns. A long path loses its beginning.
    fn lines(&self, height: usize, width: usize) -> Vec<String> {
        let line = |[used, due, wakeups, p50, p99, throttled, reason, cgroup]: [&str; 8]| {
            let figures = format!(
                "{used:>6} {due:>6} {wakeups:>6} {p50:>7} {p99:>7} {throttled:>9} {reason:10} "
            );
            let excess = (figures.len() + cgroup.chars().count()).saturating_sub(width);
            let name = match excess {
                0 => cgroup.into(),
                _ => "…".chars().chain(cgroup.chars().skip(excess + 1)).collect::<String>(),
            };
            console::truncate_str(&(figures + &name), width, "").into_owned()
        };
        let row = |row: &TopRow| {
            let wait = |us| if row.wakeups > 0 { duration(us) } else { "-".into() };
            let folded = if row.folded > 0 { format!(" (+{})", row.folded) } else { String::new() };
            line([
                &format!("{:.2}", row.used_cpus),
                &format!("{:.2}", row.entitled_cpus),
                &format!("{:.0}", row.wakeups as f64 / self.seconds),
                &wait(row.wait_p50_us),
                &wait(row.wait_p99_us),
                &if row.throttled_us > 0.0 { duration(row.throttled_us) } else { "-".into() },
                row.reason.as_deref().unwrap_or("-"),
                &(row.cgroup.clone() + &folded),
            ])
        };
        let heading =
            line(["CPUS", "SHARE", "WAKE/S", "P50", "P99", "THROTTLED", "REASON", "CGROUP"]);
        std::iter::once(heading).chain(self.cgroups.iter().map(row)).take(height).collect()
    }

    fn print(&self, json: bool) -> Result<()> {
        let mut out = std::io::stdout().lock();
        match Term::stdout().size_checked() {
            _ if json => writeln!(out, "{}", serde_json::to_string(self)?)?,
            Some((height, width)) => {
                let lines = self.lines(usize::from(height) - 1, width.into());
                writeln!(out, "{CLEAR_SCREEN}{}", lines.join("\n"))?;
            }
            None => writeln!(out, "{}\n", self.lines(usize::MAX, usize::MAX).join("\n"))?,
        }
        Ok(())
    }
}

pub fn show(interval: Duration, json: bool) -> Result<()> {
    let mut last: Option<Services> = None;
    client::follow("cgroups", interval, |now| match (std::mem::replace(&mut last, now), &last) {
        (Some(earlier), Some(later)) if later.seconds > earlier.seconds => {
            Top::between(&earlier, later).print(json)
        }
        _ => Ok(()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_fits_any_terminal_and_keeps_the_end_of_a_path() {
        let row = |_| TopRow {
            cgroup: "/kubepods.slice/kubepods-burstable.slice/pod/web.scope".into(),
            folded: 0,
            used_cpus: 100.0,
            entitled_cpus: 0.5,
            wakeups: 10,
            wait_p50_us: 12.0,
            wait_p99_us: 48_000.0,
            throttled_us: 0.0,
            reason: Some("over_share".into()),
        };
        let top = Top { seconds: 1.0, cgroups: (0..50).map(row).collect() };
        for width in [1, 40, 80, 200] {
            let lines = top.lines(23, width);
            assert!(lines.len() == 23 && lines.iter().all(|line| line.chars().count() <= width));
            assert_eq!(lines[1].ends_with("/web.scope"), width >= 80);
        }
    }
}
