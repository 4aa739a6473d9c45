// SPDX-License-Identifier: GPL-2.0-only
//! `--observe`: the reports, under whichever scheduler there is. It changes nothing.

use std::mem::MaybeUninit;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::cli::Opts;
use crate::probe::Probe;
use crate::stats::client::Client;
use crate::stats::{self, Source, socket};
use crate::{kernel, memory, service};

/// How long `--waits` watches without `--since`.
const WATCH_SECS: u64 = 5;

pub fn run(opts: &Opts) -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "only root can observe the scheduler; run this with sudo"
    );
    let is_served = socket::is_served(socket::OBSERVER);
    let (mut object, source) = (MaybeUninit::uninit(), Source::default());
    let attach = |object| -> Result<Probe> {
        let probe = Probe::observe(object)?;
        source.set(Some(probe.maps()?));
        Ok(probe)
    };
    if opts.waits || opts.top.is_some() {
        let probe = (!is_served).then(|| attach(&mut object)).transpose()?;
        let client = if is_served { Client::of(socket::OBSERVER) } else { Client::Own(source) };
        if let Some(interval) = opts.top {
            return stats::top::show(client, interval, opts);
        }
        if probe.is_some() {
            let seconds = opts.since.unwrap_or(WATCH_SECS);
            log::info!("watching for {seconds}s");
            std::thread::sleep(Duration::from_secs(seconds));
        }
        return stats::wait_table::show(client, opts);
    }

    ensure!(
        !is_served,
        "scx_now is already observing; use `scx_now --top`, or stop that one first"
    );
    memory::share_one_arena();
    // The kernel takes the probe off when the process ends.
    service::on_signal(|| std::process::exit(0))?;
    if let Some(address) = opts.metrics {
        stats::http::serve(address, &source)?;
    }
    if let Some(interval) = opts.stats {
        stats::table::print_in_background(interval, opts.json, source.clone());
    }
    let _probe = attach(&mut object)?;
    let _socket = socket::launch(&source, socket::OBSERVER);
    memory::release();
    let (scheduler, release) = (kernel::scheduler_label(), kernel::release());
    log::info!("scx_now {} observing: Linux {release}, scheduler {scheduler}", crate::VERSION);
    service::report_ready();
    loop {
        std::thread::park();
    }
}
