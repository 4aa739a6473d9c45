// SPDX-License-Identifier: GPL-2.0-only
//! Asking a running scx_now, and `--monitor`.

use std::io::ErrorKind;
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use scx_stats::{StatsClient, StatsErrno};
use serde::de::DeserializeOwned;

use super::table::Table;
use super::{Source, Stats, socket};
use crate::{cgroups, kernel};

const TIMEOUT: Duration = Duration::from_secs(10);
/// After this long with no answer, it is worth looking whether the loader can give one at all.
const PATIENCE: Duration = Duration::from_millis(500);

/// Whom a report asks.
pub enum Client {
    /// The socket at this path, or without one the scheduler's or else the observer's. The
    /// connection is made again whenever it has failed.
    Socket(Option<&'static str>, Option<StatsClient>),
    /// A probe of this very process.
    Own(Source),
}

/// Only root may use the socket, so asking again will not help.
#[derive(Debug)]
struct Forbidden;

impl std::fmt::Display for Forbidden {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("only root can ask a running scx_now; run this with sudo")
    }
}

/// What to say when scx_now is not the scheduler.
pub fn absence() -> String {
    let start = match kernel::attached_scheduler() {
        None => "start it with `sudo scx_now`".into(),
        Some(name) => format!("the scheduler is {name}, so stop that and start scx_now"),
    };
    match socket::is_served(socket::OBSERVER) {
        true => format!("no scx_now is running, though one is observing; {start}"),
        false => format!("no scx_now is running; {start}, or use --observe"),
    }
}

/// The pid of an scx_now that holds a scheduler, and is stopped or frozen.
fn halted_loader() -> Option<i32> {
    let is_halted = |process: &procfs::process::Process| -> Option<bool> {
        let stat = process.stat().ok().filter(|stat| stat.comm == "scx_now")?;
        let holds_link = process.fd().ok()?.flatten().any(|fd| {
            matches!(fd.target, procfs::process::FDTarget::AnonInode(kind) if kind == "bpf_link")
        });
        let events = cgroups::read(&cgroups::of_task(stat.pid as u32).ok()?, "cgroup.events");
        Some(holds_link && (matches!(stat.state, 'T' | 't') || events.contains("frozen 1")))
    };
    let mut processes = procfs::process::all_processes().ok()?.flatten();
    processes.find(|process| is_halted(process) == Some(true)).map(|process| process.pid)
}

/// The kernel knows what is attached, whatever has become of the socket.
fn diagnose(error: anyhow::Error, connected: bool) -> anyhow::Error {
    if error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::PermissionDenied) {
        return anyhow!(Forbidden);
    }
    match kernel::attached_scheduler().filter(|name| kernel::is_own(name)) {
        None => anyhow!(absence()),
        Some(_) if !connected => anyhow!(
            "scx_now is running, but nothing listens at {} ({error}); its log says why, \
             and a restart makes the socket anew",
            socket::SCHEDULER
        ),
        Some(_) if error.is::<StatsErrno>() => anyhow!(
            "scx_now is running, but refused the request ({error:#}); \
             restart it if it is an older version"
        ),
        Some(_) => anyhow!(
            "scx_now is running, but its loader gave no answer within {} s ({error}); \
             see whether that process is throttled",
            TIMEOUT.as_secs()
        ),
    }
}

impl Client {
    pub fn of(path: &'static str) -> Self {
        Self::Socket(Some(path), None)
    }

    pub fn of_any() -> Self {
        Self::Socket(None, None)
    }

    /// It asks from a thread, since a connection to a loader that accepts none has no timeout.
    pub fn ask<T: DeserializeOwned>(&mut self, target: &str, filter: Option<String>) -> Result<T> {
        let (path, connection) = match self {
            Self::Socket(path, connection) => (path, connection),
            Self::Own(source) => {
                return Ok(serde_json::from_value(source.answer(target, filter.as_deref())?)?);
            }
        };
        let is_running = kernel::attached_scheduler().is_some_and(|name| kernel::is_own(&name));
        let is_observed = !is_running && std::path::Path::new(socket::OBSERVER).exists();
        let path = path.unwrap_or(if is_observed { socket::OBSERVER } else { socket::SCHEDULER });
        let mut args = vec![("target".into(), target.into())];
        args.extend(filter.map(|filter| ("filter".into(), filter)));
        let ((sender, answers), known) = (channel(), connection.take());
        let exchange = move || -> Result<(StatsClient, serde_json::Value)> {
            let timeout_ms = Some(TIMEOUT.as_millis() as u64);
            let connect = || StatsClient::new().set_path(path).connect(timeout_ms);
            let mut socket = known.map_or_else(connect, Ok).map_err(|e| diagnose(e, false))?;
            let answer = socket.request("stats", args).map_err(|error| diagnose(error, true))?;
            Ok((socket, answer))
        };
        std::thread::spawn(move || drop(sender.send(exchange())));
        let (socket, answer) = answers.recv_timeout(PATIENCE).or_else(|_| {
            if let Some(pid) = halted_loader() {
                bail!(
                    "scx_now is running, but its loader gave no answer, since it is stopped or \
                     frozen; run `kill -CONT {pid}`, or thaw its cgroup"
                );
            }
            answers.recv_timeout(TIMEOUT).map_err(|error| diagnose(error.into(), true))
        })??;
        *connection = Some(socket);
        Ok(serde_json::from_value(answer)?)
    }
}

/// Asks again and again until a signal comes, through any number of restarts. `show` gets `None`
/// while there is no answer.
pub fn follow<T: DeserializeOwned>(
    mut client: Client,
    target: &str,
    interval: Duration,
    mut show: impl FnMut(Option<T>) -> Result<()>,
) -> Result<()> {
    ctrlc::set_handler(|| std::process::exit(0))?;
    let mut waiting = false;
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
    follow::<Stats>(Client::of(socket::SCHEDULER), "totals", interval, |totals| {
        table.update(totals)
    })
}
