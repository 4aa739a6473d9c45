// SPDX-License-Identifier: GPL-2.0-only
//! `--compare`.

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::{self, Scheduler, wait_for};
use scx_now_bench::task::{Crowd, Policy, Task, ms, us, work};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::tools::{cyclictest_samples, shell};
use serde_json::Value;

use crate::harness::{Test, expect, expect_near, n};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, compare_agrees_with_cyclictest).on(1).unattached().once(),
    test!(Eight, compare_says_worse_without_preemption).on(4).unattached().once(),
    test!(Parallel, an_interrupted_comparison_leaves_no_trace).unattached().once(),
];

fn row<'a>(report: &'a Value, measure: &str) -> Result<&'a Value> {
    let mut rows = report["rows"].as_array().context("no rows")?.iter();
    rows.find(|row| row["cgroup"] == "/scx_now_bench" && row["measure"] == measure)
        .with_context(|| format!("no {measure} in {report}"))
}

fn await_round(comparison: &Scheduler, round: usize) -> Result<()> {
    let line = format!("round {round} of 8");
    ensure!(wait_for(ms(120_000), || comparison.log().contains(&line)), "{}", comparison.log());
    Ok(())
}

/// cyclictest runs once in each round, and a real-time task holds up one of its periods in twenty.
/// A percentile is the end of a bucket, so up to an eighth too high.
fn compare_agrees_with_cyclictest() -> Result<()> {
    let (group, _hog) = (Cgroup::top()?, Task::hog()?);
    let blocker = Periodic::start(us(23_370), || {
        work(ms(4));
        Ok(())
    })?;
    blocker.task.set_policy(Policy::Fifo(10))?;
    let mut comparison = Scheduler::spawn("scx_now --compare 10 --json")?;
    let mut samples = Vec::new();
    for round in 1..=8 {
        await_round(&comparison, round)?;
        samples.push(group.inside(|| cyclictest_samples(600))?);
    }
    ensure!(comparison.wait(ms(60_000))?.success(), "{}", comparison.log());
    let report: Value =
        serde_json::from_str(comparison.log().lines().last().context("no report")?)?;
    ensure!(report["version"] == 1, "{report}");

    for (side, rounds) in [("kernel", [0, 3, 4, 7]), ("scx_now", [1, 2, 5, 6])] {
        let theirs = |percent: usize| {
            rounds
                .map(|round| samples[round][samples[round].len() * percent / 100])
                .iter()
                .sum::<f64>()
                / 4.0
        };
        let ours = |measure| row(&report, measure)?[side]["median"].as_f64().context("no median");
        expect("p50, µs less", theirs(50) - ours("wait_p50_us")?, -2.0..15.0)?;
        expect_near("p99", ours("wait_p99_us")? / theirs(99), 1.05, 0.15)?;
    }
    Ok(())
}

fn compare_says_worse_without_preemption() -> Result<()> {
    let (group, _hogs) = (Cgroup::top()?, Crowd::hogs(2 * n())?);
    let _audio = group.inside(|| Periodic::working(us(2667), us(300)))?;
    for (mode, verdict) in [("off -s 20000", "worse"), ("auto", "better")] {
        let report =
            serde_json::from_str(&shell(&format!("scx_now --compare 4 --json --preempt {mode}"))?)?;
        let row = row(&report, "wait_p99_us")?;
        ensure!(row["verdict"] == verdict, "--preempt {mode}: {row}");
        ensure!(scheduler::state() == "disabled");
    }
    Ok(())
}

fn an_interrupted_comparison_leaves_no_trace() -> Result<()> {
    let mut comparison = Scheduler::spawn("scx_now --compare 8")?;
    await_round(&comparison, 2)?;
    ensure!(scheduler::state() == "enabled");
    comparison.process().signal(Signal::SIGINT)?;
    ensure!(comparison.wait(ms(30_000))?.code() == Some(1), "{}", comparison.log());
    ensure!(scheduler::state() == "disabled" && comparison.log().contains("interrupted"));
    Ok(())
}
