// SPDX-License-Identifier: GPL-2.0-only
//! Running turns, in guests or on this machine, and collecting their samples.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::cache::Cache;
use crate::contenders::{BASE, Contender};
use crate::guest::{Image, Kernel, StaleBreakpoint};
use crate::machine::Machine;
use crate::measure::{self, Turn};
use crate::profile::{self, Blocks, Profile, Symbols};
use crate::results::{Mode, Outcome, Sample};
use crate::workloads::{programs, setting, switchers, tools};
use crate::{cgroup, host, scheduler};

/// How much more work the outside tools are given on real hardware than under emulation.
const HARDWARE_SCALE: &str = "20";
const TIME_PER_SAMPLE: Duration = Duration::from_secs(120);

pub struct Runner {
    /// `None` for bare metal.
    guests: Option<(Kernel, Cache)>,
    turns: Vec<Turn>,
    /// The schedulers that have to run, by the names of their programs.
    schedulers: BTreeMap<&'static str, PathBuf>,
    programs: Option<PathBuf>,
    pub versions: BTreeMap<String, String>,
    progress: ProgressBar,
    samples: Mutex<Vec<Sample>>,
}

fn has_programs(turn: &Turn) -> bool {
    let mut all = programs::WORKLOADS.iter().chain(switchers::WORKLOADS);
    all.any(|(name, _)| turn.workloads.iter().any(|own| own == name))
}

fn find_or_build(contender: &Contender, program: &str, base: Option<&Path>) -> Result<PathBuf> {
    if contender.name == BASE {
        return Ok(base.context("the scheduler `base` is the one that --against names")?.into());
    }
    if !contender.is_ours() {
        return host::script("peers.sh", &[program, contender.version]);
    }
    let path = std::env::current_exe()?.with_file_name(program);
    ensure!(path.exists(), "{program} is not built; use `make bench`");
    Ok(path)
}

/// Adds what the cache model has counted, for each switch.
fn add_costs(sample: &mut Sample, blocks: Result<Blocks>) {
    match (&mut sample.outcome, blocks) {
        (Outcome::Figures(figures), Ok(blocks)) => {
            let switches = figures.get("modelled_switches").map_or(1.0, |count| count.max(1.0));
            figures.insert("path".into(), blocks.in_bpf()[0] / switches);
            figures.insert("lines".into(), blocks.total(|_| true)[1] / switches);
        }
        (outcome, Err(error)) => *outcome = Outcome::Failed(format!("{error:#}")),
        _ => {}
    }
}

impl Runner {
    /// Takes what it can from the cache, and builds what the rest needs.
    pub fn new(kernel: Option<Kernel>, mut turns: Vec<Turn>, base: Option<&Path>) -> Result<Self> {
        let guests = kernel.map(|kernel| Cache::open(&kernel, base).map(|cache| (kernel, cache)));
        let guests = guests.transpose()?;
        let wanted = turns.iter().any(has_programs);
        let programs = wanted.then(|| host::script("programs.sh", &[])).transpose()?;
        let tools = programs.as_ref().map(|path| std::fs::read_to_string(path.join("versions")));
        let tools = tools.transpose()?.unwrap_or_default();
        let mut versions: Vec<_> = tools.lines().filter_map(|line| line.split_once(' ')).collect();

        let (mut samples, mut schedulers) = (Vec::new(), BTreeMap::new());
        for turn in &mut turns {
            if has_programs(turn) {
                turn.tools.clone_from(&tools);
            }
            for workload in std::mem::take(&mut turn.workloads) {
                let cache = guests.as_ref().filter(|_| !turn.profiled);
                match cache.and_then(|(_, cache)| cache.get(turn, &workload)) {
                    Some(sample) => samples.push(sample),
                    None => turn.workloads.push(workload),
                }
            }
            let contender = Contender::named(&turn.scheduler).context("no such scheduler")?;
            if let Some(program) = contender.program() {
                versions.extend((!contender.is_ours()).then_some((program, contender.version)));
                if !turn.workloads.is_empty() && !schedulers.contains_key(program) {
                    schedulers.insert(program, find_or_build(contender, program, base)?);
                }
            }
        }
        turns.retain(|turn| !turn.workloads.is_empty());
        let versions = versions.iter().map(|&(name, version)| (name.into(), version.into()));
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?;
        let count = turns.iter().map(|turn| turn.workloads.len() as u64).sum();
        Ok(Self {
            guests,
            turns,
            schedulers,
            programs,
            versions: versions.collect(),
            progress: ProgressBar::new(count).with_style(style),
            samples: Mutex::new(samples),
        })
    }

