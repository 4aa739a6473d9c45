// SPDX-License-Identifier: GPL-2.0-only
//! `--compare`: the machine's own load, in turns under another scheduler and under scx_now.
//! Nothing is pinned or written anywhere, so however the process ends, the kernel undoes it all.

mod caller;
mod children;
mod conclusion;
mod job;
mod measures;
mod report;

use std::io::Write;
use std::mem::MaybeUninit;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::cgroups::Paths;
use crate::cli::Opts;
use crate::kernel::{self, Features};
use crate::names;
use crate::probe::Probe;
use crate::scheduler::Scheduler;
use children::{Events, Rival};
use job::Job;
use measures::Round;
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
    let cgroup =
        opts.cgroup.as_ref().map(|named| names::require_cgroup(Path::new(named))).transpose()?;
    let pids = opts.pid.as_deref().map(names::find_pids).transpose()?.unwrap_or_default();
    for pid in &pids {
        let is_there = Path::new(&format!("/proc/{pid}")).exists();
        ensure!(is_there, "there is no task {pid}; give --pid a number from `ps`");
    }
    let job = Job::of(opts)?;

    let (mut probe_object, mut paths) = (MaybeUninit::uninit(), Paths::default());
    let mut probe = Probe::compare(&mut probe_object, &pids)?;
    let mut measure = |number: u32| -> Result<Round> {
        probe.begin_round(number.into())?;
        let began = Instant::now();
        let command = match &job {
            Some(job) => Some(job.run(span / ROUNDS, &events)?),
            None => events.sleep(span / ROUNDS).map(|()| None)?,
        };
        let (seconds, mut cgroups) = (began.elapsed().as_secs_f64(), probe.end_round()?);
        if let Some(cgroup) = &cgroup {
            paths.learn(cgroups.keys().copied());
            cgroups.retain(|id, _| paths.get(*id).starts_with(cgroup));
        }
        Ok(Round { seconds, command, cgroups })
    };
    let began = Instant::now();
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
            let done = (kernels.len() + ours.len()) as u32;
            let pace = began.elapsed().checked_div(done).unwrap_or(span / ROUNDS + SETTLE);
            let left =
                jiff::SignedDuration::from_secs((pace * (ROUNDS - done)).as_secs() as i64 + 1);
            let side = if is_ours { "scx_now" } else { &other };
            log::info!("round {} of {ROUNDS}: {side}; about {left:#} left", done + 1);
            let round = measure(done + 1)?;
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

    let report = Report::new(&kernels, &ours, other, opts);
    let text = if opts.json { serde_json::to_string(&report)? } else { report.table() };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
