// SPDX-License-Identifier: GPL-2.0-only
//! What the running kernel offers, and what stands in the way of scheduling on it.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use scx_utils::compat;

use crate::text;

const SCHED_EXT: &str = "/sys/kernel/sched_ext";
const BTF: &str = "/sys/kernel/btf/vmlinux";

/// What differs between the kernels that scx_now runs on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    /// `scx_bpf_now()`, from 6.14.
    pub cached_clock: bool,
    /// `SCX_ENQ_PREEMPT_LAZY` and its siblings, from 7.4.
    pub lazy_preemption: bool,
    /// `SCX_ENQ_IMMED`, which takes the place of `ops.cpu_release`.
    pub immediate_insert: bool,
    /// The cgroup CPU controller's callbacks.
    pub cgroups: bool,
    /// The callback for `cpu.max`, from 6.17.
    pub reports_quota: bool,
    /// A callback on a task's way back to user space, from 6.18.
    pub task_work: bool,
    /// Every value of `cpu.idle`, from 7.3.
    pub reports_idle: bool,
    /// A reservation that keeps real-time tasks from starving ours, from 7.0.
    pub deadline_server: bool,
    /// BPF timers, which PREEMPT_RT refuses.
    pub timers: bool,
    /// Task storage that cannot deadlock with CPU hotplug, from 7.0.
    pub safe_task_storage: bool,
}

impl Features {
    /// Asks the kernel's type information. Without that, nothing is found.
    pub fn detect() -> Self {
        if !has_btf() {
            return Self::default();
        }
        let field = |name, field| compat::struct_has_field(name, field).unwrap_or(false);
        let enq_flag = |name| compat::read_enum("scx_enq_flags", name).is_ok();
        Self {
            cached_clock: compat::ksym_exists("scx_bpf_now").unwrap_or(false),
            lazy_preemption: enq_flag("SCX_ENQ_PREEMPT_LAZY"),
            immediate_insert: enq_flag("SCX_ENQ_IMMED"),
            cgroups: has_callback("cgroup_exit"),
            reports_quota: field("scx_cgroup_init_args", "bw_quota_us"),
            task_work: field("bpf_task_work_ctx", "state"),
            reports_idle: field("scx_cgroup_init_args", "sched_idle"),
            deadline_server: field("rq", "ext_server"),
            timers: !field("mutex", "rtmutex"),
            safe_task_storage: procfs::KernelVersion::current().is_ok_and(|own| own.major >= 7),
        }
    }
}

pub(crate) fn has_callback(name: &str) -> bool {
    compat::struct_has_field("sched_ext_ops", name).unwrap_or(false)
}

/// An `SCX_OPS_*` flag, or 0 if this kernel lacks it.
pub(crate) fn ops_flag(name: &str) -> u64 {
    compat::read_enum("scx_ops_flags", name).unwrap_or(0)
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    Some(text::printable(bytes.trim_ascii()))
}

/// As `uname -r` gives it.
pub fn release() -> String {
    read("/proc/sys/kernel/osrelease").unwrap_or("unknown".into())
}

pub(crate) fn has_sched_ext() -> bool {
    Path::new(SCHED_EXT).join("state").exists()
}

/// How many tasks there can be at once.
pub(crate) fn most_tasks() -> Result<u32> {
    const LIMIT: &str = "/proc/sys/kernel/threads-max";
    let most: Option<u32> = read(LIMIT).and_then(|text| text.parse().ok());
    // There are never more pids than this.
    Ok(most.with_context(|| format!("cannot read {LIMIT}; mount /proc"))?.min(1 << 22))
}

/// Changes whenever a CPU comes or goes.
pub(crate) fn hotplugs() -> Option<String> {
    read(Path::new(SCHED_EXT).join("hotplug_seq"))
}

/// scx_utils panics without it, so this is asked first.
fn has_btf() -> bool {
    let mut magic = [0; 2];
    let found = File::open(BTF).and_then(|mut file| file.read_exact(&mut magic));
    found.is_ok() && u16::from_ne_bytes(magic) == 0xeb9f
}

