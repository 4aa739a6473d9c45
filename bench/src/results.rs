// SPDX-License-Identifier: GPL-2.0-only
//! The saved results. A change that old files cannot follow needs a new version and a migration.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use procfs::{CpuInfo, Current};
use serde::{Deserialize, Serialize};

use crate::guest::Kernel;
use crate::machine::{Machine, Model, PLAIN_COPIES};
use crate::workloads::Figures;
use crate::{host, task};

/// Each version has only added to the one before, whose files read as if the additions were empty.
pub const VERSION: u64 = 4;

#[derive(
    Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// One emulated CPU, on which each instruction takes 8 ns
    Counted,
    /// Two CPUs by the host's clock, or all of them on bare metal
    Real,
    /// Eight emulated CPUs in lockstep, at 1 ns an instruction
    Lockstep,
    /// Real programs on four such CPUs
    Programs,
    /// Workloads from public reports, on four CPUs at 4 ns an instruction
    Reports,
    /// 32 CPUs with four caches, at 1 ns an instruction
    Wide,
    /// More workloads from public reports, on four CPUs at 2 ns an instruction
    Four,
    /// 16 CPUs with four caches, at 2 ns
    Sixteen,
    /// Eight CPUs, of which seven are `nohz_full`, at 2 ns
    Tickless,
    /// Eight CPUs at 2 ns, one of them shared with a real-time task
    Fifo,
    /// Eight CPUs on two dies, under the cache model
    Caches,
    /// Four idle CPUs, with a resolution of 0.25 µs
    Calls,
    /// Eight CPUs with P-states, under schedutil
    Clocks,
    /// Four cores of two threads, which slow each other
    Siblings,
    /// Two nodes of four such cores, under the cache model
    Nodes,
    /// 64 CPUs with eight caches on two nodes, under the cache model
    Large,
}

/// Entering and leaving an interrupt, and the instructions that it displaces from the pipeline.
const INTERRUPT_NS: u32 = 1000;
/// QEMU's default CPU shows no second thread.
const THREADED: &str = "-cpu Nehalem";

impl Mode {
    pub fn machine(self) -> Machine {
        let plain = |cpus| Machine { qemu: PLAIN_COPIES, ..Machine::lockstep(cpus) };
        let slower = |cpus| Machine { shift: 1, ..plain(cpus) };
        let threaded = |cpus| Machine { qemu: THREADED, ..Machine::lockstep(cpus) };
        let nodes = |cpus, smt| Model::Nodes { cpus, llc: 8, smt };
        let machine = match self {
            Self::Four => slower("4,cores=4"),
            Self::Sixteen => slower("16,sockets=4,cores=4"),
            Self::Tickless => Machine { cmdline: "nohz_full=1-7", ..slower("8,cores=8") },
            Self::Fifo => slower("8,cores=8"),
            Self::Caches => plain("8,sockets=2,cores=4").with(Model::Caches(4)),
            Self::Calls => Machine { stretch_ns: 256, ..plain("4,cores=4") },
            Self::Clocks => plain("8,cores=8").with(Model::Clocks),
            Self::Siblings => threaded("8,cores=4,threads=2").with(Model::Siblings),
            Self::Nodes => threaded("16,sockets=2,cores=4,threads=2").with(nodes(8, true)),
            Self::Large => plain("64,sockets=8,cores=8").with(nodes(32, false)),
            Self::Counted => Machine::COUNTED,
            Self::Real => Machine::TWO_CPUS,
            Self::Lockstep => Machine::lockstep("8,cores=8"),
            Self::Programs => Machine::lockstep("4,cores=4"),
            Self::Reports => Machine { shift: 2, ..Machine::lockstep("4,cores=4") },
            Self::Wide => Machine::lockstep("32,sockets=4,cores=8"),
        };
        Machine { interrupt_ns: INTERRUPT_NS, ..machine }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Figures(Figures),
    Ejected,
    NotLoaded(String),
    Failed(String),
    Skipped(String),
}

/// One run of one workload under one scheduler.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Sample {
    pub mode: Mode,
    pub workload: String,
    pub scheduler: String,
    pub round: usize,
    pub outcome: Outcome,
}

