// SPDX-License-Identifier: GPL-2.0-only
//! `--check`: what this kernel offers, and what scx_now does without each thing.

use std::io::Write;
use std::mem::MaybeUninit;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::cli::Opts;
use crate::kernel::{self, Features};
use crate::scheduler::Scheduler;
use crate::topology::Machine;

#[derive(Serialize)]
struct Offer {
    name: &'static str,
    present: bool,
    without: &'static str,
}

#[derive(Serialize)]
struct Report {
    kernel: String,
    preemption_model: Option<String>,
    features: Vec<Offer>,
    blockers: Vec<String>,
    can_run: bool,
    running: bool,
    caveats: Vec<&'static str>,
}

fn offers(has: Features) -> Vec<Offer> {
    let no_controller = match kernel::has_sched_ext() {
        true => "no CPU controller, so there is nothing to enforce",
        false => "it is part of sched_ext",
    };
    let unreported = match has.cgroups {
        true => "enforced all the same, by reading the kernel's own records",
        false => no_controller,
    };
    let offer = |name, present, without| Offer { name, present, without };
    vec![
        offer("sched_ext", kernel::has_sched_ext(), "scx_now cannot run"),
        offer("scx_bpf_now", has.cached_clock, "bpf_ktime_get_ns() is read, which costs more"),
        offer(
            "lazy preemption",
            has.lazy_preemption,
            "immediate on the waker's CPU, and at the next tick on another",
        ),
        offer("cpu.weight callback", has.cgroups, no_controller),
        offer("cpu.max callback", has.reports_quota, unreported),
        offer("cpu.idle callback", has.reports_idle, unreported),
        offer(
            "BPF task work",
            has.task_work,
            "a task can be throttled inside the kernel, as under this kernel's EEVDF",
        ),
        offer("BPF timers", has.timers, "slices end at the tick, and the loader times quotas"),
        offer(
            "deadline server",
            has.deadline_server,
            "a real-time hog can starve tasks pinned to its CPU, and trip the watchdog",
        ),
    ]
}

/// All of a start but the attaching. Only root can have the verifier look at the programs.
fn rehearse(opts: &Opts) -> Result<()> {
    opts.check_files()?;
    match nix::unistd::geteuid().is_root() {
        true => Scheduler::load(&mut MaybeUninit::uninit(), opts, Features::detect()).map(drop),
        false => Machine::detect().map(drop),
    }
}

/// Prints the report, and fails if scx_now cannot run.
pub fn report(opts: &Opts) -> Result<()> {
    let mut blockers = [kernel::blockers(true), kernel::missing_symbols()].concat();
    let running = kernel::attached_scheduler().is_some_and(|name| kernel::is_own(&name));
    blockers.extend(kernel::occupant().filter(|_| !running));
    if blockers.is_empty() {
        blockers.extend(rehearse(opts).err().map(|error| format!("{error:#}")));
    }
    let report = Report {
        kernel: kernel::release(),
        preemption_model: kernel::preemption_model(),
        features: offers(Features::detect()),
        can_run: blockers.is_empty(),
        running,
        caveats: Vec::from_iter(kernel::numa_caveat()),
        blockers,
    };
    let mut out = std::io::stdout();
    if opts.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        let model = report.preemption_model.as_deref().unwrap_or("unknown");
        writeln!(out, "{:21}{}", "Linux", report.kernel)?;
        writeln!(out, "{:21}{model}", "preemption model")?;
        for offer in &report.features {
            match offer.present {
                true => writeln!(out, "{:21}yes", offer.name)?,
                false => writeln!(out, "{:21}no: {}", offer.name, offer.without)?,
            }
        }
        for blocker in &report.blockers {
            writeln!(out, "{:21}{blocker}", "blocked")?;
        }
        for caveat in &report.caveats {
            writeln!(out, "\n{}", crate::text::wrap(caveat))?;
        }
        if report.can_run {
            let already = if running { ", and is running" } else { "" };
            writeln!(out, "\nscx_now can run here{already}.")?;
        }
    }
    if !report.can_run {
        bail!("scx_now cannot run here until what blocks it is fixed");
    }
    Ok(())
}
