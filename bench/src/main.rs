// SPDX-License-Identifier: GPL-2.0-only
//! The command behind `make bench` and `make demo`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};
use scx_now_bench::contenders::CONTENDERS;
use scx_now_bench::guest::{self, Kernel};
use scx_now_bench::measure::{self, Turn};
use scx_now_bench::plan::Plan;
use scx_now_bench::report::{self, rows};
use scx_now_bench::results::{Mode, Results, VERSION};
use scx_now_bench::runner::Runner;
use scx_now_bench::{demo, heap, scheduler, task, workloads};

fn workload_names() -> PossibleValuesParser {
    let modes = Mode::value_variants().iter();
    let mut names: Vec<_> = modes.flat_map(|&mode| rows::workloads(mode)).chain(["heap"]).collect();
    names.sort_unstable();
    names.dedup();
    names.into()
}

/// Measures scx_now against EEVDF and other sched_ext schedulers.
#[derive(Parser)]
struct Opts {
    /// Only these workloads
    #[arg(short, long, value_delimiter = ',', value_parser = workload_names())]
    workloads: Vec<String>,

    /// Only these schedulers
    #[arg(short, long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(CONTENDERS.iter().map(|one| one.name)))]
    schedulers: Vec<String>,

    /// Only these modes; without it, all but `real` and `wide`
    #[arg(short, long, value_delimiter = ',')]
    mode: Vec<Mode>,

    /// How often to repeat everything
    #[arg(short, long, default_value = "3", value_parser = clap::value_parser!(u8).range(1..=20))]
    rounds: u8,

    /// A series such as 6.18, or the path of a vmlinuz
    #[arg(short, long, default_value = "newest")]
    kernel: String,

    /// Further kernels for the headline rows, such as 6.18,6.12
    #[arg(long, value_delimiter = ',', value_name = "KERNELS")]
    also: Vec<String>,

    /// Attach the schedulers to this machine, not to a guest; needs root
    #[arg(long, conflicts_with_all = ["mode", "kernel", "also"])]
    bare_metal: bool,

    /// Where results.json and the charts go
    #[arg(short, long, default_value = "target/bench")]
    out: PathBuf,

    /// Measure nothing, and report on saved results
    #[arg(long, value_name = "JSON")]
    from: Option<PathBuf>,

    /// Also rewrite the figures in this directory's benchmarks.md
    #[arg(long, value_name = "DIR")]
    docs: Option<PathBuf>,

    /// Measure nothing, and show scx_now at work in a guest
    #[arg(long)]
    demo: bool,

    /// Run one turn here; this is what the runner calls
    #[arg(long, hide = true)]
    measure: Option<String>,

    /// Run one workload under whatever scheduler is attached
    #[arg(long, hide = true)]
    show: Option<String>,
}

fn plan(opts: &Opts) -> Plan {
    let modes = match &opts.mode[..] {
        _ if opts.bare_metal => vec![Mode::Real],
        [] => vec![Mode::Lockstep, Mode::Programs, Mode::Reports, Mode::Counted],
        modes => modes.into(),
    };
    let (workloads, schedulers) = (opts.workloads.clone(), opts.schedulers.clone());
    Plan { modes, workloads, schedulers, rounds: opts.rounds.into() }
}

/// On bare metal if there is no kernel. Whatever was measured is returned, even if a turn failed.
fn measure_on(kernel: Option<Kernel>, turns: Vec<Turn>) -> Result<(Results, Result<()>)> {
    let (release, platform) = match &kernel {
        Some(kernel) => {
            (kernel.release.clone(), if guest::kvm_works() { "KVM" } else { "emulation" })
        }
        None => (std::fs::read_to_string("/proc/sys/kernel/osrelease")?, "bare metal"),
    };
    let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let hz = kernel.as_ref().map_or_else(guest::own_hz, Kernel::hz);

    let runner = Runner::new(kernel, turns)?;
    let ended = runner.run();
    let results = Results {
        version: VERSION,
        kernel: release.trim().into(),
        platform: platform.into(),
        host_cpu: format!("{} × {}", task::cpus().len(), model.unwrap_or("unknown CPU")),
        hz,
        versions: runner.versions.clone(),
        samples: runner.into_samples(),
        heap: Vec::new(),
        others: Vec::new(),
    };
    Ok((results, ended))
}

fn measure_all(opts: &Opts) -> Result<(Results, Result<()>)> {
    let plan = plan(opts);
    let (turns, with_heap) = (plan.turns(), plan.wants("heap"));
    ensure!(with_heap || !turns.is_empty(), "these filters leave nothing to run; drop one");
    if opts.bare_metal {
        ensure!(nix::unistd::geteuid().is_root(), "--bare-metal needs root; run it with sudo");
        ensure!(!scheduler::state().is_empty(), "this kernel has no sched_ext; drop --bare-metal");
        ensure!(scheduler::state() == "disabled", "a scheduler is attached; stop it first");
    }
    let kernel = (!opts.bare_metal).then(|| Kernel::fetch(&opts.kernel)).transpose()?;
    let others = opts.also.iter().map(|name| Kernel::fetch(name)).collect::<Result<Vec<_>>>()?;
    let heap = if with_heap { heap::run()? } else { Vec::new() };
    let (mut results, mut ended) = measure_on(kernel, turns)?;
    results.heap = heap;
    for kernel in others {
        ended = ended.and_then(|()| {
            let (other, ended) = measure_on(Some(kernel), plan.headline_turns())?;
            results.others.push(other);
            ended
        });
    }
    Ok((results, ended))
}

fn run(opts: &Opts) -> Result<()> {
    if let Some(turn) = &opts.measure {
        return measure::run(&serde_json::from_str(turn)?);
    }
    if opts.demo {
        return demo::run(&opts.kernel);
    }
    if let Some(workload) = &opts.show {
        task::take_control()?;
        let figures = workloads::run(workload)?;
        let figures: Vec<_> =
            figures.iter().map(|(name, value)| format!("{name} {value:.2}")).collect();
        println!("{}", figures.join(", "));
        return Ok(());
    }
    // Now, not after an hour of measuring.
    std::fs::create_dir_all(&opts.out)?;
    let (results, ended) = match &opts.from {
        Some(path) => (Results::load(path)?, Ok(())),
        None => measure_all(opts)?,
    };
    report::write(&results, &opts.out)?;
    println!("{}\nResults and charts are in {}.", report::tables(&results), opts.out.display());
    ended?;
    opts.docs.as_ref().map_or(Ok(()), |docs| report::update_docs(&results, docs))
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
