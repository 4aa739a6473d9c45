// SPDX-License-Identifier: GPL-2.0-only
//! `--waits`.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;

use super::client::Client;
use super::waits::Filter;
use super::{Stats, Wait};
use crate::cli::Opts;
use crate::text::{self, COLUMNS, duration};
use crate::{cgroups, intf, names};

const INDENT: &str = "        ";
/// A name with many escapes must leave room for its cgroup.
const WIDEST_NAME: usize = 20;
const MOST_THREADS_NAMED: usize = 3;

/// `words`, and as much of `cgroup` as fits on the line.
fn ending_in(words: String, cgroup: &str) -> String {
    let room = COLUMNS.saturating_sub(console::measure_text_width(&words));
    words + &names::short(cgroup, room)
}

fn task(name: &str, pid: u32) -> String {
    format!("{}[{pid}]", text::tail(name, WIDEST_NAME))
}

fn explain(wait: &Wait) -> String {
    let reason = match (wait.reason.as_str(), &wait.limited_by) {
        ("over_share", _) => {
            let [used, due, span] = [wait.used_us, wait.due_us, wait.span_us].map(duration);
            &format!("over its share: used {used} of {span}, due {due}")
        }
        ("throttled", Some(limiter)) => {
            return ending_in(format!("{INDENT}throttled by cpu.max of "), limiter);
        }
        ("throttled", None) => "throttled by cpu.max",
        ("pinned", _) => "pinned to a busy CPU",
        ("realtime", _) => "behind a real-time task",
        ("policy", _) => "batch or idle policy",
        ("busy", _) if wait.observed => "other tasks had the CPU",
        ("busy", _) if wait.behind_over_share => {
            "within its share, behind a task that was over its own"
        }
        ("busy", _) => "within its share, with no CPU to take",
        (other, _) => other,
    };
    format!("{INDENT}{reason}")
}

fn figures([wait, times, ended, cpu]: [&str; 4]) -> String {
    format!("{wait:>7} {times:>5} {ended:12} {cpu:>3} ")
}

fn lines(wait: &Wait, zone: &TimeZone) -> Vec<String> {
    let ended = wait.ended_at.parse().map(|at: jiff::Timestamp| at.to_zoned(zone.clone()));
    let ended = ended.map(|at| at.strftime("%T%.3f").to_string()).unwrap_or_default();
    let figures =
        figures([&duration(wait.wait_us), &wait.count.to_string(), &ended, &wait.cpu.to_string()]);
    let own = format!("{figures}{} in ", task(&wait.task, wait.pid));
    let mut lines = vec![ending_in(own, &wait.cgroup), explain(wait)];
    if wait.behind_pid != 0 {
        let relation = if wait.reason == "throttled" { "spent most by" } else { "behind" };
        let words = format!("{INDENT}{relation} {} in ", task(&wait.behind, wait.behind_pid));
        lines.push(ending_in(words, &wait.behind_cgroup));
    }
    lines.extend(wait.waker_pid.map(|pid| match pid {
        0 => format!("{INDENT}woken by an interrupt"),
        pid => format!("{INDENT}woken by {}", task(&wait.waker, pid)),
    }));
    lines
}

/// The threads that the filter asks for, and that the kernel's real-time classes schedule.
fn real_time_threads(filter: &Filter) -> Result<Vec<String>> {
    let policies = [libc::SCHED_FIFO, libc::SCHED_RR, libc::SCHED_DEADLINE].map(|n| Some(n as u32));
    let processes = procfs::process::all_processes()?.flatten();
    let threads = processes.flat_map(|process| process.tasks()).flatten().flatten();
    let stats =
        threads.flat_map(|thread| thread.stat()).filter(|stat| policies.contains(&stat.policy));
    let wanted = |stat: &procfs::process::Stat| {
        let pid = stat.pid as u32;
        cgroups::of_task(pid).is_ok_and(|cgroup| filter.admits(pid, &cgroup))
    };
    let name =
        |stat: procfs::process::Stat| task(&text::printable(stat.comm.as_bytes()), stat.pid as u32);
    Ok(stats.filter(wanted).map(name).collect())
}

