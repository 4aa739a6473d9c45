// SPDX-License-Identifier: GPL-2.0-only
//! `--compare`: the machine's own load, in turns under the kernel's scheduler and under scx_now.
//! Nothing is pinned or written anywhere, so however the process ends, the kernel undoes it all.

mod probe;
mod report;

use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cli::Opts;
use crate::kernel::{self, Features};
use crate::scheduler::Scheduler;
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
    let (interrupt, interrupted) = channel();
    ctrlc::set_handler(move || _ = interrupt.send(()))?;
    let sleep = |span| {
        ensure!(
            interrupted.recv_timeout(span).is_err(),
            "interrupted; the kernel's scheduler is back"
        );
        Ok(())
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
        sleep(SETTLE)?;
        for _ in 0..rounds {
            let name = if is_ours { "scx_now" } else { "the kernel's scheduler" };
            log::info!("round {} of {ROUNDS}: {name}", kernels.len() + ours.len() + 1);
            let round = probe.measure(|| sleep(span / ROUNDS))?;
            if is_ours { &mut ours } else { &mut kernels }.push(round);
        }
        match scheduler {
            Some(scheduler) if scheduler.has_exited() => {
                scheduler.detach()?;
                anyhow::bail!("scx_now was taken off in the middle of a round; run this again");
            }
            Some(_) => {}
            None => kernel::require_ready(true)?,
        }
    }

    let report = Report::new(&kernels, &ours);
    let text = if opts.json { serde_json::to_string(&report)? } else { report.table() };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
