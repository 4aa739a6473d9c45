// SPDX-License-Identifier: GPL-2.0-only
//! `--top`.

use std::cmp::Reverse;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use console::Term;
use serde::{Deserialize, Serialize};

use super::client::{self, Client};
use super::histogram::percentile_us;
use super::services::{Service, Services};
use super::waits::{REASONS, THROTTLED};
use crate::cli::Opts;
use crate::text::{self, COLUMNS, duration};
use crate::{cgroups, names};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
/// With 13 digits of a container's id, it just fits 80 columns.
const WIDEST_PROCESS: usize = 10;
/// Tasks that run for less than this between sleeps are serving requests, so all their waits count.
const LONGEST_REQUEST_NS: u64 = 20_000_000;
/// A cgroup is slow if its tasks lose this part of the time, and this much for each wake-up.
const SLOW_PART: f64 = 0.01;
const SLOW_WAIT_NS: u64 = 100_000;

/// The tasks of one cgroup, and of any that are folded into it.
#[derive(Debug, Deserialize, Serialize)]
pub struct TopRow {
    /// Escaped.
    pub cgroup: String,
    /// The first process of a container.
    pub process: Option<String>,
    pub folded: u64,
    pub used_cpus: f64,
    pub entitled_cpus: f64,
    pub wakeups: u64,
    pub wait_p50_us: f64,
    pub wait_p99_us: f64,
    /// Added up over its tasks.
    pub throttled_us: f64,
    /// Of the time that its tasks ran or were throttled, the part that they were throttled.
    pub throttled_part: f64,
    /// For most of the time that its tasks waited, if they did.
    pub reason: Option<String>,
    /// The cgroup whose quota ran out, if it was throttled.
    pub limited_by: Option<String>,
    /// The cgroup under that quota which used most CPU time.
    pub spent_most_by: Option<String>,
}

impl TopRow {
    /// It has used up a quota itself, which is probably what the quota is for.
    fn is_capped(&self) -> bool {
        self.reason.as_deref() == Some(REASONS[THROTTLED])
            && self.spent_most_by.as_ref() == Some(&self.cgroup)
    }
}

/// One refresh. Slow services come first, then cgroups that use up a quota, and then the rest.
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
        let parts = own_parts(earlier, later);
        let spender = |limiter: &String| {
            let under = parts.iter().filter(|part| Path::new(&part.cgroup).starts_with(limiter));
            under.max_by_key(|part| part.ran_ns).map(|part| part.cgroup.clone())
        };
        let row = |part: &Service| {
            let (waits, reasons) = (part.histogram(), part.waited_ns.into_iter().zip(REASONS));
            let limiter = later.cgroups.iter().find(|limiter| limiter.id == part.limiter);
            let limiter = limiter.filter(|_| part.waited_ns[THROTTLED] > 0);
            let limited_by = limiter.map(|limiter| limiter.cgroup.clone());
            TopRow {
                process: part.process.clone(),
                folded: part.folded,
                used_cpus: part.ran_ns as f64 / 1e9 / seconds,
                entitled_cpus: part.own_entitled_cpus,
                wakeups: waits.iter().sum(),
                wait_p50_us: percentile_us(&waits, 0.5),
                wait_p99_us: percentile_us(&waits, 0.99),
                throttled_us: part.waited_ns[THROTTLED] as f64 / 1e3,
                throttled_part: part.waited_ns[THROTTLED] as f64
                    / (part.waited_ns[THROTTLED] + part.ran_ns).max(1) as f64,
                // Every wake-up takes some microseconds, which is no waiting to speak of.
                reason: reasons
                    .max()
                    .filter(|(ns, _)| *ns as f64 > seconds * 1e6)
                    .map(|(_, why)| why.into()),
                spent_most_by: limited_by.as_ref().and_then(spender),
                limited_by,
                cgroup: part.cgroup.clone(),
            }
        };
        let mut rows: Vec<_> = parts.iter().map(|part| (part, row(part))).collect();
        rows.sort_by_key(|(part, row)| {
            let is_service = part.ran_ns < row.wakeups * LONGEST_REQUEST_NS;
            let lost_ns = match is_service {
                true => part.waited_ns.iter().sum(),
                false => part.wake_wait_ns.max(part.waited_ns[THROTTLED]),
            };
            let is_slow =
                lost_ns as f64 > SLOW_PART * seconds * 1e9 && lost_ns > row.wakeups * SLOW_WAIT_NS;
            Reverse((is_slow && !row.is_capped(), is_slow, lost_ns, part.ran_ns))
        });
        Self { seconds, cgroups: rows.into_iter().map(|(_, row)| row).collect() }
    }

    /// At most `height` lines of `width` columns.
    fn lines(&self, height: usize, width: usize) -> Vec<String> {
        let fit = |words: String, cgroup: &str, after: &str| {
            let cgroup = names::short(cgroup, width.saturating_sub(words.len() + after.len()));
            console::truncate_str(&(words + &cgroup + after), width, "").into_owned()
        };
        let figures = |[used, due, wakeups, p50, p99, throttled, reason]: [&str; 7]| {
            format!("{used:>5} {due:>5} {wakeups:>6} {p50:>7} {p99:>7} {throttled:>9} {reason:10} ")
        };
        let row = |row: &TopRow| {
            let wait = |us| if row.wakeups > 0 { duration(us) } else { "-".into() };
            let cpus = |cpus: f64| format!("{cpus:.*}", if cpus < 99.99 { 2 } else { 0 });
            let folded = if row.folded > 0 { format!(" (+{})", row.folded) } else { String::new() };
            let process =
                row.process.as_ref().map(|name| format!(" {}", text::tail(name, WIDEST_PROCESS)));
            let figures = figures([
                &cpus(row.used_cpus),
                &cpus(row.entitled_cpus),
                &format!("{:.0}", row.wakeups as f64 / self.seconds),
                &wait(row.wait_p50_us),
                &wait(row.wait_p99_us),
                &if row.throttled_us > 0.0 {
                    format!("{:.0}%", (100.0 * row.throttled_part).ceil())
                } else {
                    "-".into()
                },
                row.reason.as_deref().unwrap_or("-"),
            ]);
            let other = |words: &str, cgroup: &Option<String>| {
                let cgroup = cgroup.as_ref().filter(|cgroup| **cgroup != row.cgroup)?;
                Some(fit(format!("      {words} "), cgroup, ""))
            };
            let quota = [
                other("throttled by cpu.max of", &row.limited_by),
                other("spent most by", &row.spent_most_by),
            ];
            std::iter::once(fit(figures, &row.cgroup, &(process.unwrap_or_default() + &folded)))
                .chain(quota.into_iter().flatten())
        };
        let heading = figures(["CPUS", "SHARE", "WAKE/S", "P50", "P99", "THROTTLED", "REASON"]);
        let rows = self.cgroups.iter().flat_map(row);
        std::iter::once(fit(heading, "CGROUP", "")).chain(rows).take(height).collect()
    }

    /// Keeps the rows of the cgroups below `chosen`, or the row into which it is folded.
    fn narrow(&mut self, chosen: &[Vec<String>], listed: &Services) {
        let nearest = |path: &String| {
            let above =
                listed.cgroups.iter().filter(|one| Path::new(path).starts_with(&one.cgroup));
            above.map(|one| &one.cgroup).max_by_key(|cgroup| cgroup.len())
        };
        let covers = |path: &String, row: &TopRow| {
            Path::new(&row.cgroup).starts_with(path)
                || (row.folded > 0 && nearest(path) == Some(&row.cgroup))
        };
        self.cgroups
            .retain(|row| chosen.iter().all(|paths| paths.iter().any(|path| covers(path, row))));
    }

    fn print(&self, json: bool) -> Result<()> {
        let mut out = std::io::stdout().lock();
        match Term::stdout().size_checked() {
            _ if json => writeln!(out, "{}", serde_json::to_string(self)?)?,
            Some((height, width)) => {
                let lines = self.lines(usize::from(height) - 1, width.into());
                writeln!(out, "{CLEAR_SCREEN}{}", lines.join("\n"))?;
            }
            None => writeln!(out, "{}\n", self.lines(usize::MAX, COLUMNS).join("\n"))?,
        }
        Ok(())
    }
}

