// SPDX-License-Identifier: GPL-2.0-only
//! The command behind `make bench` and `make demo`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};
use scx_now_bench::contenders::{BASE, CONTENDERS, EEVDF, NOW};
use scx_now_bench::generated::line::Seeds;
use scx_now_bench::generated::score::{self, Score};
use scx_now_bench::generated::trial::Trial;
use scx_now_bench::guest::Kernel;
use scx_now_bench::measure::{self, Turn};
use scx_now_bench::plan::Plan;
use scx_now_bench::report::{self, rows};
use scx_now_bench::results::{Mode, Results};
use scx_now_bench::runner::Runner;
use scx_now_bench::{against, demo, heap, host, profile, scheduler, task, workloads};

fn workload_names() -> PossibleValuesParser {
    let modes = Mode::value_variants().iter();
    let mut names: Vec<_> = modes.flat_map(|&mode| rows::workloads(mode)).chain(["heap"]).collect();
    names.sort_unstable();
    names.dedup();
    names.into()
}

const OTHER_JOBS: [&str; 6] = ["also", "bare_metal", "from", "keep", "docs", "demo"];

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

    /// Only these modes; without it, all but `real`, `wide` and `large`
    #[arg(short, long, value_delimiter = ',')]
    mode: Vec<Mode>,

    /// How often to repeat everything: 3 times by default, and with --against up to 6
    #[arg(short, long, value_parser = clap::value_parser!(u8).range(1..=20))]
    rounds: Option<u8>,

    /// Judge this tree against a commit or a built scx_now; on a preset of rows, without -w and -m
    #[arg(long, value_name = "REV", conflicts_with_all = OTHER_JOBS, conflicts_with = "schedulers")]
    against: Option<String>,

    /// Count a workload's instructions, moved cache lines and stalls, by function
    #[arg(long, value_name = "WORKLOAD", value_parser = workload_names(), num_args = 0..=1)]
    #[arg(conflicts_with_all = OTHER_JOBS, conflicts_with_all = ["against", "workloads", "rounds"])]
    profile: Option<Option<String>>,

    /// Score the programs of these seeds, such as 1-100; `-s eevdf` shows the noise, and --profile takes one seed
    #[arg(long, value_name = "SEEDS", conflicts_with_all = OTHER_JOBS)]
    #[arg(conflicts_with_all = ["workloads", "mode", "rounds"])]
    generated: Option<Seeds>,

    /// Take from these saved results whatever is not measured now
    #[arg(long, value_name = "JSON")]
    keep: Option<PathBuf>,

    /// A series such as 6.18, or the path of a vmlinuz
    #[arg(short, long, default_value = "newest")]
    kernel: String,

    /// Further kernels for the headline rows, such as 6.18,6.12
    #[arg(long, value_delimiter = ',', value_name = "KERNELS")]
    also: Vec<String>,

    /// Attach the schedulers to this machine, not to a guest; needs root
    #[arg(long, conflicts_with_all = ["mode", "kernel", "also"])]
    bare_metal: bool,

    /// Where results.json and the charts go, or score.md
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
        [] => {
            let modes = Mode::value_variants().iter().copied();
            modes.filter(|mode| ![Mode::Real, Mode::Wide, Mode::Large].contains(mode)).collect()
        }
        modes => modes.into(),
    };
    let (workloads, schedulers) = (opts.workloads.clone(), opts.schedulers.clone());
    Plan {
        modes,
        workloads,
        schedulers,
        rounds: opts.rounds.map_or(rows::ENOUGH_ROUNDS, usize::from),
    }
}

/// On bare metal if there is no kernel. Whatever was measured is returned, even if a turn failed.
fn measure_on(kernel: Option<Kernel>, turns: Vec<Turn>) -> Result<(Results, Result<()>)> {
    let mut results = Results::on(kernel.as_ref())?;
    let runner = Runner::new(kernel, turns, None)?;
    let ended = runner.run();
    results.versions.clone_from(&runner.versions);
    results.samples = runner.into_samples();
    Ok((results, ended))
}