fn config_path() -> String {
    format!("/boot/config-{}", release())
}

fn has_config() -> bool {
    let readable = |path: &str| File::open(path).and_then(|mut file| file.read_exact(&mut [0]));
    readable(&config_path()).is_ok() || readable("/proc/config.gz").is_ok()
}

/// 6.12.11 has two fixes to sched_ext that the scheduler relies on.
fn is_early_6_12(release: &str) -> bool {
    let patch = release
        .strip_prefix("6.12.")
        .and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok());
    patch.is_some_and(|patch| patch < 11)
}

/// The name of the sched_ext scheduler that is attached, if one is.
pub fn attached_scheduler() -> Option<String> {
    read(format!("{SCHED_EXT}/state")).filter(|state| state != "disabled")?;
    Some(read(format!("{SCHED_EXT}/root/ops")).unwrap_or("unnamed".into()))
}

/// Whether a sched_ext scheduler has finished attaching.
pub(crate) fn is_scheduler_enabled() -> bool {
    read(format!("{SCHED_EXT}/state")).is_some_and(|state| state == "enabled")
}

/// Whether the scheduler with this name in sysfs is an scx_now.
pub(crate) fn is_own(name: &str) -> bool {
    name.starts_with("now_") && !name.starts_with("now_user")
}

/// Why no further scheduler can be attached, as a sentence with its fix.
pub(crate) fn occupant() -> Option<String> {
    Some(match attached_scheduler()? {
        name if is_own(&name) => "scx_now is already running; `scx_now --monitor 1` shows its \
            statistics, and to start another, stop it first, as with `systemctl stop scx_now`"
            .into(),
        name => format!(
            "another scheduler, {name}, is attached; stop it first, \
             for example with `systemctl stop scx scx_loader`"
        ),
    })
}

/// `none`, `voluntary`, `full` or `lazy`, as far as it can be told; only root sees a live change.
pub fn preemption_model() -> Option<String> {
    let live = || {
        let choices = read("/sys/kernel/debug/sched/preempt")?;
        Some(choices.split_once('(')?.1.split_once(')')?.0.to_string())
    };
    let booted = || {
        let line = read("/proc/cmdline")?;
        let model = line.rsplit(' ').find_map(|arg| arg.strip_prefix("preempt="));
        model.map(String::from)
    };
    let built = || {
        let config = fs::read_to_string(config_path()).ok()?;
        config.lines().find_map(|line| match line {
            "CONFIG_PREEMPT_NONE=y" => Some("none".into()),
            "CONFIG_PREEMPT_VOLUNTARY=y" => Some("voluntary".into()),
            "CONFIG_PREEMPT=y" => Some("full".into()),
            "CONFIG_PREEMPT_LAZY=y" => Some("lazy".into()),
            _ => None,
        })
    };
    live().or_else(booted).or_else(built)
}

/// The options whose lack shows only in the kernel's symbols, each as a sentence with its fix.
/// Those take long to read, so a start looks only after it has failed.
pub(crate) fn missing_symbols() -> Vec<String> {
    let symbols = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let needs = [("runqueues", "CONFIG_KALLSYMS_ALL"), ("bpf_probe_register", "CONFIG_BPF_EVENTS")];
    needs
        .into_iter()
        .filter(|(name, _)| !symbols.is_empty() && !symbols.contains(&format!(" {name}\n")))
        .map(|(name, option)| {
            format!("the kernel has no symbol {name}; boot one built with {option}=y")
        })
        .collect()
}

