// SPDX-License-Identifier: GPL-2.0-only
//! Other people's programs.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};

use super::latency::{Periodic, four_hogs_a_cpu};
use super::{Figures, WARM_UP, Workload, figures, with_moves};
use crate::guest::Image;
use crate::host::which;
use crate::model;
use crate::moves::Moves;
use crate::task::{cpus, now, switches};

pub const WORKLOADS: &[Workload] = &[
    ("perf-messaging", perf_messaging),
    ("perf-pipe", perf_pipe),
    ("cyclictest", cyclictest),
    ("compile", compile),
];

/// Runs a shell command, and returns what it printed.
pub fn shell(command: &str) -> Result<String> {
    let output = Command::new("sh").args(["-c", command]).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{command}` failed with {}: {errors}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Copies into a guest what the named workloads will run.
pub fn install(image: &Image, workloads: &[String]) -> Result<()> {
    let uses = |prefix| workloads.iter().any(|name| name.starts_with(prefix));
    for (prefix, program) in [("perf", "perf"), ("cyclictest", "cyclictest"), ("compile", "as")] {
        if uses(prefix) {
            image.add(&which(program)?)?;
        }
    }
    if uses("compile") {
        // gcc finds its compiler proper relative to itself.
        let cc1 = PathBuf::from(shell("gcc -print-prog-name=cc1")?.trim());
        image.add_at(&cc1, &cc1)?;
        image.add_at(&which("gcc")?, Path::new("/usr/bin/gcc"))?;
    }
    Ok(())
}

/// How many times more work this machine needs than an emulated one, for a run of seconds.
fn scale() -> usize {
    std::env::var("SCX_NOW_BENCH_SCALE").ok().and_then(|text| text.parse().ok()).unwrap_or(1)
}

fn perf(arguments: &str) -> Result<f64> {
    let output = shell(&format!("perf bench -f simple sched {arguments}"))?;
    output.trim().parse().with_context(|| format!("perf printed {output}"))
}

pub fn perf_messaging() -> Result<Figures> {
    let (moves, before) = (Moves::of(&[])?, switches()?);
    let loops = 5 * cpus().len().min(2) * scale();
    let (seconds, moved) = moves.during(|| perf(&format!("messaging -t -g 20 -l {loops}")))?;
    Ok(with_moves(figures([("ms", seconds * 1e3), ("switches", switches()? - before)]), moved, 1.0))
}

pub fn perf_pipe() -> Result<Figures> {
    let loops = 5000 * scale();
    let seconds = model::observe(|| perf(&format!("pipe -l {loops}")), |_| loops as f64)?;
    Ok(figures([("us", seconds * 1e6 / loops as f64)]))
}

/// The latencies that cyclictest sees under SCHED_OTHER in so many periods of 1 ms, in order.
pub fn cyclictest_samples(periods: usize) -> Result<Vec<f64>> {
    const LIMIT_US: usize = 30_000;
    let duration = periods.div_ceil(1000);
    let output = shell(&format!(
        "cyclictest -q --policy=other --default-system -i 1000 -l {periods} -D {duration} -h {LIMIT_US}"
    ))?;
    let mut samples = Vec::new();
    for line in output.lines() {
        let overflows = line.strip_prefix("# Histogram Overflows:");
        let bucket = match overflows {
            Some(count) => Some((LIMIT_US as f64, count)),
            None => {
                line.split_once([' ', '\t']).and_then(|(us, count)| Some((us.parse().ok()?, count)))
            }
        };
        if let Some((us, count)) = bucket {
            samples.extend(std::iter::repeat_n(us, count.trim().parse()?));
        }
    }
    ensure!(!samples.is_empty(), "cyclictest printed no histogram");
    Ok(samples)
}

pub fn cyclictest() -> Result<Figures> {
    let _hogs = four_hogs_a_cpu()?;
    sleep(WARM_UP);
    let samples = model::observe(|| cyclictest_samples(1000), |samples| samples.len() as f64)?;
    Ok(figures([("p99", samples[(samples.len() * 99).div_ceil(100) - 1])]))
}

/// Twice as many compilers as CPUs, with a `frame` task beside them.
pub fn compile() -> Result<Figures> {
    let directory = tempfile::tempdir()?;
    let mut source = String::new();
    for i in 0..4 * scale() {
        let body = format!("for (int i = 0; i < n; i++) sum += v[i] % {} ? v[i] : i;", i + 3);
        writeln!(source, "int f{i}(int *v, int n) {{ int sum = 0; {body} return sum; }}")?;
    }
    std::fs::write(directory.path().join("a.c"), source)?;
    let build = |files: usize, jobs: usize| {
        let directory = directory.path().display();
        shell(&format!(
            "cd {directory} && seq {files} | xargs -P {jobs} -I N gcc -O2 -nostdinc -c a.c -o N.o"
        ))
    };
    // The first run fills the caches, an emulator's included.
    static FIRST: Once = Once::new();
    FIRST.call_once(|| drop(build(1, 1)));

    let (frame, moves, jobs) = (Periodic::frame()?, Moves::of(&[])?, 2 * cpus().len());
    sleep(WARM_UP);
    let mut elapsed_ms = 0.0;
    let (mut figures, moved) = moves.during(|| {
        frame.watch(|| {
            let start = now();
            build(2 * jobs, jobs)?;
            elapsed_ms = (now() - start).as_secs_f64() * 1e3;
            Ok(())
        })
    })?;
    figures.insert("ms".into(), elapsed_ms);
    Ok(with_moves(figures, moved, 1.0))
}