    /// Guests in counted time do not mind company, so they share the host. Others have it alone.
    pub fn run(&self) -> Result<()> {
        let boots = self.turns.chunk_by(|a, b| (a.mode, a.round) == (b.mode, b.round));
        let (real, counted): (Vec<_>, Vec<_>) =
            boots.partition(|turns| turns[0].mode == Mode::Real);
        host::side_by_side(&counted, |turns| self.round(turns))?;
        real.into_iter().try_for_each(|turns| self.round(turns))
    }

    /// Runs turns of one workload under the cache model. Returns what an operation is, and each
    /// scheduler's profile for one.
    pub fn profile(&self) -> Result<(&'static str, Vec<(String, Profile)>)> {
        let (kernel, _) = self.guests.as_ref().context("a profile needs a guest")?;
        let machine = self.turns[0].mode.machine();
        ensure!(machine.counted, "a profile needs counted time; give -m another mode");
        let machine = Machine { profiled: true, ..machine };
        let (image, command) = self.prepare(&self.turns)?;
        let (mut symbols, mut taken) = (Symbols::default(), Vec::new());
        machine.run(kernel, &image, &command, TIME_PER_SAMPLE * 60, |line| {
            if let Some(symbol) = line.strip_prefix(profile::SYMBOL) {
                symbols.learn(symbol);
            } else if let Ok(sample) = serde_json::from_str::<Sample>(line) {
                let functions = Blocks::take(&image.profile()).map(|b| b.by_function(&symbols));
                taken.push((sample, functions));
            }
        })?;
        let (mut unit, mut profiles) = ("", Vec::new());
        for (Sample { scheduler, outcome, .. }, functions) in taken {
            let Outcome::Figures(figures) = outcome else {
                anyhow::bail!("the workload did not run under {scheduler}: {outcome:?}");
            };
            let counts = [("modelled_operations", "operation"), ("modelled_switches", "switch")];
            let count = |(name, unit)| Some((*figures.get(name).filter(|n| **n > 0.0)?, unit));
            let (count, own_unit) =
                counts.into_iter().find_map(count).context("the workload measured no span")?;
            let each = functions?.into_iter().map(|(name, cost)| (name, cost.map(|n| n / count)));
            profiles.push((scheduler, each.collect()));
            unit = own_unit;
        }
        Ok((unit, profiles))
    }

    pub fn into_samples(self) -> Vec<Sample> {
        self.progress.finish_and_clear();
        self.samples.into_inner().unwrap_or_default()
    }

    fn collect(&self, turn: &Turn, sample: Sample) {
        let mut label = format!("{:?} {} under {}", sample.mode, sample.workload, sample.scheduler);
        if let Some((_, cache)) = &self.guests
            && let Err(error) = cache.put(turn, &sample)
        {
            label += &format!(", which could not be kept: {error}");
        }
        self.progress.inc(1);
        if self.progress.is_hidden() {
            let (done, all) = (self.progress.position(), self.progress.length().unwrap_or(0));
            eprintln!("{done}/{all} {} s: {label}", self.progress.elapsed().as_secs());
        }
        self.progress.set_message(label);
        if let Ok(mut samples) = self.samples.lock() {
            samples.push(sample);
        }
    }

