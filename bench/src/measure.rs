// SPDX-License-Identifier: GPL-2.0-only
//! One scheduler's turn, on the machine under test. It prints a sample on each line.

use std::sync::atomic::Ordering;
use std::thread::sleep;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::contenders::{Contender, Role};
use crate::results::{Mode, Outcome, Sample};
use crate::scheduler::{self, Scheduler};
use crate::task::{self, ms};
use crate::workloads::{self, Figures, Skipped};
use crate::{model, profile};

/// One scheduler, in one round, with the workloads that it has left.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Turn {
    pub mode: Mode,
    pub round: usize,
    pub scheduler: String,
    pub workloads: Vec<String>,
    /// The versions of the outside programs that it runs.
    pub tools: String,
    pub profiled: bool,
}

impl Turn {
    pub fn sample(&self, workload: &str, outcome: Outcome) -> Sample {
        let (workload, scheduler) = (workload.into(), self.scheduler.clone());
        Sample { mode: self.mode, workload, scheduler, round: self.round, outcome }
    }
}

/// What the study of the clock needs from the statistics of scx_now.
#[derive(Deserialize)]
struct Counters {
    clock_reads: f64,
}

/// Set to `all` or `bpf`, it has a turn name those functions for a profile.
pub const SYMBOLS: &str = "SCX_NOW_BENCH_SYMBOLS";

/// A scheduler, and the command that started it.
type Running = Option<(String, Scheduler)>;

/// A workload that does not count the interrupts of its own span gets those of its whole run.
fn run_and_count(workload: &str) -> Result<Figures> {
    let (start, before) = (task::now(), workloads::all_interrupts()?);
    let mut figures = workloads::run(workload)?;
    let rate = (workloads::all_interrupts()? - before) / (task::now() - start).as_secs_f64();
    figures.entry("interrupts".into()).or_insert(rate);
    Ok(figures)
}

fn attempt(contender: &Contender, running: &mut Running, workload: &str) -> Outcome {
    let options = match workload {
        "hogs-long" if contender.is_ours() => " --slice-us 20000",
        _ => "",
    };
    let command = format!("{}{options}", contender.command);
    running.take_if(|(started_by, _)| *started_by != command);
    if running.is_none() && contender.program().is_some() {
        match Scheduler::start(&command) {
            Ok(scheduler) => *running = Some((command, scheduler)),
            Err(error) => {
                return Outcome::NotLoaded(format!("{error:#}").chars().take(400).collect());
            }
        }
        sleep(ms(500));
    }
    let counters = || {
        contender
            .command
            .contains("--count-clock")
            .then(|| scheduler::ask::<Counters>("totals").ok())?
    };
    let (attachments, before) = (scheduler::attachments(), counters());
    let symbols =
        std::env::var(SYMBOLS).map_or(Ok(()), |kind| profile::print_symbols(kind == "all"));
    let result = symbols.and_then(|()| run_and_count(workload));
    let window = model::take_windows();

    if running.is_some()
        && (scheduler::state() != "enabled" || scheduler::attachments() != attachments)
    {
        *running = None;
        scheduler::wait_for(ms(20_000), || scheduler::state() == "disabled");
        return Outcome::Ejected;
    }
    let mut figures = match result {
        Ok(figures) => figures,
        Err(error) if error.is::<Skipped>() => return Outcome::Skipped(error.to_string()),
        Err(error) => return Outcome::Failed(format!("{error:#}")),
    };
    if let (Some(before), Some(after)) = (before, counters()) {
        let reads = after.clock_reads - before.clock_reads;
        if let Some(switches) = figures.get("switches").copied().filter(|_| reads > 0.0) {
            figures.extend(workloads::figures([
                ("reads", reads),
                ("reads_per_switch", reads / switches),
            ]));
        }
    }
    if let Some((_, scheduler)) = running.as_ref().filter(|_| contender.is_ours()) {
        let native = scheduler.log().contains("preemption native");
        figures.insert("native_lazy".into(), f64::from(native));
    }
    if let Some(model::Window { switches, operations }) = window {
        let counts = [("modelled_switches", switches), ("modelled_operations", operations)];
        figures.extend(workloads::figures(counts));
    }
    match figures.values().all(|value| value.is_finite()) {
        true => Outcome::Figures(figures),
        false => Outcome::Failed("a task got no CPU time at all".into()),
    }
}

pub fn run(turn: &Turn) -> Result<()> {
    task::take_control()?;
    let contender = Contender::named(&turn.scheduler).context("no such scheduler")?;
    task::SHORT_SLICE.store(contender.role == Role::Hinted, Ordering::Relaxed);
    let (mut running, mut refusal) = (None, None);
    for workload in &turn.workloads {
        let outcome = refusal.take().unwrap_or_else(|| attempt(contender, &mut running, workload));
        refusal = matches!(outcome, Outcome::NotLoaded(_)).then(|| outcome.clone());
        println!("{}", serde_json::to_string(&turn.sample(workload, outcome))?);
    }
    Ok(())
}
