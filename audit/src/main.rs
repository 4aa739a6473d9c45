// SPDX-License-Identifier: GPL-2.0-only
//! The command behind `make audit`.

use std::cmp::Reverse;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use scx_now_audit::promises::{Evidence, Finding};
use scx_now_audit::scenario::Scenario;
use scx_now_audit::studio::{GUEST_MARK, Studio};
use scx_now_audit::{draw, play};
use scx_now_bench::generated::line::{self, Seeds};
use scx_now_bench::guest::Kernel;
use scx_now_bench::host;

const NEW_SEEDS: u64 = 20;

/// Searches for scenarios in which scx_now breaks a promise.
#[derive(Parser)]
struct Opts {
    /// Scenarios as the audit prints them
    files: Vec<PathBuf>,

    /// Such as 1-50 or 3,17; with neither these nor files, it picks new ones
    #[arg(long)]
    seeds: Option<Seeds>,

    /// Series such as 6.18, or paths of kernel images
    #[arg(long, default_value = "newest", num_args = 1, value_delimiter = ',')]
    kernel: Vec<String>,

    /// Audit the scheduler of this commit, or a built scx_now
    #[arg(long)]
    revision: Option<String>,

    /// Audit EEVDF, as a check on the checks
    #[arg(long, conflicts_with = "revision")]
    eevdf: bool,

    /// Run the CPUs at the same time, for real races; only promise 8 is checked
    #[arg(long)]
    parallel: bool,

    /// Report a failure as it is, without looking for a smaller scenario
    #[arg(long)]
    no_shrink: bool,

    /// Print every event of the trace
    #[arg(long)]
    events: bool,

    /// Keep the recordings here, and judge those that are there without running them again
    #[arg(long, value_name = "DIR", conflicts_with = "parallel")]
    archive: Option<PathBuf>,

    /// Play a scenario here; this is what a guest runs
    #[arg(long, hide = true)]
    play: bool,
}

/// Of the scheduler that is audited, and of EEVDF on the same kernel.
type Studios = [Studio; 2];

/// Each broken promise with its story, and how near to its bound each of the others came.
fn judge(
    opts: &Opts,
    studios: &Studios,
    scenario: &Scenario,
) -> Result<(Vec<(usize, String)>, String)> {
    let evidence = Evidence::of(scenario, studios[0].record(scenario)?)?;
    if opts.events {
        evidence.events.iter().for_each(|event| println!("{event}"));
    }
    let nearest = |eevdf| {
        let kept = evidence.extremes(eevdf).into_iter().filter(|it| it.excess <= 1.0);
        String::from_iter(kept.map(|it| format!("; promise {} at {:.2}", it.promise, it.excess)))
    };
    if evidence.findings(None).is_empty() {
        return Ok((Vec::new(), nearest(None)));
    }
    let eevdf = Evidence::of(scenario, studios[usize::from(!opts.eevdf)].record(scenario)?)?;
    let theirs = eevdf.findings(Some(&eevdf));
    let story = |finding: &Finding| {
        let control = match theirs.iter().find(|other| other.promise == finding.promise) {
            Some(other) => format!("EEVDF breaks it too: {}.", other.text),
            None => "EEVDF keeps it.".into(),
        };
        (finding.promise, format!("{}  {control}\n", evidence.explain(finding)))
    };
    Ok((evidence.findings(Some(&eevdf)).iter().map(story).collect(), nearest(Some(&eevdf))))
}

/// Drops programs and changes for as long as the promise is still broken.
fn shrink(opts: &Opts, studios: &Studios, mut scenario: Scenario, promise: usize) -> Scenario {
    let still_fails = |less: &Scenario| {
        judge(opts, studios, less).is_ok_and(|(broken, _)| broken.iter().any(|it| it.0 == promise))
    };
    let mut needed = 0;
    while let Some(less) = scenario.smaller().into_iter().nth(needed) {
        match still_fails(&less) {
            true => scenario = less,
            false => needed += 1,
        }
    }
    scenario
}

