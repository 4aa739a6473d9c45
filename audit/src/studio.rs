// SPDX-License-Identifier: GPL-2.0-only
//! The host's side: a guest for each run of a scenario.
//!
//! Booting and attaching take several times as long as a scenario. So each machine does that once,
//! and every scenario starts from a copy of it. That is also why a run repeats exactly.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use scx_now_bench::guest::{Image, Kernel, StaleBreakpoint};
use scx_now_bench::machine::{Machine, PLAIN_COPIES};

use crate::recording::{MAILBOX_AT, MAILBOX_BYTES, Recording};
use crate::scenario::{Hardware, Scenario};

/// Only a guest is booted with this word, so no argument can load a scheduler on the host.
pub const GUEST_MARK: &str = "scx_now.audit";
const TIMEOUT: Duration = Duration::from_secs(300);
const MEMORY_MB: u64 = 3072;
/// What `scripts/lockstep/lockstep.patch` prints once the guest can be saved.
const FROZEN: &str = "lockstep: frozen";
/// The memory is copied as a file, so QEMU saves only the CPUs and the devices.
const LEAVE_MEMORY: &str = "migrate_set_capability x-ignore-shared on";
/// Each takes some hundred MB of the host's memory.
const SNAPSHOTS_KEPT: usize = 4;

/// A file in the host's memory, which other programs can open.
struct Memory(File);

