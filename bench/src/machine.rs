// SPDX-License-Identifier: GPL-2.0-only
//! The hardware of a guest, and how QEMU is told of it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::host::{kvm_works, script, which};
use crate::model;
use crate::task::LOCKSTEP;

/// Told that `rep movsb` is fast, a guest uses it, and in counted time QEMU then leaves its
/// translated code for each byte. Without that a scheduler loads in half the host's time.
pub const PLAIN_COPIES: &str = "-cpu max,-la57,-erms,-fsrm,-fsrs,-fzrm,-fsrc";
/// `acpi-cpufreq` drives no CPU that claims to be an AMD of this age.
const INTEL: &str = "vendor=GenuineIntel,family=6,model=58";

/// What lockstep adds to CPUs that are otherwise all alike and have no caches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    None,
    /// Misses stall a CPU. So many CPUs share each last-level cache.
    Caches(usize),
    /// Five P-states for each of eight CPUs, under schedutil.
    Clocks,
    /// A CPU runs at [`SIBLING_PERCENT`] of its speed while the other thread of its core is busy.
    Siblings,
    /// Two NUMA nodes of `cpus` each, with caches. With `smt`, siblings slow each other too.
    Nodes {
        cpus: usize,
        llc: usize,
        smt: bool,
    },
}

pub const MEMORY_MB: usize = 3072;
pub const SIBLING_PERCENT: u32 = 62;

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// As QEMU's `-smp` takes it.
    pub cpus: &'static str,
    /// Time advances with the instructions of each CPU, in lockstep, whatever the host does.
    pub counted: bool,
    /// In counted time an instruction takes 2 to this power nanoseconds.
    pub shift: u8,
    /// How long each CPU runs before the next has its turn, and so the resolution of counted time.
    pub stretch_ns: u32,
    /// What taking an interrupt costs beyond its instructions.
    pub interrupt_ns: u32,
    pub model: Model,
    /// The cache model counts, even if it stalls nothing.
    pub profiled: bool,
    pub qemu: &'static str,
    pub cmdline: &'static str,
}

/// How to start a machine.
pub(crate) struct Launch {
    pub emulator: PathBuf,
    pub options: Vec<String>,
    pub cmdline: String,
}

impl Machine {
    pub const COUNTED: Self = Self { shift: 3, ..Self::lockstep("1") };
    pub const TWO_CPUS: Self = Self { counted: false, ..Self::lockstep("2") };

    /// At 1 ns an instruction.
    pub const fn lockstep(cpus: &'static str) -> Self {
        let (qemu, cmdline) = ("", "");
        Self {
            cpus,
            counted: true,
            shift: 0,
            stretch_ns: 2048,
            interrupt_ns: 0,
            model: Model::None,
            profiled: false,
            qemu,
            cmdline,
        }
    }

    pub const fn with(self, model: Model) -> Self {
        Self { model, ..self }
    }

    pub fn has_caches(&self) -> bool {
        self.profiled || matches!(self.model, Model::Caches(_) | Model::Nodes { .. })
    }

    /// The cache model appends its counts to `profile`.
    pub(crate) fn launch(&self, profile: &Path) -> Result<Launch> {
        let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        if !self.counted {
            let kvm = if kvm_works() { "-accel kvm" } else { "" };
            let options = words(&format!("{kvm} -accel tcg,thread=multi {}", self.qemu));
            let (emulator, cmdline) = (which("qemu-system-x86_64")?, self.cmdline.into());
            return Ok(Launch { emulator, options, cmdline });
        }
        let emulator = script("qemu.sh", &[])?;
        let beside = |name| emulator.with_file_name(name).display().to_string();
        let mut options = words(&format!(
            "-L /usr/share/seabios -L /usr/share/qemu -accel tcg -cpu max,-la57 \
             -icount shift={},sleep=off -rtc clock=vm {}",
            self.shift, self.qemu
        ));
        let mut cmdline = format!("{LOCKSTEP}={} {}", self.shift, self.cmdline);
        if self.has_caches() {
            let mut plugin = format!("{},profile={}", beside("caches.so"), profile.display());
            plugin += &match self.model {
                Model::Caches(llc) => format!(",llc={llc}"),
                Model::Nodes { cpus, llc, .. } => {
                    format!(",llc={llc},node={cpus},node_mb={}", MEMORY_MB / 2)
                }
                _ => ",charge=0".into(),
            };
            options.extend(["-plugin".into(), plugin]);
            cmdline += &format!(" nokaslr {}=1", model::PRESENT);
        }
        if let Model::Nodes { cpus, .. } = self.model {
            for node in 0..2 {
                options.extend(words(&format!(
                    "-object memory-backend-ram,id=m{node},size={}M -numa node,memdev=m{node},cpus={}-{}",
                    MEMORY_MB / 2,
                    node * cpus,
                    (node + 1) * cpus - 1
                )));
            }
        }
        if self.model == Model::Clocks {
            options.extend(["-acpitable".into(), format!("file={}", beside("pstates.aml"))]);
            options.extend(words(&format!("{PLAIN_COPIES},{INTEL}")));
            cmdline += " cpufreq.default_governor=schedutil";
        }
        Ok(Launch { emulator, options, cmdline })
    }

    /// The patches take their settings from the environment.
    pub(crate) fn set_environment(&self, qemu: &mut Command) {
        qemu.env("QEMU_LOCKSTEP", (self.stretch_ns >> self.shift).to_string());
        qemu.env("QEMU_LOCKSTEP_INTERRUPT_NS", self.interrupt_ns.to_string());
        if matches!(self.model, Model::Siblings | Model::Nodes { smt: true, .. }) {
            qemu.env("QEMU_LOCKSTEP_SMT", SIBLING_PERCENT.to_string());
        }
    }
}
