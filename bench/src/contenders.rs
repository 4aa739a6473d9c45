// SPDX-License-Identifier: GPL-2.0-only
//! The schedulers that are measured.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Targets are set against these.
    Peer,
    /// EEVDF with a hint from the task. It has a column, but the targets are for tasks with none.
    Hinted,
    /// Ours, with a column in the main tables.
    Own,
    /// Another scx_now, or one with options for the studies of the clock and of lazy preemption.
    Variant,
}

pub struct Contender {
    pub name: &'static str,
    /// Empty for the kernel's own scheduler.
    pub command: &'static str,
    /// Of a peer's crate, or of the kernel source that has it.
    pub version: &'static str,
    pub role: Role,
    /// The workloads that it runs; empty for all that have a row.
    pub only: &'static [&'static str],
}

pub const EEVDF: &str = "eevdf";
pub const NOW: &str = "now";
/// The scx_now that `--against` names.
pub const BASE: &str = "base";

const CGROUP_ROWS: &[&str] =
    &["weight", "quota", "cgroups", "pipe-deep", "messaging-deep", "frame-deep", "server-cgroups"];
const LAZY_ROWS: &[&str] = &["pinned", "hogs", "remote", "syscalls"];
pub const CLOCK_ROWS: &[&str] = &["perf-messaging"];
#[rustfmt::skip]
const HINTED_ROWS: &[&str] = &[
    "game", "heavy", "audio", "launch", "server", "server-hogs", "server-nice", "server-cgroups",
    "pinned", "loaded", "frame", "frame-deep", "chain", "noisy", "wine", "wine-nice",
];

const fn contender(
    name: &'static str,
    command: &'static str,
    role: Role,
    only: &'static [&'static str],
) -> Contender {
    Contender { name, command, version: "", role, only }
}

const fn peer(name: &'static str, command: &'static str, version: &'static str) -> Contender {
    Contender { version, ..contender(name, command, Role::Peer, &[]) }
}

pub const CONTENDERS: &[Contender] = &[
    contender(NOW, "scx_now", Role::Own, &[]),
    peer(EEVDF, "", ""),
    contender("eevdf-short", "", Role::Hinted, HINTED_ROWS),
    peer("simple", "scx_simple", "7.3"),
    peer("central", "scx_central", "7.3"),
    peer("bpfland", "scx_bpfland", "1.1.4"),
    peer("lavd", "scx_lavd", "1.1.4"),
    peer("cosmos", "scx_cosmos", "1.1.7"),
    peer("flash", "scx_flash", "1.1.4"),
    peer("cake", "scx_cake", "1.2.2"),
    peer("pandemonium", "scx_pandemonium", "5.23.1"),
    peer("p2dq", "scx_p2dq", "1.1.4"),
    Contender { only: CGROUP_ROWS, ..peer("flatcg", "scx_flatcg", "7.3") },
    contender("user", "scx_now_user", Role::Own, &[]),
    contender(BASE, "scx_now_base", Role::Variant, &[]),
    contender("immediate", "scx_now --preempt immediate", Role::Variant, LAZY_ROWS),
    contender("lazy", "scx_now --preempt lazy", Role::Variant, LAZY_ROWS),
    contender("off", "scx_now --preempt off", Role::Variant, LAZY_ROWS),
    contender("clock-auto", "scx_now --count-clock", Role::Variant, CLOCK_ROWS),
    contender("clock-ktime", "scx_now --count-clock --clock ktime", Role::Variant, CLOCK_ROWS),
];

impl Contender {
    pub fn named(name: &str) -> Option<&'static Self> {
        CONTENDERS.iter().find(|one| one.name == name)
    }

    pub fn program(&self) -> Option<&'static str> {
        self.command.split_whitespace().next()
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.role, Role::Own | Role::Variant)
    }

    pub fn runs(&self, workload: &str) -> bool {
        match self.only {
            // This one belongs to the study of lazy preemption alone.
            [] => workload != "remote" || [NOW, EEVDF].contains(&self.name),
            only => only.contains(&workload),
        }
    }
}
