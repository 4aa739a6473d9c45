// SPDX-License-Identifier: GPL-2.0-only
//! The host's side: choosing tests, and booting their guests. libtest-mimic does the reporting.

use std::env::var;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use scx_now_bench::guest::{Image, Kernel, StaleBreakpoint};
use scx_now_bench::host::{script, side_by_side, which};
use scx_now_bench::machine::{Machine, PLAIN_COPIES};
use scx_now_bench::results::Mode;

use crate::harness::{Shape, Test, When};

pub const GUEST_MARK: &str = "scx_now.guest_tests";

const SHAPES: [Shape; 13] = [
    Shape::Eight,
    Shape::Counted,
    Shape::Tickless,
    Shape::TwoCaches,
    Shape::Numa,
    Shape::Slow,
    Shape::Caches,
    Shape::Clocks,
    Shape::Siblings,
    Shape::Isolated,
    Shape::Legacy,
    Shape::Parallel,
    Shape::Sparse,
];

const NUMA: &str = "-cpu Nehalem \
    -object memory-backend-ram,id=a,size=1G -numa node,memdev=a,cpus=0-3 \
    -object memory-backend-ram,id=b,size=1G -numa node,memdev=b,cpus=4-7 \
    -object memory-backend-ram,id=c,size=1G -numa node,memdev=c";

fn machine(shape: Shape) -> Machine {
    let lockstep =
        |cpus, cmdline| Machine { qemu: PLAIN_COPIES, cmdline, ..Machine::lockstep(cpus) };
    let parallel = |cpus, qemu, cmdline| Machine { cpus, qemu, cmdline, ..Machine::TWO_CPUS };
    match shape {
        Shape::Counted => Machine { qemu: PLAIN_COPIES, ..Machine::COUNTED },
        Shape::Eight => lockstep("8,cores=8", "suspend.pm_test_delay=1"),
        Shape::TwoCaches => lockstep("8,sockets=2,cores=4", "preempt=full mitigations=off"),
        Shape::Tickless => lockstep("4,cores=4", "nohz_full=1 preempt=lazy"),
        Shape::Numa => {
            Machine { qemu: NUMA, ..lockstep("8,sockets=2,cores=2,threads=2", "mitigations=off") }
        }
        Shape::Slow => Machine { shift: 3, ..lockstep("2,cores=2", "") },
        Shape::Caches => Mode::Caches.machine(),
        Shape::Clocks => Mode::Clocks.machine(),
        Shape::Siblings => Mode::Siblings.machine(),
        Shape::Isolated => lockstep("2", "isolcpus=1"),
        Shape::Legacy => lockstep("2", ""),
        Shape::Parallel => parallel("2", "", ""),
        Shape::Sparse => parallel("128", "", "maxcpus=4 cgroup_disable=cpu"),
    }
}

/// A test's figures, and how it ended.
type Report = (String, Result<Completion, Failed>);

/// One guest, and the tests that it is to run.
struct Boot {
    kernel: Kernel,
    shape: Shape,
    names: Vec<String>,
    /// Where each test's report goes.
    reports: Vec<Sender<Report>>,
    timeout: Duration,
}

fn image(names: &[String]) -> Result<Image> {
    let image = Image::new()?;
    let scx_now = Path::new(env!("CARGO_BIN_EXE_scx_now"));
    image.add_at(&std::env::current_exe()?, "/usr/local/bin/tests".as_ref())?;
    image.add(scx_now)?;
    for sibling in ["scx_now_user", "scx_now_bench"] {
        image
            .add(&scx_now.with_file_name(sibling))
            .context("build the whole workspace, as `make test` does")?;
    }
    for tool in ["hackbench", "stress-ng", "cyclictest", "uclampset"] {
        image.add(&which(tool)?)?;
    }
    if names.iter().any(|name| name.contains("prometheus")) {
        let directory = script("prometheus.sh", &[])?;
        image.add(&directory.join("prometheus"))?;
        image.add(&directory.join("promtool"))?;
        image.write("alerts.yml", include_str!("../../packaging/alerts.yml"))?;
    }
    Ok(image)
}

impl Boot {
    /// A trial for each test, which waits for the guest's report on it.
    fn trials(&mut self) -> Vec<Trial> {
        let trial = |name: &String| {
            let (sender, receiver) = channel::<Report>();
            self.reports.push(sender);
            let label = format!("{} {}", self.kernel.release, name.replace('+', " (under EEVDF)"));
            Trial::ignorable_test(label, move || {
                let (figures, result) = receiver.recv()?;
                print!("{figures} ");
                result
            })
        };
        self.names.iter().map(trial).collect()
    }

    /// Runs the tests from number `next` on. The report on the last of all is kept back.
    fn run_from(&self, next: &mut usize, last: &mut Option<Report>) -> Result<()> {
        if self.shape == Shape::Clocks && !self.kernel.has_clocks() {
            let skip = || (String::new(), Ok(Completion::ignored_with("it has no acpi-cpufreq")));
            self.reports[1..].iter().zip(&self.reports).for_each(|(_, to)| _ = to.send(skip()));
            (*next, *last) = (self.names.len(), Some(skip()));
            return Ok(());
        }
        let base = machine(self.shape);
        let machine = Machine { cmdline: format!("{} {GUEST_MARK}", base.cmdline).leak(), ..base };
        let command = format!("tests {} 2>&1", self.names[*next..].join(" "));
        let (mut figures, mut words, mut started) = (Vec::new(), String::new(), Instant::now());
        machine.run(&self.kernel, &image(&self.names)?, &command, self.timeout, |line| {
            match line.split_once(' ') {
                Some(("figure", figure)) => figures.push(figure.to_string()),
                Some(("result", result)) => {
                    let result = match (result, result.strip_prefix("skipped: ")) {
                        ("ok", _) => Ok(Completion::Completed),
                        (_, Some(reason)) => Ok(Completion::ignored_with(reason)),
                        _ => Err(words.as_str().into()),
                    };
                    let summary =
                        format!("[{}] {}s", figures.join(", "), started.elapsed().as_secs());
                    match *next + 1 < self.names.len() {
                        true => drop(self.reports[*next].send((summary, result))),
                        false => *last = Some((summary, result)),
                    }
                    *next += 1;
                    (figures, words, started) = (Vec::new(), String::new(), Instant::now());
                }
                _ => words += &format!("{line}\n"),
            }
        })
    }

