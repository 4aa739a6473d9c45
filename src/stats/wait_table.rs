// SPDX-License-Identifier: GPL-2.0-only
//! `--waits`.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};

use super::client::Client;
use super::waits::Filter;
use super::{Stats, Wait};
use crate::cli::Opts;
use crate::text::{self, duration};
use crate::{cgroups, intf};

const HEADING: [&str; 8] = ["WAIT", "TIMES", "AGO", "CPU", "TASK", "REASON", "BEHIND", "CGROUP"];

fn explain(wait: &Wait) -> String {
    match wait.reason.as_str() {
        "over_share" => {
            let [used, due, span] = [wait.used_us, wait.due_us, wait.span_us].map(duration);
            return format!("over its share: used {used} of {span}, due {due}");
        }
        "throttled" => "throttled by cpu.max",
        "pinned" => "pinned to a busy CPU",
        "realtime" => "behind a real-time task",
        "policy" => "batch or idle policy",
        "busy" => "no CPU to take",
        other => other,
    }
    .into()
}

fn row(wait: &Wait) -> [String; 8] {
    [
        duration(wait.wait_us),
        wait.count.to_string(),
        format!("{:.0}s", wait.seconds_ago),
        wait.cpu.to_string(),
        format!("{}[{}]", wait.task, wait.pid),
        explain(wait),
        match wait.behind_pid {
            0 => "(idle)".into(),
            pid => format!("{}[{pid}] in {}", wait.behind, wait.behind_cgroup),
        },
        wait.cgroup.clone(),
    ]
}

/// A slip of the keyboard must not pass for a service that never waits.
fn check_names(filter: &Filter) -> Result<()> {
    if let Some(named) = filter.cgroup.as_ref().map(Path::new) {
        ensure!(
            cgroups::all().values().any(|path| cgroups::is_within(path, named)),
            "there is no cgroup {}; `scx_now --top` lists the busy ones",
            cgroups::printable(named)
        );
    }
    if let Some(pid) = filter.pid {
        ensure!(
            Path::new(&format!("/proc/{pid}")).exists(),
            "there is no task {pid}, nor any recent wait of one; give --pid a number from `ps`"
        );
    }
    Ok(())
}

pub fn show(opts: &Opts) -> Result<()> {
    let filter = Filter { cgroup: opts.cgroup.clone(), pid: opts.pid, since: opts.since };
    let mut client = Client::default();
    let waits: Vec<Wait> = client.ask("waits", Some(serde_json::to_string(&filter)?))?;
    let mut out = std::io::stdout().lock();
    if waits.is_empty() {
        check_names(&filter)?;
    }
    if opts.json {
        return waits
            .iter()
            .try_for_each(|wait| Ok(writeln!(out, "{}", serde_json::to_string(wait)?)?));
    }
    if waits.is_empty() {
        let (least, span) = (duration(intf::limits_LONG_WAIT_US.into()), filter.seconds());
        let such = if filter.cgroup.is_some() || filter.pid.is_some() { "such " } else { "" };
        return Ok(writeln!(out, "No {such}task has waited {least} or more in the last {span}s.")?);
    }

    let table = text::table(HEADING, 4, waits.iter().map(row));
    let first_turn = waits.iter().position(|wait| wait.ordinary_turn).map(|index| index + 1);
    for (index, line) in table.lines().enumerate() {
        if Some(index) == first_turn {
            writeln!(out, "\nBusy tasks, waiting for their next turn:")?;
        }
        writeln!(out, "{line}")?;
    }
    let totals: Stats = client.ask("totals", None)?;
    if totals.waits_lost > 0 {
        writeln!(out, "\n{} long waits were lost since scx_now started.", totals.waits_lost)?;
    }
    Ok(())
}
