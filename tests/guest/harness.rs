// SPDX-License-Identifier: GPL-2.0-only
//! What a test is, and how tests run inside a guest. Every test also fails if the scheduler was
//! ejected, under a watchdog of 5 s, or if the kernel complained.

use std::fmt;
use std::ops::RangeBounds;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow, ensure};
use scx_now::stats::Stats;
use scx_now_bench::kernel_log;
use scx_now_bench::scheduler::{self, Scheduler};
use scx_now_bench::task::{self, THIS};
use scx_now_bench::workloads::Skipped;
use scx_now_bench::workloads::tools::shell;

/// The machines that tests run on. `host.rs` has their hardware.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// One CPU, at 8 ns an instruction. All before `Parallel` are in lockstep.
    Counted,
    /// Two such CPUs.
    Slow,
    /// Eight CPUs at 1 ns an instruction, as are the next three.
    Eight,
    /// Four CPUs to each of two caches, and `preempt=full`.
    TwoCaches,
    /// CPU 1 is `nohz_full`, and `preempt=lazy`.
    Tickless,
    /// Two nodes of two cores of two threads, and a node with no CPUs.
    Numa,
    Isolated,
    /// Two CPUs, whose one test moves the CPU controller to cgroup v1.
    Legacy,
    /// These three are the benchmark's machines of the same names.
    Caches,
    Clocks,
    Siblings,
    /// Two CPUs that really run at the same time, by the host's clock.
    Parallel,
    /// The same with 128 CPUs of which four are online, and no cgroup CPU controller.
    Sparse,
}

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Always,
    /// It does not depend on the kernel.
    FirstKernel,
    /// The same, and only with `LONG=1`.
    Long,
}

#[derive(Clone, Copy)]
pub struct Test {
    pub name: &'static str,
    pub shape: Shape,
    pub run: fn() -> Result<()>,
    /// The options of the scx_now that it runs under, or `None` if it starts its own.
    pub options: Option<&'static str>,
    /// Also run it under EEVDF, as a check on the test.
    pub control: bool,
    pub when: When,
    /// Also run it on PREEMPT_RT, where slices end only at a tick.
    pub on_rt: bool,
    /// How many of the machine's CPUs it is confined to.
    pub cpus: usize,
}

impl Test {
    pub const fn with(self, options: &'static str) -> Self {
        Self { options: Some(options), ..self }
    }

    pub const fn unattached(self) -> Self {
        Self { options: None, ..self }
    }

    pub const fn and_eevdf(self) -> Self {
        Self { control: true, ..self }
    }

    pub const fn and_rt(self) -> Self {
        Self { on_rt: true, ..self }
    }

    pub const fn on(self, cpus: usize) -> Self {
        Self { cpus, ..self }
    }

    pub const fn once(self) -> Self {
        Self { when: When::FirstKernel, ..self }
    }

    pub const fn long(self) -> Self {
        Self { when: When::Long, ..self }
    }
}

#[macro_export]
macro_rules! test {
    ($shape:ident, $function:ident) => {
        $crate::harness::Test {
            name: stringify!($function),
            shape: $crate::harness::Shape::$shape,
            run: $function,
            options: Some(""),
            control: false,
            on_rt: false,
            when: $crate::harness::When::Always,
            cpus: usize::MAX,
        }
    };
}

/// A figure of what the tasks got is not in its range. All other errors are worse.
#[derive(Debug)]
pub struct OutOfRange(String);

impl fmt::Display for OutOfRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for OutOfRange {}

pub fn skip_unless(possible: bool, reason: &str) -> Result<()> {
    if possible { Ok(()) } else { Err(Skipped(reason.into()).into()) }
}

/// How many CPUs the test has.
pub fn n() -> usize {
    task::cpus().len()
}

/// Asserts, and shows the figure either way.
pub fn expect(what: &str, value: f64, range: impl RangeBounds<f64> + fmt::Debug) -> Result<()> {
    println!("figure {what} {value:.3}");
    ensure!(
        range.contains(&value),
        OutOfRange(format!("{what} is {value:.3}, outside {range:.3?}"))
    );
    Ok(())
}

pub fn expect_near(what: &str, value: f64, goal: f64, part: f64) -> Result<()> {
    expect(what, value, goal * (1.0 - part)..=goal * (1.0 + part))
}

pub fn start(options: &str) -> Result<Scheduler> {
    Scheduler::start(&format!("SCX_TIMEOUT_MS=5000 scx_now {options}"))
}

/// False in the EEVDF run of a test, which has no counters to check.
pub fn under_scx_now() -> bool {
    scheduler::state() == "enabled"
}

pub fn totals() -> Result<Stats> {
    if under_scx_now() { scheduler::ask("totals") } else { Ok(Stats::default()) }
}

/// What `body` returns, and what the scheduler counted meanwhile.
pub fn counting<T>(body: impl FnOnce() -> Result<T>) -> Result<(T, Stats)> {
    let before = totals()?;
    let value = body()?;
    Ok((value, totals()?.since(&before)))
}

/// The scheduler stays attached from test to test while they want the same options.
fn attempt(
    test: &Test,
    options: Option<&'static str>,
    running: &mut Option<(&'static str, Scheduler)>,
) -> Result<()> {
    if running.as_ref().map(|(options, _)| *options) != options {
        *running = None;
        *running = options
            .map(|options| start(options).map(|scheduler| (options, scheduler)))
            .transpose()?;
    }
    let (attachments, cpus) = (scheduler::attachments(), task::cpus());
    THIS.pin(&cpus[..test.cpus.min(cpus.len())])?;
    let result = catch_unwind(AssertUnwindSafe(test.run)).unwrap_or(Err(anyhow!("it panicked")));
    THIS.pin(&cpus)?;
    task::take_control()?;

    let undisturbed = under_scx_now() && scheduler::attachments() == attachments;
    if let Some((_, mut ejected)) = running.take_if(|_| !undisturbed) {
        let _ = ejected.wait(task::ms(3000));
        let _ = kernel_log::check();
        let log = ejected.log();
        anyhow::bail!(
            "ejected:\n{}",
            log.lines().take(70).chain(log.lines().last()).collect::<Vec<_>>().join("\n")
        );
    }
    let log = kernel_log::check();
    // A complaint fails even a test that was skipped, or whose figure is excused.
    match (log, result) {
        (Err(complaint), Err(error)) => Err(complaint.context(format!("{error:#}"))),
        (log, result) => log.and(result),
    }
}

/// Runs the named tests. A name that ends in `+` is run under EEVDF.
pub fn run(tests: &[Test], names: &[String]) -> Result<()> {
    task::take_control()?;
    shell("dmesg -c")?;
    let mut running = None;
    for name in names {
        let (shape, rest) = name.split_once(':').unwrap_or_default();
        let control = rest.ends_with('+');
        let named = |test: &&Test| {
            test.name == rest.trim_end_matches('+') && format!("{:?}", test.shape) == shape
        };
        let test = tests.iter().find(named).ok_or(anyhow!("no test {name}"))?;
        match attempt(test, test.options.filter(|_| !control), &mut running) {
            Ok(()) => println!("result ok"),
            Err(error) if error.is::<Skipped>() => println!("result skipped: {error}"),
            // The arithmetic decides. The check on the test has then told us nothing.
            Err(error) if control && error.is::<OutOfRange>() => {
                println!("result skipped: EEVDF misses this: {error}");
            }
            Err(error) => println!("{error:#}\nresult FAILED"),
        }
    }
    Ok(())
}
