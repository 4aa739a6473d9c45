// SPDX-License-Identifier: GPL-2.0-only
//! The scx_stats socket. Its targets are `top` (since this client last asked), `totals` (since
//! attaching), `cgroups`, `waits` and `status`.

use anyhow::Result;
use scx_stats::prelude::*;

use super::status::Status;
use super::{Source, Stats, waits};

fn server_data(source: &Source) -> StatsServerData<(), ()> {
    let [top, totals, cgroups, long, status] = std::array::from_fn(|_| source.clone());
    let open: Box<dyn StatsOpener<(), ()>> = Box::new(move |_| {
        let (source, mut earlier) = (top.clone(), Stats::default());
        Ok(Box::new(move |_, _| {
            let now = source.totals()?;
            let span = now.since(&earlier);
            earlier = now;
            span.to_json()
        }))
    });
    StatsServerData::new()
        .add_meta(Stats::meta())
        .add_ops("top", StatsOps { open, close: None })
        .add_stats("totals", Box::new(move |_, _| totals.totals()?.to_json()))
        .add_stats("cgroups", Box::new(move |_, _| Ok(serde_json::to_value(cgroups.services()?)?)))
        .add_stats(
            "status",
            Box::new(move |_, _| Ok(serde_json::to_value(Status::read(&*status.maps()?)?)?)),
        )
        .add_stats(
            "waits",
            Box::new(move |args, _| {
                let filter =
                    args.get("filter").map(|json| serde_json::from_str(json)).transpose()?;
                let waits = waits::shortlist(long.waits(&filter.unwrap_or_default())?);
                let answer = serde_json::to_value(waits)?;
                crate::memory::release();
                Ok(answer)
            }),
        )
}

/// Scheduling matters more than reporting, so a failure here is only a warning.
pub fn launch(source: &Source) -> Option<StatsServer<(), ()>> {
    let server = StatsServer::new(server_data(source)).launch();
    let warn = |error: &anyhow::Error| {
        log::warn!("no stats socket, so --monitor, --top and --waits will not work: {error:#}");
    };
    server.inspect_err(warn).ok()
}

/// `--help-stats`.
pub fn describe() -> Result<()> {
    server_data(&Source::default()).describe_meta(&mut std::io::stdout(), None)
}
