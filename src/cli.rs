// SPDX-License-Identifier: GPL-2.0-only
//! The command line. Everything out of range is refused here, with exit code 2.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::Context;
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgGroup, CommandFactory, Parser, ValueEnum};
use regex::bytes::Regex;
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
    version = crate::VERSION,
    about = "A CPU scheduler: a task that uses less than its share runs now",
    long_about = "A CPU scheduler: a task that uses less than its share runs now.\n\n\
        Run it as root, with no options. It schedules every normal task until it gets SIGINT or \
        SIGTERM, and then the kernel's own scheduler takes over again.",
    after_long_help = "SECS is a number of seconds, or has a unit, as in 500ms, 60s or 5m.\n\n\
        SCX_TIMEOUT_MS sets the kernel's watchdog, from 100 to 30000 (the default).\n\n\
        SCX_NOW_ANY_6_12=1 lets it run on a 6.12 whose fixes are newer than its number.\n\n\
        The exit code is 0 after a clean stop or SysRq-S, 1 after a failure or an ejection, and 2 \
        for a usage error.",
    group = ArgGroup::new("report").args(["stats", "monitor", "top", "waits", "compare", "check", "status"]),
    mut_args = keep_libbpf_for_long_help,
)]
pub struct Opts {
    /// Schedule, and print statistics this often
    #[arg(long, value_name = "SECS", value_parser = interval, allow_hyphen_values = true)]
    pub stats: Option<Duration>,

    /// Print the statistics of a running scx_now this often
    #[arg(long, value_name = "SECS", value_parser = interval, allow_hyphen_values = true)]
    pub monitor: Option<Duration>,

    /// Schedule nothing, and serve --top, --waits and --metrics under whichever scheduler there is
    #[arg(long, conflicts_with_all = ["monitor", "compare", "check", "status"])]
    pub observe: bool,

    /// Show a live table of cgroups: CPU used and due, waits, throttling
    #[arg(long, value_name = "SECS", value_parser = interval)]
    #[arg(num_args = 0..=1, default_missing_value = "1", allow_negative_numbers = true)]
    pub top: Option<Duration>,

    /// Show the longest recent waits, and their reasons
    #[arg(long)]
    pub waits: bool,

    /// With --waits, --top or --compare: only this cgroup and those below it, by its path, its unit, a
    /// container's id or a pod's UID
    #[arg(long, value_name = "CGROUP")]
    pub cgroup: Option<OsString>,

    /// With --waits or --compare: only this thread or process, by its number or its name. With --top: its cgroup
    #[arg(long)]
    pub pid: Option<String>,

    /// With --waits: only the last so many seconds, up to 60
    #[arg(long, value_name = "SECS", value_parser = since, allow_hyphen_values = true)]
    pub since: Option<u64>,

    /// Measure this machine's own load for so long, in turns under the kernel's scheduler and scx_now
    #[arg(long, value_name = "SECS", value_parser = comparison, allow_hyphen_values = true)]
    pub compare: Option<Duration>,

    /// With --compare: this sched_ext scheduler in the kernel's place; it runs with no shell
    #[arg(long, value_name = "SCHEDULER", value_parser = words)]
    pub with: Option<Words>,

    /// With --compare: a command to time under each scheduler, as the user who called sudo, doas or pkexec
    #[arg(last = true)]
    pub command: Vec<OsString>,

    /// With a command: judge by the figure that the first group finds in its output; more is better
    #[arg(long, value_name = "REGEX", value_parser = pattern, conflicts_with = "less")]
    pub more: Option<Regex>,

    /// The same for a figure of which less is better
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    pub less: Option<Regex>,

    /// Say whether scx_now is running and how, whether anything is degraded, and why it last ended
    #[arg(long)]
    pub status: bool,

    /// Say what this kernel offers and whether scx_now can run; needs no root
    #[arg(long)]
    pub check: bool,

    /// With any of the above, print one JSON object a line
    #[arg(long, requires = "report")]
    pub json: bool,

    /// Serve OpenMetrics at ADDR/metrics; a bare port means loopback, and :PORT every interface
    #[arg(long, value_name = "ADDR", value_parser = address)]
    #[arg(conflicts_with_all = ["monitor", "top", "waits", "compare", "check", "status"])]
    pub metrics: Option<SocketAddr>,

    /// Where light load goes
    #[arg(long, value_enum, default_value = "auto")]
    pub power: Power,

    /// Schedule only tasks whose policy is SCHED_EXT
    #[arg(long)]
    pub partial: bool,

