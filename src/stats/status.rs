// SPDX-License-Identifier: GPL-2.0-only
//! `--status`.

use std::io::Write;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::{Maps, Origin, Stats, socket};
use crate::history::{History, LastExit};
use crate::{kernel, text};

#[derive(Deserialize, Serialize)]
pub struct Status {
    running: bool,
    version: String,
    uptime_seconds: u64,
    /// As `--power` has it.
    power: String,
    saving_power: bool,
    /// Each as a phrase with its count.
    degraded: Vec<String>,
    /// Its command line, escaped.
    #[serde(default)]
    options: Vec<String>,
    last_exit: Option<LastExit>,
    #[serde(default)]
    ejections: u64,
}

impl Status {
    pub(super) fn read(maps: &Maps) -> Result<Self> {
        let Origin::Scheduler { power, saving_power, .. } = &maps.origin else {
            bail!("it only observes");
        };
        let (stats, history) = (Stats::read(maps)?, History::read());
        let faults = [
            (stats.degraded, "failures were worked around; the log names them"),
            (stats.cgroups_untracked, "times a cgroup could not be tracked"),
            (stats.cgroups_unlisted, "times a cgroup was left out of --top and the metrics"),
            (stats.quota_overruns, "times a quota was so small that the watchdog had to be served"),
        ];
        let faults = faults.into_iter().filter(|(count, _)| *count > 0);
        Ok(Self {
            running: true,
            version: crate::VERSION.into(),
            uptime_seconds: stats.seconds as u64,
            power: power.to_possible_value().map(|mode| mode.get_name().into()).unwrap_or_default(),
            saving_power: saving_power.load(Ordering::Relaxed),
            degraded: faults.map(|(count, words)| format!("{count} {words}")).collect(),
            options: std::env::args_os()
                .skip(1)
                .map(|arg| text::printable(arg.as_encoded_bytes()))
                .collect(),
            last_exit: history.last_exit(true),
            ejections: history.ejections,
        })
    }
}

fn write_history(out: &mut impl Write, last_exit: Option<&LastExit>, ejections: u64) -> Result<()> {
    if let Some(LastExit { reason, at }) = last_exit {
        let at = at.as_ref().map(|at| format!(", at {at}")).unwrap_or_default();
        writeln!(out, "last exit: {reason}{at}\nejections: {ejections}")?;
    }
    Ok(())
}

/// Fails unless scx_now is running.
pub fn show(json: bool) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let running = kernel::attached_scheduler().is_some_and(|name| kernel::is_own(&name));
    if !running {
        let history = History::read();
        let (last_exit, ejections) = (history.last_exit(false), history.ejections);
        match json {
            true => writeln!(
                out,
                "{}",
                serde_json::json!({ "running": false, "last_exit": last_exit, "ejections": ejections })
            )?,
            false => write_history(&mut out, last_exit.as_ref(), ejections)?,
        }
        bail!(super::client::absence());
    }
    let status: Status = Client::of(socket::SCHEDULER).ask("status", None)?;
    if json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&status)?)?);
    }
    let uptime = jiff::SignedDuration::from_secs(status.uptime_seconds as i64);
    writeln!(out, "scx_now {} has been running for {uptime:#}.", status.version)?;
    let options = Some(status.options.join(" ")).filter(|options| !options.is_empty());
    writeln!(out, "options: {}", options.as_deref().unwrap_or("none"))?;
    write_history(&mut out, status.last_exit.as_ref(), status.ejections)?;
    let placing = if status.saving_power { "packing light load" } else { "using any idle CPU" };
    writeln!(out, "power: {}, {placing}", status.power)?;
    if status.degraded.is_empty() {
        writeln!(out, "degraded: nothing")?;
    }
    status.degraded.iter().try_for_each(|fault| Ok(writeln!(out, "degraded: {fault}")?))
}