impl Memory {
    fn new(megabytes: u64) -> Result<Self> {
        let file = File::from(memfd_create("guest", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(megabytes << 20)?;
        Ok(Self(file))
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

struct Snapshot {
    memory: Memory,
    devices: Memory,
}

type Slot = Arc<OnceLock<Result<Snapshot>>>;

pub struct Studio {
    pub kernel: Kernel,
    /// A built scx_now, or none for EEVDF.
    scheduler: Option<PathBuf>,
    /// The CPUs really run at the same time, by the host's clock.
    parallel: bool,
    /// Where recordings are kept.
    archive: Option<PathBuf>,
    snapshots: Mutex<Vec<(Hardware, Slot)>>,
}

impl Studio {
    pub fn new(
        kernel: Kernel,
        scheduler: Option<PathBuf>,
        parallel: bool,
        archive: Option<PathBuf>,
    ) -> Self {
        Self { kernel, scheduler, parallel, archive, snapshots: Mutex::default() }
    }

    fn machine(&self, hardware: &Hardware, memory: &Memory, options: &str) -> Machine {
        let Hardware { cpus, smt, caches, nodes, .. } = *hardware;
        let threads = 1 + usize::from(smt);
        let smp =
            format!("{cpus},sockets={caches},cores={},threads={threads}", cpus / caches / threads);
        let mut qemu = format!(
            "{} -seed 1 -rtc base=2026-01-01T00:00:00 \
             -global migration.store-global-state=off {options}",
            if smt { "-cpu Nehalem" } else { PLAIN_COPIES },
        );
        let (size, each) = (MEMORY_MB as usize / nodes, cpus / nodes);
        for node in 0..nodes {
            qemu += &format!(
                " -object memory-backend-file,id=m{node},size={size}M,offset={}M,share=on,mem-path={} \
                 -numa node,memdev=m{node},cpus={}-{}",
                node * size,
                memory.path(),
                node * each,
                (node + 1) * each - 1
            );
        }
        let mut cmdline =
            format!("{GUEST_MARK} nokaslr mitigations=off memmap={MAILBOX_BYTES}${MAILBOX_AT}");
        cmdline.extend(hardware.nohz_full.map(|cpus| format!(" nohz_full={}", String::from(cpus))));
        cmdline.extend(hardware.threadirqs.then_some(" threadirqs"));
        cmdline.extend(hardware.preempt_full.then_some(" preempt=full"));
        let (qemu, cmdline) = (&*qemu.leak(), &*cmdline.leak());
        Machine { qemu, cmdline, counted: !self.parallel, ..Machine::lockstep(smp.leak()) }
    }

    fn image(&self) -> Result<(Image, String)> {
        let image = Image::new()?;
        image.add_at(&std::env::current_exe()?, "/usr/local/bin/audit".as_ref())?;
        if let Some(scheduler) = &self.scheduler {
            image.add_at(scheduler, "/usr/local/bin/scx_now".as_ref())?;
        }
        let mut command = String::from("audit --play 2>&1");
        command.extend(self.scheduler.is_none().then_some(" --eevdf"));
        command.extend(self.parallel.then_some(" --parallel"));
        Ok((image, command))
    }

    fn take_snapshot(&self, hardware: &Hardware) -> Result<Snapshot> {
        let ((image, command), mut words, mut monitor) = (self.image()?, String::new(), None);
        let snapshot = Snapshot { memory: Memory::new(MEMORY_MB)?, devices: Memory::new(0)? };
        let socket = image.root().with_file_name("monitor");
        let options = format!("-monitor unix:{},server=on,wait=off", socket.display());
        let machine = self.machine(hardware, &snapshot.memory, &options);
        let save = || {
            let mut monitor = UnixStream::connect(&socket)?;
            write!(
                monitor,
                "stop\n{LEAVE_MEMORY}\nmigrate file:{}\nquit\n",
                snapshot.devices.path()
            )
            .map(|()| monitor)
        };
        let ended = machine.run(&self.kernel, &image, &command, TIMEOUT, |line| match line {
            FROZEN => monitor = Some(save()),
            _ => words += &format!("{line}\n"),
        });
        let ended = format!("{words}{:#}", ended.err().context("the guest never froze")?);
        monitor.context(ended.clone())??;
        ensure!(snapshot.devices.0.metadata()?.len() > 0, "QEMU did not save the guest: {ended}");
        Ok(snapshot)
    }

    fn slot(&self, hardware: &Hardware) -> Result<Slot> {
        let mut kept = self.snapshots.lock().ok().context("a job panicked")?;
        let found =
            kept.iter().position(|(own, _)| own == hardware).map(|index| kept.remove(index).1);
        kept.truncate(SNAPSHOTS_KEPT - 1);
        kept.insert(0, (hardware.clone(), found.unwrap_or_default()));
        Ok(kept[0].1.clone())
    }

    fn boot(&self, scenario: &Scenario) -> Result<Recording> {
        let (mut memory, slot) = (Memory::new(MEMORY_MB)?, self.slot(&scenario.machine)?);
        let ((image, command), options) = if self.parallel {
            (self.image()?, String::new())
        } else {
            let snapshot = slot.get_or_init(|| self.take_snapshot(&scenario.machine));
            let snapshot = snapshot.as_ref().map_err(|error| anyhow!("{error:#}"))?;
            // It leaves the holes out.
            let copied =
                Command::new("cp").arg(snapshot.memory.path()).arg(memory.path()).status()?;
            ensure!(copied.success(), "there is no memory for a copy of the guest");
            let (image, devices) = (Image::new()?, snapshot.devices.path());
            image.write("orders", &format!("{LEAVE_MEMORY}\nmigrate_incoming file:{devices}\n"))?;
            let orders = image.root().join("orders").display().to_string();
            let monitor = format!("-chardev file,id=m,path=/dev/null,input-path={orders} -mon m");
            ((image, String::new()), format!("-incoming defer {monitor}"))
        };
        memory.0.write_all_at(scenario.to_string().as_bytes(), MAILBOX_AT)?;
        let (machine, mut words) =
            (self.machine(&scenario.machine, &memory, &options), String::new());
        let ended = machine.run(&self.kernel, &image, &command, TIMEOUT, |line| {
            words += &format!("{line}\n");
        });
        ended.context(words)?;
        memory.0.seek(SeekFrom::Start(MAILBOX_AT))?;
        Recording::read(memory.0)
    }

    fn archived(&self, scenario: &Scenario) -> Result<Option<PathBuf>> {
        let Some(directory) = &self.archive else { return Ok(None) };
        let (mut hasher, program) = (DefaultHasher::new(), self.scheduler.as_ref().map(fs::read));
        (scenario.to_string(), &self.kernel.release, program.transpose()?).hash(&mut hasher);
        fs::create_dir_all(directory)?;
        Ok(Some(directory.join(format!("{:016x}", hasher.finish()))))
    }

    pub fn record(&self, scenario: &Scenario) -> Result<Recording> {
        let path = self.archived(scenario)?;
        if let Some(Ok(kept)) = path.as_ref().map(|path| Recording::read(File::open(path)?)) {
            return Ok(kept);
        }
        let mut recording = self.boot(scenario);
        for _ in 1..StaleBreakpoint::MAX_BOOTS {
            if recording.as_ref().is_err_and(|error| error.is::<StaleBreakpoint>()) {
                recording = self.boot(scenario);
            }
        }
        let recording = recording?;
        path.map_or(Ok(()), |path| recording.write(File::create(path)?))?;
        Ok(recording)
    }
}
