// SPDX-License-Identifier: GPL-2.0-only
//! The machine that runs the guests: its tools, and what it can do.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use procfs::{CpuInfo, Current};

/// Runs one of the project's set-up scripts, and returns the path that it prints.
pub fn script(name: &str, args: &[&str]) -> Result<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts").join(name);
    let output = Command::new(path).args(args).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "scripts/{name} failed");
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// The scx_now of a commit, or one that is built already.
pub fn revision(name: &str) -> Result<PathBuf> {
    if Path::new(name).is_file() { Ok(name.into()) } else { script("revision.sh", &[name]) }
}

/// The rate of the running kernel's tick, at which its coarse clock advances.
pub fn own_hz() -> Option<u32> {
    let tick = nix::time::ClockId::CLOCK_MONOTONIC_COARSE.res().ok()?;
    Some((1e9 / tick.tv_nsec() as f64).round() as u32)
}

/// Some hosts have the device but not the hardware behind it.
pub fn kvm_works() -> bool {
    let has_flag = |cpus: CpuInfo| {
        cpus.flags(0).unwrap_or_default().iter().any(|flag| ["vmx", "svm"].contains(flag))
    };
    CpuInfo::current().is_ok_and(has_flag) && File::options().write(true).open("/dev/kvm").is_ok()
}

/// QEMU's first thread fires the guest's timers. On a small host it would wait for milliseconds
/// behind the threads that emulate CPUs, so it alone is made real-time, where that is allowed.
pub(crate) fn prompt_timers() -> &'static [&'static str] {
    const CHRT: [&str; 4] = ["chrt", "--reset-on-fork", "--fifo", "1"];
    let probe = Command::new(CHRT[0]).args(&CHRT[1..]).arg("true").output();
    if probe.is_ok_and(|output| output.status.success()) { &CHRT } else { &[] }
}

/// Does each job, two to four at a time, as the host has CPUs.
pub fn side_by_side<T: Sync>(jobs: &[T], run: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let worker =
        || std::iter::from_fn(|| jobs.get(next.fetch_add(1, Ordering::Relaxed))).try_for_each(&run);
    // A guest may take its whole 3 GB.
    let count = std::thread::available_parallelism()?.get().clamp(2, 4);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(worker)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().ok().context("a job panicked")?)
    })
}

/// Finds a program, even one that only root has on its path.
pub fn which(program: &str) -> Result<PathBuf> {
    which::which(program)
        .or_else(|_| which::which_in(program, Some("/usr/sbin:/sbin"), "/"))
        .with_context(|| format!("{program} is missing; the make targets install it"))
}
