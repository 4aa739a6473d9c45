// SPDX-License-Identifier: GPL-2.0-only
//! What a guest's kernel has complained of.

use anyhow::{Result, ensure};

use crate::workloads::tools::shell;

/// Reads the log and clears it.
pub fn check() -> Result<()> {
    let log = shell("dmesg -c")?;
    // 6.12 says the last of these of every scheduler, and cannot be told otherwise.
    let notices = ["enabled", "disabled (unregistered", "does not implement cgroup cpu.idle"];
    let routine = |line: &str| notices.iter().any(|word| line.contains(word));
    let alarms = ["sched_ext", "WARNING:", "BUG:", "Call Trace", "stall", "lockup"];
    let bad =
        log.lines().any(|line| !routine(line) && alarms.iter().any(|word| line.contains(word)));
    ensure!(
        !bad,
        "the kernel complained:\n{}",
        log.lines().take(40).collect::<Vec<_>>().join("\n")
    );
    Ok(())
}
