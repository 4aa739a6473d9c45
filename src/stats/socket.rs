// SPDX-License-Identifier: GPL-2.0-only
//! The scx_stats socket.

use anyhow::Result;
use scx_stats::prelude::*;

use super::{Source, Stats};

pub const SCHEDULER: &str = "/var/run/scx/root/stats";
/// `--observe` has its own, since it runs beside any scheduler.
pub const OBSERVER: &str = "/var/run/scx/root/observer";
/// Besides `top`, which is `totals` since that client last asked.
const TARGETS: [&str; 4] = ["totals", "cgroups", "waits", "status"];

fn server_data(source: &Source) -> StatsServerData<(), ()> {
    let top = source.clone();
    let open: Box<dyn StatsOpener<(), ()>> = Box::new(move |_| {
        let (source, mut earlier) = (top.clone(), Stats::default());
        Ok(Box::new(move |_, _| {
            let now = source.totals()?;
            let span = now.since(&earlier);
            earlier = now;
            span.to_json()
        }))
    });
    let data = StatsServerData::new().add_meta(Stats::meta());
    TARGETS.into_iter().fold(data.add_ops("top", StatsOps { open, close: None }), |data, target| {
        let source = source.clone();
        data.add_stats(
            target,
            Box::new(move |args, _| source.answer(target, args.get("filter").map(String::as_str))),
        )
    })
}

/// Scheduling matters more than reporting, so a failure here is only a warning.
pub fn launch(source: &Source, path: &str) -> Option<StatsServer<(), ()>> {
    let server = StatsServer::new(server_data(source)).set_path(path).launch();
    let warn = |error: &anyhow::Error| {
        log::warn!("no stats socket, so --monitor, --top and --waits will not work: {error:#}");
    };
    server.inspect_err(warn).ok()
}

pub fn is_served(path: &str) -> bool {
    std::os::unix::net::UnixStream::connect(path).is_ok()
}

/// `--help-stats`.
pub fn describe() -> Result<()> {
    server_data(&Source::default()).describe_meta(&mut std::io::stdout(), None)
}
