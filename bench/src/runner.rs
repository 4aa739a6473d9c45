// SPDX-License-Identifier: GPL-2.0-only
//! Running turns, in guests or on this machine, and collecting their samples.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::cache::Cache;
use crate::contenders::Contender;
use crate::guest::{self, Image, Kernel, StaleBreakpoint};
use crate::measure::Turn;
use crate::results::{Mode, Outcome, Sample};
use crate::workloads::{programs, tools};
use crate::{cgroup, scheduler};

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
    programs::WORKLOADS.iter().any(|(name, _)| turn.workloads.iter().any(|own| own == name))
}

fn find_or_build(contender: &Contender, program: &str) -> Result<PathBuf> {
    if !contender.is_ours() {
        return guest::script("peers.sh", &[program, contender.version]);
    }
    let path = std::env::current_exe()?.with_file_name(program);
    ensure!(path.exists(), "{program} is not built; use `make bench`");
    Ok(path)
}

impl Runner {
    /// Takes what it can from the cache, and builds what the rest needs.
    pub fn new(kernel: Option<Kernel>, mut turns: Vec<Turn>) -> Result<Self> {
        let guests = kernel.map(|kernel| Cache::open(&kernel).map(|cache| (kernel, cache)));
        let guests = guests.transpose()?;
        let wanted = turns.iter().any(has_programs);
        let programs = wanted.then(|| guest::script("programs.sh", &[])).transpose()?;
        let tools = programs.as_ref().map(|path| std::fs::read_to_string(path.join("versions")));
        let tools = tools.transpose()?.unwrap_or_default();
        let mut versions: Vec<_> = tools.lines().filter_map(|line| line.split_once(' ')).collect();

        let (mut samples, mut schedulers) = (Vec::new(), BTreeMap::new());
        for turn in &mut turns {
            if has_programs(turn) {
                turn.tools.clone_from(&tools);
            }
            for workload in std::mem::take(&mut turn.workloads) {
                match guests.as_ref().and_then(|(_, cache)| cache.get(turn, &workload)) {
                    Some(sample) => samples.push(sample),
                    None => turn.workloads.push(workload),
                }
            }
            let contender = Contender::named(&turn.scheduler).context("no such scheduler")?;
            if let Some(program) = contender.program() {
                versions.extend((!contender.is_ours()).then_some((program, contender.version)));
                if !turn.workloads.is_empty() && !schedulers.contains_key(program) {
                    schedulers.insert(program, find_or_build(contender, program)?);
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
        guest::side_by_side(&counted, |turns| self.round(turns))?;
        real.into_iter().try_for_each(|turns| self.round(turns))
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
                if let Ok(sample) = serde_json::from_str(line) {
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
        let mut command = format!("export {}=/programs", programs::DIRECTORY);
        for turn in turns {
            if let Some(program) = Contender::named(&turn.scheduler).and_then(Contender::program) {
                image.add(&self.schedulers[program])?;
            }
            tools::install(&image, &turn.workloads)?;
            let scale =
                if turn.mode == Mode::Real && guest::kvm_works() { HARDWARE_SCALE } else { "1" };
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
            .envs(self.programs.iter().map(|path| (programs::DIRECTORY, path)))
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