/// Returns how near it came to the bounds, or the report of a failure.
fn audit(opts: &Opts, studios: &Studios, scenario: &Scenario) -> Result<String, String> {
    let (broken, nearest) = judge(opts, studios, scenario)
        .map_err(|error| format!("It did not run to its end: {error:#}\n{scenario}"))?;
    let Some(&(first, _)) = broken.first() else { return Ok(nearest) };
    let mut report = String::from_iter(broken.into_iter().map(|(_, story)| story));
    let least = match opts.no_shrink {
        true => scenario.clone(),
        false => shrink(opts, studios, scenario.clone(), first),
    };
    let _ = write!(
        report,
        "These lines break promise {first}; save them as a file to run them again:\n{least}"
    );
    Err(report)
}

fn scenarios(opts: &Opts) -> Result<Vec<(String, Scenario)>> {
    let read = |path: &PathBuf| {
        let scenario = fs::read_to_string(path).map_err(From::from).and_then(|text| text.parse());
        let scenario =
            scenario.with_context(|| format!("cannot read {} as a scenario", path.display()));
        Ok((path.display().to_string(), scenario?))
    };
    let mut scenarios = opts.files.iter().map(read).collect::<Result<Vec<_>>>()?;
    let seeds = match &opts.seeds {
        Some(seeds) => seeds.0.clone(),
        None if !scenarios.is_empty() => Vec::new(),
        None => {
            let first = fastrand::u64(1_000_000..1_000_000_000);
            println!("SEEDS={first}-{}", first + NEW_SEEDS - 1);
            (first..first + NEW_SEEDS).collect()
        }
    };
    scenarios.extend(seeds.into_iter().map(|seed| (format!("seed {seed}"), draw::scenario(seed))));
    scenarios.sort_by_key(|(_, it)| (Reverse(it.machine.cpus), line::write(&it.machine)));
    Ok(scenarios)
}

fn run(opts: &Opts) -> Result<()> {
    if opts.play {
        ensure!(fs::read_to_string("/proc/cmdline")?.contains(GUEST_MARK), "--play is for guests");
        return play::play(!opts.eevdf, opts.parallel);
    }
    let scenarios = scenarios(opts)?;
    let scheduler = match &opts.revision {
        _ if opts.eevdf => None,
        Some(revision) => Some(host::revision(revision)?),
        None => Some(std::env::current_exe()?.with_file_name("scx_now")),
    };
    let studios = |name: &String| {
        let kernel = Kernel::fetch(name)?;
        let studio =
            |scheduler| Studio::new(kernel.clone(), scheduler, opts.parallel, opts.archive.clone());
        Ok([scheduler.clone(), None].map(studio))
    };
    let studios = opts.kernel.iter().map(studios).collect::<Result<Vec<_>>>()?;
    let jobs =
        Vec::from_iter(studios.iter().flat_map(|it| scenarios.iter().map(move |one| (it, one))));
    // Each machine's jobs stay together, for its snapshot.
    let machines = Vec::from_iter(
        jobs.chunk_by(|a, b| std::ptr::eq(a.0, b.0) && a.1.1.machine == b.1.1.machine),
    );
    let failed = Mutex::new(Vec::new());
    let run = |&(studios, (name, scenario)): &(&Studios, &(String, Scenario))| {
        let (began, name) = (Instant::now(), format!("{name} on {}", studios[0].kernel.release));
        let report = audit(opts, studios, scenario);
        let seconds = began.elapsed().as_secs();
        match report {
            Ok(nearest) => println!("{name}: ok, in {seconds} s{nearest}"),
            Err(report) => {
                println!("{name}: FAILED, in {seconds} s\n{report}");
                failed.lock().map(|mut failed| failed.push(name)).ok().context("a job panicked")?;
            }
        }
        Ok(())
    };
    // Guests in lockstep do not mind company.
    if opts.parallel {
        jobs.iter().try_for_each(run)
    } else {
        host::side_by_side(&machines, |jobs| jobs.iter().try_for_each(run))
    }?;
    let failed = failed.into_inner()?;
    ensure!(failed.is_empty(), "{} of {} failed: {}", failed.len(), jobs.len(), failed.join(", "));
    println!("All {} kept every promise.", jobs.len());
    Ok(())
}

fn main() -> ExitCode {
    match run(&Opts::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