    /// The longest slice of a busy task, in microseconds [default: 3000, or 2000 below 8 CPUs]
    #[arg(short, long, value_name = "US")]
    #[arg(value_parser = slice_us, allow_hyphen_values = true)]
    pub slice_us: Option<u64>,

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

/// A program and its arguments.
#[derive(Clone, Debug)]
pub struct Words(pub Vec<String>);

fn keep_libbpf_for_long_help(arg: Arg) -> Arg {
    match arg.get_help_heading() {
        Some("libbpf") => arg.hide_short_help(true),
        _ => arg,
    }
}

impl Opts {
    /// clap's own `requires` is content with any option of the same group.
    fn unmet_need(&self) -> Option<&'static str> {
        let compares = self.compare.is_some();
        let filters = self.waits || self.top.is_some() || compares;
        let has_figure = self.more.is_some() || self.less.is_some();
        let needs = [
            (self.cgroup.is_some() && !filters, "--cgroup needs --compare, --waits or --top"),
            (self.pid.is_some() && !filters, "--pid needs --compare, --waits or --top"),
            (self.since.is_some() && !self.waits, "--since needs --waits"),
            (self.with.is_some() && !compares, "--with needs --compare"),
            (!self.command.is_empty() && !compares, "a command after -- needs --compare"),
            (
                has_figure && self.command.is_empty(),
                "--more and --less need --compare, and a command after --",
            ),
        ];
        needs.into_iter().find_map(|(unmet, words)| unmet.then_some(words))
    }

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
    let opts: Opts = parse_or_exit();
    if let Some(need) = opts.unmet_need() {
        Opts::command().error(ErrorKind::MissingRequiredArgument, need).exit();
    }
    opts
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

/// By default about EEVDF's own, which is shorter on a small machine too.
pub fn slice_ns(slice_us: Option<u64>, cpus: usize) -> u64 {
    slice_us.unwrap_or(if cpus < 8 { 2000 } else { 3000 }) * 1000
}

fn dump_len(text: &str) -> Result<u32, String> {
    Ok(whole(text, 0, 2 << 20)? as u32)
}

fn seconds(text: &str, min: f64, max: f64) -> Result<Duration, String> {
    let with_unit = || text.parse().ok().map(|span: jiff::SignedDuration| span.as_secs_f64());
    let secs = text.parse().ok().or_else(with_unit).filter(|secs| (min..=max).contains(secs));
    let advice = format!("give seconds from {min} to {max}, or a time with a unit such as 60s");
    secs.map(Duration::from_secs_f64).ok_or(advice)
}

fn interval(text: &str) -> Result<Duration, String> {
    seconds(text, 0.01, 86_400.0)
}

fn since(text: &str) -> Result<u64, String> {
    let span = seconds(text, 1.0, crate::intf::limits_RECENT_WAIT_SECS.into())?;
    Ok(span.as_secs_f64().ceil() as u64)
}

fn comparison(text: &str) -> Result<Duration, String> {
    seconds(text, 2.0, 86_400.0)
}

fn words(text: &str) -> Result<Words, String> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    words.map(Words).ok_or("give a command with its quotes closed, such as 'scx_lavd -v'".into())
}

fn pattern(text: &str) -> Result<Regex, String> {
    let regex = regex::bytes::RegexBuilder::new(text).multi_line(true).build();
    let advice = "put the figure in a group, as in 'Requests/sec:\\s+([0-9.]+)'";
    Some(regex.map_err(|error| error.to_string())?)
        .filter(|it| it.captures_len() > 1)
        .ok_or(advice.into())
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let port = |text: &str, host: IpAddr| text.parse().ok().map(|port: u16| (host, port).into());
    let address: Option<SocketAddr> = match text.strip_prefix(':') {
        Some(rest) => port(rest, Ipv6Addr::UNSPECIFIED.into()),
        // A name's IPv4 address comes first, since that is where a bare port listens.
        None => {
            port(text, Ipv4Addr::LOCALHOST.into()).or_else(|| text.to_socket_addrs().ok()?.min())
        }
    };
    address
        .filter(|address| address.port() != 0)
        .ok_or("give a port from 1 to 65535, or an address such as localhost:9477 or :9477".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_units_and_addresses_take_names() {
        let spans = ["90", "90s", "1.5m", "1m30s", "90000ms"].map(interval);
        assert!(spans.iter().all(|span| *span == Ok(Duration::from_secs(90))), "{spans:?}");
        let shown = |text| address(text).unwrap().to_string();
        let addresses = ["9477", "localhost:9477", ":9477", "[::1]:9477"].map(shown);
        assert_eq!(addresses, ["127.0.0.1:9477", "127.0.0.1:9477", "[::]:9477", "[::1]:9477"]);
    }
}
