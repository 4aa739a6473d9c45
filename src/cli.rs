// SPDX-License-Identifier: GPL-2.0-only
//! The command line. Everything out of range is refused here, with exit code 2.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgGroup, CommandFactory, Parser, ValueEnum};
use scx_utils::libbpf_clap_opts::LibbpfOpts;

pub use crate::power::Power;

/// How a waking task takes a busy CPU. In the order of `enum preempt_mode`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Preempt {
    /// Lazily where that costs no latency, and otherwise at once
    Auto,
    /// Always at once
    Immediate,
    /// Always lazily
    Lazy,
    /// Never: wait for the end of a slice
    Off,
}

/// Where the scheduler gets the time.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Clock {
    /// scx_bpf_now(), if the kernel has it
    Auto,
    /// bpf_ktime_get_ns(), for comparison
    Ktime,
}

/// The options of `scx_now`.
#[derive(Debug, Parser)]
#[command(
    name = "scx_now",
    version,
    about = "A CPU scheduler: a task that uses less than its share runs now",
    long_about = "A CPU scheduler: a task that uses less than its share runs now.\n\n\
        Run it as root, with no options. It schedules every normal task until it gets SIGINT or \
        SIGTERM, and then the kernel's own scheduler takes over again.",
    after_long_help = "SCX_TIMEOUT_MS sets the kernel's watchdog, from 100 to 30000 (the default).\n\n\
        The exit code is 0 after a clean stop or SysRq-S, 1 after a failure or an ejection, and 2 \
        for a usage error.",
    group = ArgGroup::new("report").args(["stats", "monitor", "top", "waits", "compare", "check"]),
    mut_args = keep_libbpf_for_long_help,
)]
pub struct Opts {
    /// Schedule, and print statistics this often
    #[arg(long, value_name = "SECS", value_parser = interval, allow_hyphen_values = true)]
    pub stats: Option<Duration>,

    /// Print the statistics of a running scx_now this often
    #[arg(long, value_name = "SECS", value_parser = interval, allow_hyphen_values = true)]
    pub monitor: Option<Duration>,

    /// Show a live table of cgroups under a running scx_now: CPU used and due, waits, throttling
    #[arg(long, value_name = "SECS", value_parser = interval)]
    #[arg(num_args = 0..=1, default_missing_value = "1", allow_negative_numbers = true)]
    pub top: Option<Duration>,

    /// Show the longest recent waits under a running scx_now, and their reasons
    #[arg(long)]
    pub waits: bool,

    /// With --waits: only this cgroup and those below it, by its path or its name
    #[arg(long, value_name = "CGROUP", requires = "waits")]
    pub cgroup: Option<OsString>,

    /// With --waits: only this thread, or the threads of this process
    #[arg(long, requires = "waits")]
    pub pid: Option<u32>,

    /// With --waits: only the last so many seconds, up to 60
    #[arg(long, value_name = "SECS", requires = "waits")]
    #[arg(value_parser = since, allow_hyphen_values = true)]
    pub since: Option<u64>,

    /// Measure this machine's own load for so long, in turns under the kernel's scheduler and scx_now
    #[arg(long, value_name = "SECS", value_parser = comparison, allow_hyphen_values = true)]
    pub compare: Option<Duration>,

    /// Say what this kernel offers and whether scx_now can run; needs no root
    #[arg(long)]
    pub check: bool,

    /// With any of the above, print one JSON object a line
    #[arg(long, requires = "report")]
    pub json: bool,

    /// Serve OpenMetrics at ADDR/metrics; a bare port means loopback
    #[arg(long, value_name = "ADDR", value_parser = address)]
    #[arg(conflicts_with_all = ["monitor", "top", "waits", "compare", "check"])]
    pub metrics: Option<SocketAddr>,

    /// Where light load goes
    #[arg(long, value_enum, default_value = "auto")]
    pub power: Power,

    /// Schedule only tasks whose policy is SCHED_EXT
    #[arg(long)]
    pub partial: bool,

    /// The longest slice of a busy task, in microseconds
    #[arg(short, long, value_name = "US", default_value = "3000")]
    #[arg(value_parser = slice_us, allow_hyphen_values = true)]
    pub slice_us: u64,

    /// How a waking task takes a busy CPU
    #[arg(long, value_enum, default_value = "auto")]
    pub preempt: Preempt,

    /// Where the scheduler gets the time
    #[arg(long, value_enum, default_value = "auto")]
    pub clock: Clock,

    /// The size of the kernel's dump after an ejection; 0 for its default
    #[arg(long, value_name = "BYTES", default_value = "0")]
    #[arg(value_parser = dump_len, allow_hyphen_values = true)]
    pub exit_dump_len: u32,