    /// The last test answers for the guest's shutting down too.
    fn run(&self) {
        let (mut next, mut last) = (0, None);
        let mut ended = self.run_from(&mut next, &mut last);
        for _ in 1..StaleBreakpoint::MAX_BOOTS {
            if ended.as_ref().is_err_and(|error| error.is::<StaleBreakpoint>()) {
                println!("{StaleBreakpoint}; booting again for the tests that are left");
                ended = self.run_from(&mut next, &mut last);
            }
        }
        let mut why = ended.as_ref().err().map(|error| format!("{error:#}"));
        for report in &self.reports[next.min(self.names.len() - 1)..] {
            let failure =
                || (String::new(), Err(why.take().unwrap_or("it never ran".into()).into()));
            let _ = report.send(last.take().filter(|_| ended.is_ok()).unwrap_or_else(failure));
        }
    }
}

/// In an order that attaches each set of options once.
fn choose(
    tests: &[Test],
    shape: Shape,
    filters: &[String],
    kernel: &Kernel,
    first_kernel: bool,
) -> Vec<String> {
    let long = var("LONG").is_ok_and(|value| value == "1");
    let name = |test: &Test| format!("{shape:?}:{}", test.name);
    // Most of a test's cost is in loading the scheduler, so a plain run does that once in each guest
    // of a further kernel.
    let is_cheap = |test: &Test| {
        test.options == Some("") && ![Shape::Slow, Shape::Clocks, Shape::Sparse].contains(&shape)
    };
    let wanted = |test: &&Test| {
        let due = match test.when {
            When::Always => first_kernel || long || !filters.is_empty() || is_cheap(test),
            When::FirstKernel => first_kernel,
            When::Long => long && first_kernel,
        };
        test.shape == shape
            && due
            && (test.on_rt || !kernel.release.contains("-rt"))
            && (filters.is_empty() || filters.iter().any(|part| name(test).contains(part)))
    };
    let mut chosen: Vec<&Test> = tests.iter().filter(wanted).collect();
    chosen.sort_by_key(|test| (test.options.is_none(), test.options));
    let controls =
        chosen.iter().filter(|test| test.control && first_kernel).map(|test| name(test) + "+");
    let repeat = var("REPEAT").ok().and_then(|count| count.parse().ok()).unwrap_or(1);
    let names = chosen.iter().map(|test| name(test)).chain(controls);
    names.flat_map(|name| std::iter::repeat_n(name, repeat)).collect()
}

fn boots(tests: &[Test], filters: &[String]) -> Result<Vec<Boot>> {
    let wanted = var("KERNEL").ok().filter(|names| !names.is_empty()).unwrap_or("newest".into());
    let kernels = wanted.split_whitespace().map(Kernel::fetch).collect::<Result<Vec<_>>>()?;
    let boot = |kernel: &Kernel, shape, names: Vec<String>, seconds| {
        let timeout = Duration::from_secs(900 + seconds);
        Boot { kernel: kernel.clone(), shape, names, reports: Vec::new(), timeout }
    };
    let mut boots = Vec::new();
    for shape in SHAPES {
        for (index, kernel) in kernels.iter().enumerate() {
            let names = choose(tests, shape, filters, kernel, index == 0);
            let seconds = names.len() as u64 * if var("LONG").is_ok() { 180 } else { 40 };
            // Each comparison loads the scheduler twice, so together they are worth a guest of their own.
            let is_apart = |name: &String| shape == Shape::Eight && name.contains("compare");
            let (apart, rest): (Vec<_>, Vec<_>) = names.into_iter().partition(is_apart);
            let parts = [rest, apart].into_iter().filter(|names| !names.is_empty());
            boots.extend(parts.map(|names| boot(kernel, shape, names, seconds)));
        }
    }
    for filter in filters {
        let matches = boots.iter().flat_map(|boot| &boot.names).any(|name| name.contains(filter));
        ensure!(matches, "no test has `{filter}` in its name; the slow ones need LONG=1");
    }
    Ok(boots)
}

pub fn run(tests: &[Test], args: &[String]) -> Result<ExitCode> {
    let filters: Vec<String> = args.iter().filter(|arg| !arg.starts_with('-')).cloned().collect();
    let mut boots = boots(tests, &filters)?;
    let trials = boots.iter_mut().flat_map(Boot::trials).collect();
    // Guests in lockstep do not mind company. The others have the host to themselves.
    let guests = std::thread::spawn(move || -> Result<()> {
        let (counted, parallel): (Vec<_>, Vec<_>) =
            boots.into_iter().partition(|boot| machine(boot.shape).counted);
        side_by_side(&counted, |boot| {
            boot.run();
            Ok(())
        })?;
        parallel.iter().for_each(Boot::run);
        Ok(())
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::default() };
    let conclusion = libtest_mimic::run(&arguments, trials);
    guests.join().ok().context("the guests' thread panicked")??;
    Ok(conclusion.exit_code())
}