/// Each reason why this kernel can have no scheduler attached, as a sentence with its fix.
/// `own_config` says that the caller has a kernel configuration or, like scx_now, needs none.
pub fn blockers(own_config: bool) -> Vec<String> {
    let mut found = Vec::new();
    if !has_sched_ext() {
        found.push(format!(
            "Linux {} has no sched_ext; boot 6.12 or later, built with CONFIG_SCHED_CLASS_EXT=y",
            release()
        ));
    }
    if !has_btf() {
        found.push(format!(
            "the kernel has no BTF at {BTF}; boot one built with CONFIG_DEBUG_INFO_BTF=y"
        ));
    }
    // A distribution that has taken scx_bpf_now() from 6.14 has the fixes, whatever its number.
    let vouched_for = std::env::var_os("SCX_NOW_ANY_6_12").is_some_and(|value| value == "1");
    if is_early_6_12(&release()) && !vouched_for && !Features::detect().cached_clock {
        found.push(format!(
            "sched_ext has known faults in Linux {}; boot 6.12.11 or later, or set SCX_NOW_ANY_6_12=1 \
             if your distribution has taken those fixes",
            release()
        ));
    }
    if !compat::function_tracer_available() {
        found.push("the kernel has no ftrace; boot one built with CONFIG_FUNCTION_TRACER=y".into());
    }
    if !own_config && !has_config() {
        found.push(format!(
            "the kernel's configuration cannot be read; put it at {}, or run `modprobe configs`",
            config_path()
        ));
    }
    if let Some(cpus) = read("/sys/devices/system/cpu/isolated").filter(|cpus| !cpus.is_empty()) {
        found.push(format!(
            "sched_ext cannot be used while isolcpus= isolates CPUs {cpus}; \
             boot without it, and use nohz_full= or a cpuset partition"
        ));
    }
    found.extend(lockdown());
    found
}

/// Why no BPF program may read the kernel's memory, as a sentence with its fix.
pub(crate) fn lockdown() -> Option<String> {
    let is_booted_so =
        || read("/proc/cmdline").is_some_and(|line| line.contains("lockdown=confidentiality"));
    let modes = read("/sys/kernel/security/lockdown");
    modes.map_or_else(is_booted_so, |modes| modes.contains("[confidentiality]")).then(|| {
        "the kernel is locked down for confidentiality, which bars BPF from reading it; \
         boot with lockdown=integrity"
            .into()
    })
}

/// Whichever scheduler has the normal tasks, in one word.
pub(crate) fn scheduler_label() -> String {
    let is_old =
        procfs::KernelVersion::current().is_ok_and(|own| own < procfs::KernelVersion::new(6, 6, 0));
    match attached_scheduler() {
        Some(name) if is_own(&name) => "scx_now".into(),
        // The rest is its version.
        Some(name) => {
            name.split('_').take_while(|word| !word.contains('.')).collect::<Vec<_>>().join("_")
        }
        None => if is_old { "cfs" } else { "eevdf" }.into(),
    }
}

/// A caveat for a machine with several NUMA nodes.
pub(crate) fn numa_caveat() -> Option<&'static str> {
    crate::sysfs::cpu_list("devices/system/node/has_memory").is_ok_and(|nodes| nodes.len() > 1).then_some(
        "This machine has several NUMA nodes. Under sched_ext the kernel moves no pages between \
         them, so memory that one thread fills for all the others stays on that thread's node.",
    )
}

/// Fails with the first reason why this process cannot attach a scheduler.
pub fn require_ready(own_config: bool) -> Result<()> {
    require_able(own_config)?;
    occupant().map_or(Ok(()), |occupant| bail!(occupant))
}

/// The same, whatever is attached now.
pub(crate) fn require_able(own_config: bool) -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        bail!("only root can change the scheduler; run this with sudo");
    }
    match blockers(own_config).into_iter().next() {
        Some(blocker) => bail!(blocker),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_releases_of_6_12_are_early() {
        let releases =
            ["6.12.0", "6.12.10-arch1-1", "6.12.11", "6.12.107+deb13", "6.13.2", "7.3.8"];
        assert_eq!(releases.map(is_early_6_12), [true, true, false, false, false, false]);
    }
}