/// Silence about them would pass for an all-clear. Returns whether there are any.
fn warn_of_real_time(filter: &Filter) -> Result<bool> {
    let threads = real_time_threads(filter)?;
    if !threads.is_empty() {
        let more = threads.len().saturating_sub(MOST_THREADS_NAMED);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        log::warn!(
            "scx_now does not schedule real-time threads, and cannot see their waits:\n{}{more}\n\
             Use `perf sched record` and then `perf sched latency` for them.",
            threads[..threads.len().min(MOST_THREADS_NAMED)].join(", ")
        );
    }
    Ok(!threads.is_empty())
}

fn print_table(waits: &[Wait], lost: u64) -> Result<()> {
    let (mut out, zone) = (std::io::stdout().lock(), TimeZone::system());
    writeln!(out, "{}TASK", figures(["WAIT", "TIMES", "ENDED", "CPU"]))?;
    let first_turn = waits.iter().position(|wait| wait.ordinary_turn);
    for (index, wait) in waits.iter().enumerate() {
        if Some(index) == first_turn {
            writeln!(out, "\nBusy tasks, waiting for their next slice:")?;
        }
        writeln!(out, "{}", lines(wait, &zone).join("\n"))?;
    }
    if lost > 0 {
        writeln!(out, "\n{lost} long waits were lost since scx_now started.")?;
    }
    Ok(())
}

pub fn show(mut client: Client, opts: &Opts) -> Result<()> {
    let named = opts.cgroup.as_ref().map(Path::new);
    let found = named.map(names::find_cgroup).transpose()?.flatten();
    let filter = Filter {
        // One that has gone may still have recent waits.
        cgroup: found.as_deref().or(named).map(From::from),
        pids: opts.pid.as_deref().map(names::find_pids).transpose()?.unwrap_or_default(),
        since: opts.since,
    };
    let waits: Vec<Wait> = client.ask("waits", Some(serde_json::to_string(&filter)?))?;
    if waits.is_empty() {
        if let (Some(named), None) = (named, found) {
            return Err(names::no_cgroup(named));
        }
        if let [pid] = filter.pids[..] {
            ensure!(
                Path::new(&format!("/proc/{pid}")).exists(),
                "there is no task {pid}, nor any recent wait of one; give --pid a number from `ps`"
            );
        }
    }
    let narrowed = named.is_some() || opts.pid.is_some();
    let some_unseen = narrowed && warn_of_real_time(&filter)?;
    let mut out = std::io::stdout();
    if opts.json {
        return waits
            .iter()
            .try_for_each(|wait| Ok(writeln!(out, "{}", serde_json::to_string(wait)?)?));
    }
    if waits.is_empty() {
        let (least, span) = (duration(intf::limits_LONG_WAIT_US.into()), filter.seconds());
        let which = match (some_unseen, narrowed) {
            (true, _) => "other such task",
            (_, true) => "such task",
            _ => "task that is not real-time",
        };
        return Ok(writeln!(out, "No {which} has waited {least} or more in the last {span}s.")?);
    }
    print_table(&waits, client.ask::<Stats>("totals", None)?.waits_lost)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_fits_80_columns_whatever_its_names() {
        let (name, cgroup) = (r"\u{1b}".repeat(15), "/長い名前".repeat(40));
        let wait = Wait {
            wait_us: 999_900.0,
            ended_at: "2026-01-02T03:04:05.678Z".into(),
            pid: 4_194_304,
            behind_pid: 4_194_303,
            waker_pid: Some(1),
            reason: "throttled".into(),
            limited_by: Some(cgroup.clone()),
            behind_cgroup: cgroup.clone(),
            cgroup,
            task: name.clone(),
            behind: name.clone(),
            waker: name,
            ..Wait::default()
        };
        let lines = lines(&wait, &TimeZone::UTC);
        assert!(lines.len() == 4 && lines[0].contains(" 03:04:05.678 "), "{lines:?}");
        assert!(lines.iter().all(|line| console::measure_text_width(line) <= 80), "{lines:?}");
    }
}