/// Nanoseconds for an operation and the find after it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct HeapSample {
    pub cpus: u32,
    pub operations: usize,
    pub ours_ns: f64,
    pub swapping_ns: f64,
    pub scan_ns: f64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Results {
    pub version: u64,
    pub kernel: String,
    /// What ran the real-time rows: `emulation`, `KVM` or `bare metal`.
    pub platform: String,
    pub host_cpu: String,
    pub samples: Vec<Sample>,
    pub heap: Vec<HeapSample>,
    #[serde(default)]
    pub hz: Option<u32>,
    /// Of the peers and the real programs.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    /// The headline rows on further kernels.
    #[serde(default)]
    pub others: Vec<Results>,
}

/// The median of the rounds, and half their range as a part of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    pub spread: f64,
    pub rounds: usize,
}

impl Results {
    /// With no samples yet. Without a kernel, they are to come from this machine itself.
    pub fn on(kernel: Option<&Kernel>) -> Result<Self> {
        let (release, platform) = match kernel {
            Some(kernel) if host::kvm_works() => (kernel.release.clone(), "KVM"),
            Some(kernel) => (kernel.release.clone(), "emulation"),
            None => (std::fs::read_to_string("/proc/sys/kernel/osrelease")?, "bare metal"),
        };
        let cpus = CpuInfo::current()?;
        let model = cpus.model_name(0).unwrap_or("unknown CPU");
        Ok(Self {
            version: VERSION,
            kernel: release.trim().into(),
            platform: platform.into(),
            host_cpu: format!("{} × {model}", task::cpus().len()),
            hz: kernel.map_or_else(host::own_hz, Kernel::hz),
            versions: BTreeMap::new(),
            samples: Vec::new(),
            heap: Vec::new(),
            others: Vec::new(),
        })
    }

    /// Takes over from `earlier` whatever was not measured again on the same kernel.
    pub fn keep(&mut self, earlier: Self) -> Result<()> {
        ensure!(
            earlier.kernel == self.kernel,
            "the results to keep are of Linux {}, and these of {}; measure all of them again",
            earlier.kernel,
            self.kernel
        );
        let key =
            |sample: &Sample| (sample.mode, sample.workload.clone(), sample.scheduler.clone());
        let measured: BTreeSet<_> = self.samples.iter().map(key).collect();
        self.samples.extend(earlier.samples.into_iter().filter(|s| !measured.contains(&key(s))));
        self.versions = earlier.versions.into_iter().chain(self.versions.clone()).collect();
        if self.heap.is_empty() {
            self.heap = earlier.heap;
        }
        for other in earlier.others {
            match self.others.iter_mut().find(|own| own.kernel == other.kernel) {
                Some(own) => own.keep(other)?,
                None => self.others.push(other),
            }
        }
        Ok(())
    }

    pub fn load(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let json: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
            let version = json["version"].as_u64().context("it has no version")?;
            ensure!(
                (1..=VERSION).contains(&version),
                "it has version {version}, and this build reads 1 to {VERSION}"
            );
            Ok(serde_json::from_value(json)?)
        };
        read().with_context(|| format!("cannot read {} as results of `make bench`", path.display()))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        Ok(std::fs::write(path, serde_json::to_string(self)? + "\n")?)
    }

    /// A figure over all rounds, or a word for why there is none. A scheduler that failed in any
    /// round has no figure. The word is empty if it was not run.
    pub fn summary(
        &self,
        mode: Mode,
        workload: &str,
        scheduler: &str,
        figure: &str,
    ) -> Result<Summary, &'static str> {
        let mut values = Vec::new();
        for sample in &self.samples {
            if (sample.mode, &*sample.workload, &*sample.scheduler) != (mode, workload, scheduler) {
                continue;
            }
            match &sample.outcome {
                Outcome::Figures(figures) => values.extend(figures.get(figure).copied()),
                Outcome::Ejected => return Err("ejected"),
                Outcome::NotLoaded(_) => return Err("not loaded"),
                Outcome::Failed(_) => return Err("failed"),
                Outcome::Skipped(_) => return Err("skipped"),
            }
        }
        values.sort_by(f64::total_cmp);
        let (Some(least), Some(most)) = (values.first(), values.last()) else {
            return Err("");
        };
        let median = (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0;
        let spread = if median > 0.0 { (most - least) / 2.0 / median } else { 0.0 };
        Ok(Summary { median, spread, rounds: values.len() })
    }
}