fn print_score(opts: &Opts, seeds: &[u64]) -> Result<()> {
    let base = opts.against.as_deref().map(host::revision).transpose()?;
    let mut names = Vec::from_iter(opts.schedulers.iter().map(String::as_str));
    names.extend(names.is_empty().then_some(NOW));
    names.extend(base.is_some().then_some(BASE));
    let sides = names.iter().map(|&name| (name, usize::from(name == EEVDF)));
    let sides = Vec::from_iter(sides.chain([(EEVDF, 0)]));
    let turns = score::turns(seeds, &sides);
    if let Some(workload) = &opts.profile {
        ensure!(seeds.len() == 1 && workload.is_none(), "give a plain --profile one seed");
        return profile_turns(opts, turns, &Trial::draw(seeds[0]).to_string());
    }
    std::fs::create_dir_all(&opts.out)?;
    let runner = Runner::new(Some(Kernel::fetch(&opts.kernel)?), turns, base.as_deref())?;
    runner.run()?;
    let samples = runner.into_samples();
    let label = |name| opts.against.as_deref().filter(|_| name == BASE).unwrap_or(name);
    let pairs = sides[..names.len()].iter().map(|&side| (side, (EEVDF, 0)));
    let (mut complete, mut whole) = (true, String::new());
    for (own, other) in pairs.chain(base.map(|_| ((NOW, 0), (BASE, 0)))) {
        let score = Score::of(&samples, seeds, own, other);
        print!("{}", score.report(label(own.0), label(other.0), score::SHOWN));
        whole += &score.report(label(own.0), label(other.0), usize::MAX);
        complete &= score.failures.is_empty();
    }
    let path = opts.out.join("score.md");
    std::fs::write(&path, whole)?;
    println!("Every figure is in {}.", path.display());
    ensure!(complete, "some programs did not finish");
    Ok(())
}

fn compare(opts: &Opts, revision: &str) -> Result<()> {
    let base = host::revision(revision)?;
    let boots = opts.rounds.map_or(against::MOST_BOOTS, usize::from);
    ensure!((2..=against::MOST_BOOTS).contains(&boots), "with --against, give -r from 2 to 6");
    let plan = match opts.mode.is_empty() && opts.workloads.is_empty() {
        true => Plan::preset(boots),
        false => plan(opts),
    };
    let results = against::run(&Kernel::fetch(&opts.kernel)?, &plan, &base, boots)?;
    println!("{}", against::table(&results, revision));
    Ok(())
}

/// On the first of the chosen machines that has the workload.
fn print_profile(opts: &Opts, workload: &str) -> Result<()> {
    let mut plan = Plan { workloads: vec![workload.into()], rounds: 1, ..plan(opts) };
    if plan.schedulers.is_empty() {
        plan.schedulers = vec![NOW.into(), EEVDF.into()];
    }
    let mut turns = plan.turns();
    let mode = turns.first().context("these filters leave nothing to run; drop one")?.mode;
    turns.retain(|turn| turn.mode == mode);
    profile_turns(opts, turns, workload)
}

fn profile_turns(opts: &Opts, mut turns: Vec<Turn>, workload: &str) -> Result<()> {
    turns.iter_mut().for_each(|turn| turn.profiled = true);
    let (unit, profiles) =
        Runner::new(Some(Kernel::fetch(&opts.kernel)?), turns, None)?.profile()?;
    println!("{}", profile::table(&format!("{workload}, for each {unit}"), &profiles));
    Ok(())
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
    if let Some(seeds) = &opts.generated {
        return print_score(opts, &seeds.0);
    }
    if let Some(revision) = &opts.against {
        return compare(opts, revision);
    }
    if let Some(workload) = &opts.profile {
        return print_profile(opts, workload.as_deref().context("give --profile a workload")?);
    }
    // Now, not after an hour of measuring.
    std::fs::create_dir_all(&opts.out)?;
    let kept = opts.keep.as_deref().map(Results::load).transpose()?;
    let (mut results, ended) = match &opts.from {
        Some(path) => (Results::load(path)?, Ok(())),
        None => measure_all(opts)?,
    };
    let merged = kept.map_or(Ok(()), |kept| results.keep(kept));
    report::write(&results, &opts.out)?;
    println!("{}\nResults and charts are in {}.", report::tables(&results), opts.out.display());
    ended.and(merged)?;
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