    /// A guest that dies costs the workload that it was running, and another takes the rest.
    fn round(&self, turns: &[Turn]) -> Result<()> {
        let Some((kernel, _)) = &self.guests else {
            return turns.iter().try_for_each(|turn| self.on_bare_metal(turn));
        };
        let (machine, mut left) = (turns[0].mode.machine(), turns.to_vec());
        let finish = |left: &mut Vec<Turn>, sample: Sample| {
            if let Some(turn) = left.iter_mut().find(|turn| turn.scheduler == sample.scheduler) {
                turn.workloads.retain(|name| *name != sample.workload);
                self.collect(turn, sample);
            }
            left.retain(|turn| !turn.workloads.is_empty());
        };
        for _ in 0..StaleBreakpoint::MAX_BOOTS {
            let (image, command) = self.prepare(&left)?;
            let count: usize = left.iter().map(|turn| turn.workloads.len()).sum();
            let timeout = TIME_PER_SAMPLE * (count as u32 + 5);
            let ended = machine.run(kernel, &image, &command, timeout, |line| {
                if let Ok(mut sample) = serde_json::from_str(line) {
                    if machine.has_caches() {
                        add_costs(&mut sample, Blocks::take(&image.profile()));
                    }
                    finish(&mut left, sample);
                }
            });
            let (Err(error), Some(turn)) = (ended, left.first()) else { return Ok(()) };
            self.progress.suspend(|| eprintln!("{error:#}"));
            if !error.is::<StaleBreakpoint>() {
                let sample = turn.sample(&turn.workloads[0], Outcome::Failed(format!("{error:#}")));
                finish(&mut left, sample);
            }
        }
        anyhow::bail!("the guest died {} times", StaleBreakpoint::MAX_BOOTS)
    }

    fn prepare(&self, turns: &[Turn]) -> Result<(Image, String)> {
        let image = Image::new()?;
        image.add_at(&std::env::current_exe()?, "/usr/local/bin/scx_now_bench".as_ref())?;
        if let Some(directory) = self.programs.as_ref().filter(|_| turns.iter().any(has_programs)) {
            image.add_tree(directory, "/programs".as_ref())?;
        }
        let mut command = format!("export {}=/programs", setting::DIRECTORY);
        for (index, turn) in turns.iter().enumerate() {
            if turn.profiled {
                let kind = if index == 0 { "all" } else { "bpf" };
                command += &format!(" && export {}={kind}", measure::SYMBOLS);
            }
            if let Some(program) = Contender::named(&turn.scheduler).and_then(Contender::program) {
                image.add_at(
                    &self.schedulers[program],
                    &Path::new("/usr/local/bin").join(program),
                )?;
            }
            tools::install(&image, &turn.workloads)?;
            let scale =
                if turn.mode == Mode::Real && host::kvm_works() { HARDWARE_SCALE } else { "1" };
            let turn = serde_json::to_string(turn)?;
            command += &format!(" && SCX_NOW_BENCH_SCALE={scale} scx_now_bench --measure '{turn}'");
        }
        Ok((image, command))
    }

    /// The turn runs in a process group of its own. However it ends, that group is killed, which
    /// detaches its scheduler, and the cgroups are put back.
    fn on_bare_metal(&self, turn: &Turn) -> Result<()> {
        static GROUP: AtomicI32 = AtomicI32::new(0);
        let kill_group = || match GROUP.swap(0, Ordering::SeqCst) {
            0 => {}
            group => drop(killpg(Pid::from_raw(group), Signal::SIGKILL)),
        };
        // Fails only in later turns, when it is there already.
        let _ = ctrlc::set_handler(kill_group);
        let _restore = cgroup::Restore::new()?;

        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let directories = self.schedulers.values().map(|path| path.with_file_name(""));
        let path = directories.chain(std::env::split_paths(&inherited));
        let mut child = Command::new(std::env::current_exe()?)
            .args(["--measure", &serde_json::to_string(turn)?])
            .envs(self.programs.iter().map(|path| (setting::DIRECTORY, path)))
            .env("PATH", std::env::join_paths(path)?)
            .env("SCX_NOW_BENCH_SCALE", HARDWARE_SCALE)
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()?;
        GROUP.store(child.id() as i32, Ordering::SeqCst);
        let lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        let samples = lines.map_while(Result::ok).flat_map(|line| serde_json::from_str(&line));
        samples.for_each(|sample| self.collect(turn, sample));
        let status = child.wait();
        kill_group();
        scheduler::wait_for(Duration::from_secs(20), || scheduler::state() == "disabled");
        ensure!(status?.success(), "the round was interrupted");
        Ok(())
    }
}