    /// Describe each statistic
    #[arg(long)]
    pub help_stats: bool,

    /// Log the topology, the size of each BPF program, and libbpf's messages
    #[arg(short, long)]
    pub verbose: bool,

    /// For the benchmark: count clock calls and hardware clock reads
    #[arg(long, hide = true)]
    pub count_clock: bool,

    /// For tests: use the CPU heap even where a scan is faster
    #[arg(long, hide = true)]
    pub force_heap: bool,

    #[command(flatten, next_help_heading = "libbpf")]
    pub libbpf: LibbpfOpts,
}

fn keep_libbpf_for_long_help(arg: Arg) -> Arg {
    match arg.get_help_heading() {
        Some("libbpf") => arg.hide_short_help(true),
        _ => arg,
    }
}

impl Opts {
    /// scx_utils would drop all of libbpf's options in silence if it could not read this one.
    pub(crate) fn check_files(&self) -> anyhow::Result<()> {
        let Some(path) = &self.libbpf.kconfig else { return Ok(()) };
        std::fs::read_to_string(path)
            .map(drop)
            .with_context(|| format!("cannot read {path}; give --kconfig a kernel configuration"))
    }
}

/// `scx.service` starts any scheduler with the flags that were written for the last one.
fn advice_on_foreign_flag(flag: &str) -> Option<String> {
    const COMMON: [&str; 7] = [
        "-m",
        "--primary-domain",
        "--autopower",
        "--autopilot",
        "--performance",
        "--powersave",
        "--balanced",
    ];
    let holds_it = |name| std::env::var(name).is_ok_and(|flags| flags.contains(flag));
    if !COMMON.contains(&flag) && !["SCX_FLAGS", "SCX_FLAGS_OVERRIDE"].into_iter().any(holds_it) {
        return None;
    }
    let says = |word| std::env::args_os().any(|arg| arg.to_string_lossy().ends_with(word));
    let flags = match () {
        () if says("performance") => "--power performance",
        () if says("powersave") => "--power save",
        () => "",
    };
    Some(format!(
        "'{flag}' is not an option of scx_now. It is probably another scheduler's, left in SCX_FLAGS \
         in /etc/default/scx. Write SCX_FLAGS=\"{flags}\" there. With no flags, scx_now follows the \
         system's power profile."
    ))
}

/// Reads the command line and the environment, or exits with a usage error.
pub fn parse() -> Opts {
    if let Err(error) = Opts::try_parse()
        && error.kind() == ErrorKind::UnknownArgument
        && let Some(flag) = error.get(ContextKind::InvalidArg)
        && let Some(advice) = advice_on_foreign_flag(&flag.to_string())
    {
        Opts::command().error(ErrorKind::UnknownArgument, advice).exit();
    }
    parse_or_exit()
}

/// The same for any scheduler's options.
pub fn parse_or_exit<T: Parser + CommandFactory>() -> T {
    let opts = T::parse();
    if let Some(value) = std::env::var_os("SCX_TIMEOUT_MS")
        && let Err(range) = whole(&value.to_string_lossy(), 100, 30_000)
    {
        let message = format!("invalid value {value:?} for SCX_TIMEOUT_MS: {range}");
        T::command().error(ErrorKind::InvalidValue, message).exit();
    }
    opts
}

fn whole(text: &str, min: u64, max: u64) -> Result<u64, String> {
    let number = text.parse().ok().filter(|n| (min..=max).contains(n));
    number.ok_or(format!("give a whole number from {min} to {max}"))
}

/// The range that `sched_setattr` allows a task to ask for.
pub fn slice_us(text: &str) -> Result<u64, String> {
    whole(text, 100, 100_000)
}

fn dump_len(text: &str) -> Result<u32, String> {
    Ok(whole(text, 0, 2 << 20)? as u32)
}

fn interval(text: &str) -> Result<Duration, String> {
    let secs = text.parse().ok().filter(|s| (0.01..=86_400.0).contains(s));
    secs.map(Duration::from_secs_f64).ok_or("give seconds from 0.01 to 86400".into())
}

fn since(text: &str) -> Result<u64, String> {
    whole(text, 1, crate::intf::limits_RECENT_WAIT_SECS.into())
}

fn comparison(text: &str) -> Result<Duration, String> {
    whole(text, 2, 86_400).map(Duration::from_secs)
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let bare_port = text.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    let address: Option<SocketAddr> = bare_port.ok().or(text.parse().ok());
    address
        .filter(|address| address.port() != 0)
        .ok_or("give a port from 1 to 65535, or an address such as 0.0.0.0:9477".into())
}
