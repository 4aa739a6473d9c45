// SPDX-License-Identifier: GPL-2.0-only
//! `make demo`: light tasks beside a build, in a guest with four CPUs.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::cgroup::Cgroup;
use crate::guest::{Image, Kernel};
use crate::host;
use crate::machine::Machine;
use crate::scheduler::Scheduler;
use crate::task::{self, us};
use crate::workloads::latency::Periodic;

/// Only a guest is booted with this word, so the demo cannot load a scheduler on the host.
const GUEST_MARK: &str = "scx_now.demo";

fn boot(kernel: &str) -> Result<()> {
    let (kernel, image, this) = (Kernel::fetch(kernel)?, Image::new()?, std::env::current_exe()?);
    image.add(&this)?;
    image.add(&this.with_file_name("scx_now"))?;
    let counted = !host::kvm_works();
    let how = if counted { "emulated at 1 ns an instruction" } else { "under KVM" };
    println!("Booting Linux {} on four CPUs, {how}.", kernel.release);
    let machine = Machine { counted, cmdline: GUEST_MARK, ..Machine::lockstep("4,cores=4") };
    let timeout = Duration::from_secs(900);
    machine.run(&kernel, &image, "scx_now_bench --demo 2>&1", timeout, |line| println!("{line}"))
}

fn show(command: &str, pipe: &str) -> Result<()> {
    println!("\n# {command}");
    let status = Command::new("sh").args(["-c", &format!("{command} {pipe}")]).status()?;
    ensure!(status.success(), "`{command}` failed");
    Ok(())
}

fn perform() -> Result<()> {
    task::take_control()?;
    let top = Cgroup::top()?;
    let groups = [top.child("audio")?, top.child("game")?, top.child("build")?];
    let audio = groups[0].inside(|| Periodic::working(us(2667), us(300)))?;
    let frame = groups[1].inside(Periodic::frame)?;
    let _build = groups[2].hogs(8)?;
    println!(
        "\nBeside eight busy tasks, audio works 0.3 ms in every 2.7, and a frame 2 ms in every 16.7."
    );
    println!("From the start of a period, 99% of them are done within:\n");
    let report = |name: &str| -> Result<()> {
        let (audio, frame) = (audio.measure(400)?["p99"] / 1e3, frame.measure(100)?["p99"] / 1e3);
        println!("  {name:14}audio {audio:.2} ms, frame {frame:.2} ms");
        Ok(())
    };
    report("under EEVDF")?;
    let scheduler = Scheduler::start("scx_now")?;
    report("under scx_now")?;
    show("scx_now --top", "| sed '/^$/q'")?;
    drop(scheduler);
    show("scx_now --compare 8", "")
}

/// Boots the guest or, in the guest, gives the show.
pub fn run(kernel: &str) -> Result<()> {
    match std::fs::read_to_string("/proc/cmdline")?.contains(GUEST_MARK) {
        true => perform(),
        false => boot(kernel),
    }
}