/// For each filter that is given, the printable paths of the cgroups that it names.
fn chosen(opts: &Opts) -> Result<Vec<Vec<String>>> {
    let by_name =
        |named: &Path| -> Result<Vec<PathBuf>> { Ok(vec![names::require_cgroup(named)?]) };
    let of_task = |pid| {
        cgroups::of_task(pid)
            .with_context(|| format!("there is no task {pid}; give --pid a number from `ps`"))
    };
    let by_task = |named: &str| names::find_pids(named)?.into_iter().map(of_task).collect();
    let filters =
        [opts.cgroup.as_ref().map(Path::new).map(by_name), opts.pid.as_deref().map(by_task)];
    let printable =
        |paths: Vec<PathBuf>| paths.iter().map(|path| cgroups::printable(path)).collect();
    filters.into_iter().flatten().map(|paths| paths.map(printable)).collect()
}

pub fn show(client: Client, interval: Duration, opts: &Opts) -> Result<()> {
    let chosen = chosen(opts)?;
    let mut last: Option<Services> = None;
    client::follow(client, "cgroups", interval, |now| {
        match (std::mem::replace(&mut last, now), &last) {
            (Some(earlier), Some(later)) if later.seconds > earlier.seconds => {
                let mut top = Top::between(&earlier, later);
                top.narrow(&chosen, later);
                top.print(opts.json)
            }
            _ => Ok(()),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_fits_any_terminal_and_keeps_the_end_of_a_path() {
        let row = |_| TopRow {
            cgroup: "/kubepods.slice/kubepods-burstable.slice/pod/web.scope".into(),
            process: None,
            folded: 0,
            used_cpus: 100.0,
            entitled_cpus: 0.5,
            wakeups: 10,
            wait_p50_us: 12.0,
            wait_p99_us: 48_000.0,
            throttled_us: 0.0,
            throttled_part: 0.0,
            reason: Some("over_share".into()),
            limited_by: Some("/kubepods.slice".repeat(9)),
            spent_most_by: None,
        };
        let top = Top { seconds: 1.0, cgroups: (0..50).map(row).collect() };
        for width in [1, 40, 80, 200] {
            let lines = top.lines(23, width);
            assert!(lines.len() == 23 && lines.iter().all(|line| line.chars().count() <= width));
            assert_eq!(lines[1].ends_with("/web.scope"), width >= 80);
        }
    }
}
