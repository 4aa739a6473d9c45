// SPDX-License-Identifier: GPL-2.0-only
//! `--compare`: the machine's own load, in turns under another scheduler and under scx_now.
//! Nothing is pinned or written anywhere, so however the process ends, the kernel undoes it all.

mod children;
mod conclusion;
mod probe;
mod report;

use std::io::Write;
use std::mem::MaybeUninit;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cli::Opts;
use crate::kernel::{self, Features};
use crate::scheduler::Scheduler;
use children::{Events, Rival};
use probe::Probe;
use report::Report;

/// Whether each stint is scx_now's, and how many rounds it has. Both sides are then equally early
/// on average, so a load that drifts favours neither.
const STINTS: [(bool, u32); 5] = [(false, 1), (true, 2), (false, 2), (true, 2), (false, 1)];
const ROUNDS: u32 = 8;
/// After a switch, for either scheduler to spread the tasks and learn their ways.
const SETTLE: Duration = Duration::from_millis(300);

pub fn run(span: Duration, opts: &Opts) -> Result<()> {
    kernel::require_ready(true)?;
    opts.check_files()?;
    let events = Events::catch_signals()?;
    let other = opts.with.as_ref().map(|with| with.0.join(" "));
    let other = other.unwrap_or("the kernel's scheduler".into());
    let wait = || match opts.command.is_empty() {
        true => events.sleep(span / ROUNDS).map(|()| None),
        false => children::time(&opts.command, span / ROUNDS, &events).map(Some),
    };

    let mut probe_object = MaybeUninit::uninit();
    let mut probe = Probe::attach(&mut probe_object)?;
    let (mut kernels, mut ours) = (Vec::new(), Vec::new());
    for (is_ours, rounds) in STINTS {
        let mut object = MaybeUninit::uninit();
        let load = is_ours.then_some(&mut object);
        let mut scheduler =
            load.map(|object| Scheduler::load(object, opts, Features::detect())).transpose()?;
        scheduler.as_mut().map(Scheduler::attach).transpose().context("cannot attach scx_now")?;
        let with = opts.with.as_ref().filter(|_| !is_ours);
        let mut rival = with.map(|with| Rival::start(&with.0, &events)).transpose()?;
        events.sleep(SETTLE)?;
        for _ in 0..rounds {
            let number = kernels.len() + ours.len() + 1;
            log::info!("round {number} of {ROUNDS}: {}", if is_ours { "scx_now" } else { &other });
            let round = probe.measure(number as u64, wait)?;
            if is_ours { &mut ours } else { &mut kernels }.push(round);
        }
        match scheduler {
            Some(scheduler) if scheduler.has_exited() => {
                scheduler.detach()?;
                anyhow::bail!("scx_now was taken off in the middle of a round; run this again");
            }
            Some(_) => {}
            None => rival.as_mut().map_or_else(|| kernel::require_ready(true), Rival::check)?,
        }
    }

    let report = Report::new(&kernels, &ours, other);
    let text = if opts.json { serde_json::to_string(&report)? } else { report.table() };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
