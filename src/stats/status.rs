// SPDX-License-Identifier: GPL-2.0-only
//! `--status`.

use std::io::Write;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::{Maps, Stats};
use crate::kernel;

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
}

impl Status {
    pub(super) fn read(maps: &Maps) -> Result<Self> {
        let stats = Stats::read(maps)?;
        let faults = [
            (stats.degraded, "failures were worked around; the log names them"),
            (stats.cgroups_untracked, "times a cgroup could not be tracked"),
            (stats.cgroups_unlisted, "times a cgroup was left out of --top and the metrics"),
            (stats.quota_overruns, "times a quota was so small that the watchdog had to be served"),
        ];
        let faults = faults.into_iter().filter(|(count, _)| *count > 0);
        Ok(Self {
            running: true,
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: stats.seconds as u64,
            power: maps
                .power
                .to_possible_value()
                .map(|mode| mode.get_name().into())
                .unwrap_or_default(),
            saving_power: maps.saving_power.load(Ordering::Relaxed),
            degraded: faults.map(|(count, words)| format!("{count} {words}")).collect(),
        })
    }
}

/// Fails unless scx_now is running.
pub fn show(json: bool) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let running = kernel::attached_scheduler().is_some_and(|name| kernel::is_own(&name));
    if json && !running {
        writeln!(out, "{}", serde_json::json!({ "running": false }))?;
    }
    if !running {
        bail!(super::client::absence());
    }
    let status: Status = Client::default().ask("status", None)?;
    if json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&status)?)?);
    }
    let uptime = jiff::SignedDuration::from_secs(status.uptime_seconds as i64);
    writeln!(out, "scx_now {} has been running for {uptime:#}.", status.version)?;
    let placing = if status.saving_power { "packing light load" } else { "using any idle CPU" };
    writeln!(out, "power: {}, {placing}", status.power)?;
    if status.degraded.is_empty() {
        writeln!(out, "degraded: nothing")?;
    }
    status.degraded.iter().try_for_each(|fault| Ok(writeln!(out, "degraded: {fault}")?))
}
