// SPDX-License-Identifier: GPL-2.0-only
//! Asking a running scx_now, and `--monitor`.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use scx_stats::{StatsClient, StatsErrno};
use serde::de::DeserializeOwned;

use super::Stats;
use super::table::Table;
use crate::kernel;

const TIMEOUT_MS: u64 = 10_000;
const SOCKET: &str = "/var/run/scx/root/stats";

/// A connection to the stats socket, which is made again whenever it has failed.
#[derive(Default)]
pub struct Client(Option<StatsClient>);

/// Only root may use the socket, so asking again will not help.
#[derive(Debug)]
struct Forbidden;

impl std::fmt::Display for Forbidden {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("only root can use the stats socket; run this with sudo")
    }
}

/// The kernel knows what is attached, whatever has become of the socket.
fn diagnose(error: anyhow::Error, connected: bool) -> anyhow::Error {
    if error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::PermissionDenied) {
        return anyhow!(Forbidden);
    }
    match kernel::attached_scheduler() {
        None => anyhow!("no scx_now is running; start it with `sudo scx_now`"),
        Some(name) if !name.starts_with("now_") || name.starts_with("now_user") => {
            anyhow!(
                "no scx_now is running; the scheduler is {name}, so stop that and start scx_now"
            )
        }
        Some(_) if !connected => anyhow!(
            "scx_now is running, but nothing listens at {SOCKET} ({error}); its log says why, \
             and a restart makes the socket anew"
        ),
        Some(_) if error.is::<StatsErrno>() => anyhow!(
            "scx_now is running, but refused the request ({error:#}); \
             restart it if it is an older version"
        ),
        Some(_) => anyhow!(
            "scx_now is running, but its loader gave no answer within {} s ({error}); \
             see whether that process is stopped, frozen or throttled",
            TIMEOUT_MS / 1000
        ),
    }
}

impl Client {
    pub fn ask<T: DeserializeOwned>(&mut self, target: &str, filter: Option<String>) -> Result<T> {
        let connect = || StatsClient::new().set_path(SOCKET).connect(Some(TIMEOUT_MS));
        let mut socket = self.0.take().map_or_else(connect, Ok).map_err(|e| diagnose(e, false))?;
        let mut args = vec![("target".into(), target.into())];
        args.extend(filter.map(|filter| ("filter".into(), filter)));
        let answer = socket.request("stats", args).map_err(|error| diagnose(error, true))?;
        self.0 = Some(socket);
        Ok(answer)
    }
}

/// Asks again and again until a signal comes, through any number of restarts. `show` gets `None`
/// while there is no answer.
pub fn follow<T: DeserializeOwned>(
    target: &str,
    interval: Duration,
    mut show: impl FnMut(Option<T>) -> Result<()>,
) -> Result<()> {
    ctrlc::set_handler(|| std::process::exit(0))?;
    let (mut client, mut waiting) = (Client::default(), false);
    loop {
        let answer = client.ask(target, None);
        match &answer {
            Err(error) if error.is::<Forbidden>() => bail!(Forbidden),
            Err(error) if !waiting => log::info!("waiting for scx_now to start: {error}"),
            _ => {}
        }
        waiting = answer.is_err();
        show(answer.ok())?;
        std::thread::sleep(if waiting { interval.min(Duration::from_secs(1)) } else { interval });
    }
}

pub fn monitor(interval: Duration, json: bool) -> Result<()> {
    let mut table = Table::new(json);
    follow::<Stats>("totals", interval, |totals| table.update(totals))
}
