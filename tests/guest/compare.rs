// SPDX-License-Identifier: GPL-2.0-only
//! `--compare`.

use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::{self, Scheduler, wait_for};
use scx_now_bench::task::{Crowd, Policy, Task, ms, us, work};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::messages::talk;
use scx_now_bench::workloads::rate;
use scx_now_bench::workloads::tools::{cyclictest_samples, shell};
use serde_json::Value;

use crate::harness::{Test, expect, expect_near, n};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, compare_agrees_with_cyclictest).on(1).unattached().once(),
    test!(Eight, compare_says_worse_without_preemption).on(4).unattached().long(),
    test!(Eight, compare_gives_no_verdict_on_a_means).on(2).unattached().long(),
    test!(Eight, compare_times_a_command_as_the_caller).on(2).unattached().once(),
    test!(Eight, compare_judges_by_the_commands_own_figure).on(2).unattached().once(),
    test!(Eight, compare_is_narrowed_to_a_cgroup_or_a_task).on(4).unattached().long(),
    test!(Eight, an_interrupted_command_is_let_clean_up).unattached().once(),
    test!(Eight, compare_says_when_there_was_no_load).unattached().long(),
    test!(Parallel, compare_puts_another_scheduler_in_the_kernels_place).unattached().once(),
    test!(Parallel, an_interrupted_comparison_leaves_no_trace).unattached().once(),
];

pub fn compare(options: &str) -> Result<Value> {
    Ok(serde_json::from_str(&shell(&format!("scx_now --json --compare {options}"))?)?)
}

/// Of the first cgroup whose path holds `part`.
pub fn row_of<'a>(report: &'a Value, part: &str, measure: &str) -> Result<&'a Value> {
    let mut rows = report["rows"].as_array().context("no rows")?.iter();
    let is_wanted = |row: &&Value| row["cgroup"].as_str().unwrap_or("").contains(part);
    rows.find(|row| is_wanted(row) && row["measure"] == measure)
        .with_context(|| format!("no {measure} in {report}"))
}

fn row<'a>(report: &'a Value, measure: &str) -> Result<&'a Value> {
    row_of(report, "/scx_now_bench", measure)
}

fn median(row: &Value, side: &str) -> Result<f64> {
    row[side]["median"].as_f64().context("no median")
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
    ensure!(report["version"] == 2, "{report}");

    for (side, rounds) in [("kernel", [0, 3, 4, 7]), ("scx_now", [1, 2, 5, 6])] {
        let theirs = |percent: usize| {
            rounds
                .map(|round| samples[round][samples[round].len() * percent / 100])
                .iter()
                .sum::<f64>()
                / 4.0
        };
        let ours = |measure| median(row(&report, measure)?, side);
        expect("p50, µs less", theirs(50) - ours("wait_p50_us")?, -2.0..15.0)?;
        expect_near("p99", ours("wait_p99_us")? / theirs(99), 1.05, 0.15)?;
    }
    Ok(())
}

fn compare_says_worse_without_preemption() -> Result<()> {
    let (group, _hogs) = (Cgroup::top()?, Crowd::hogs(2 * n())?);
    let _audio = group.inside(|| Periodic::working(us(2667), us(300)))?;
    for (mode, verdict) in [("off -s 20000", "worse"), ("auto", "better")] {
        let report = compare(&format!("4 --preempt {mode}"))?;
        let row = row(&report, "wait_p99_us")?;
        ensure!(row["verdict"] == verdict, "--preempt {mode}: {row}");
        ensure!(scheduler::state() == "disabled");
    }
    Ok(())
}

/// A trip is four calls.
fn compare_gives_no_verdict_on_a_means() -> Result<()> {
    let group = Cgroup::top()?;
    let (_pair, trips) = group.inside(|| talk(1, || Ok(UnixStream::pair()?), [us(200); 2]))?;
    let own = rate(&trips, ms(200))?;
    let report = compare("2")?;
    expect_near(
        "calls a trip",
        median(row(&report, "calls_per_second")?, "kernel")? / own,
        4.0,
        0.05,
    )?;
    for means in ["switches_per_second", "moves_per_second"] {
        ensure!(row(&report, means)?["verdict"].is_null(), "{report}");
    }
    Ok(())
}

/// The parent is nobody's, and the shell between it and `words` is root's.
fn as_if_by_sudo(words: &str) -> Result<String> {
    let user = Task::spawn(|| {
        let mut sudo = Command::new("/bin/sh");
        sudo.args(["-c", &format!("sleep 0.2; {words} >/tmp/open/log 2>&1; true")]);
        let mut sudo = sudo.env("PATH", "/own/bin:/bin").spawn()?;
        nix::unistd::seteuid(65534.into())?;
        Ok(sudo.wait().map(drop)?)
    })?;
    user.join()?;
    shell("cat /tmp/open/log")
}

fn compare_judges_by_the_commands_own_figure() -> Result<()> {
    let command = "-- sh -c 'sleep 0.1; echo rate 7; grep -q enabled /sys/kernel/sched_ext/state && echo rate 9; true'";
    for (option, advice) in [("--more", "Use scx_now"), ("--less", "Keep the kernel's")] {
        let text = shell(&format!("scx_now --compare 2 {option} 'rate (.+)' {command} 2>&1"))?;
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        ensure!(words.contains(advice) && words.contains("command (7.000 to 9.000)"), "{text}");
        ensure!(text.contains("s left") && !text.contains("timer"), "{text}");
    }
    let text =
        shell(&format!("scx_now --compare 2 --more 'speed (.+)' {command} 2>&1; echo code $?"))?;
    ensure!(text.ends_with("a line of this:\nrate 7\ncode 1\n"), "{text}");
    Ok(())
}

fn compare_is_narrowed_to_a_cgroup_or_a_task() -> Result<()> {
    let (group, other) = (Cgroup::top()?, Task::hog()?);
    let _hogs = group.hogs(2)?;
    for (filter, cpus) in
        [("--cgroup scx_now_bench".into(), 2.0), (format!("--pid {}", other.0), 1.0)]
    {
        let report = compare(&format!("2 {filter}"))?;
        expect_near("CPUs", median(row_of(&report, "", "cpus")?, "scx_now")?, cpus, 0.05)?;
    }
    Ok(())
}

fn an_interrupted_command_is_let_clean_up() -> Result<()> {
    std::fs::write(
        "/tmp/job",
        "trap 'sleep 2; echo clean >/tmp/state; exit' TERM; echo busy >/tmp/state; sleep 99",
    )?;
    let mut comparison = Scheduler::spawn("scx_now --compare 8 -- sh /tmp/job")?;
    await_round(&comparison, 1)?;
    std::thread::sleep(ms(200));
    ensure!(comparison.stop(Signal::SIGINT)?.code() == Some(1), "{}", comparison.log());
    ensure!(shell("cat /tmp/state")? == "clean\n");
    Ok(())
}

fn compare_times_a_command_as_the_caller() -> Result<()> {
    shell("mkdir -p -m 777 /tmp/open; chmod 755 /")?;
    let sudo = "SUDO_UID=65534 SUDO_GID=65534 scx_now --json --compare 2 --";
    let script = "id -u >/tmp/open/uid; echo \"$0\" >/tmp/open/word; echo noise; sleep 0.1";
    let report = serde_json::from_str(&shell(&format!("{sudo} sh -c '{script}' '$HOME;*'"))?)?;
    ensure!(shell("cat /tmp/open/uid /tmp/open/word")? == "65534\n$HOME;*\n");
    for side in ["kernel", "scx_now"] {
        expect_near(side, median(row_of(&report, "", "wall_time_us")?, side)?, 105_000.0, 0.05)?;
    }
    // What the user's shell gave to sudo, which gave its own to scx_now.
    shell("mkdir -p /run/user/65534; echo 'nobody:x:65534:65534::/:/bin/sh' >>/etc/passwd")?;
    for how in ["DOAS_USER=nobody", "PKEXEC_UID=65534"] {
        let script = "echo $(id -u) $XDG_RUNTIME_DIR $PATH >&2; exit 1";
        let words =
            format!("env PATH=/usr/local/bin:/bin {how} scx_now --compare 2 -- sh -c '{script}'");
        let text = as_if_by_sudo(&words)?;
        ensure!(
            text.contains("65534 /run/user/65534 /own/bin:") && text.contains("as user 65534"),
            "{text}"
        );
    }
    let text = shell("scx_now --compare 2 -- sh -c 'read x </dev/tty' 2>&1; true")?;
    ensure!(
        text.contains("warning: the command runs as root") && text.contains("sh failed"),
        "{text}"
    );
    for (command, words) in [("false", "false failed"), ("/nowhere", "cannot run /nowhere")] {
        let text = shell(&format!("{sudo} {command} 2>&1; echo code $?"))?;
        ensure!(text.contains(words) && text.contains("code 1"), "{text}");
    }
    Ok(())
}

fn compare_says_when_there_was_no_load() -> Result<()> {
    let table = shell("scx_now --compare 8s")?;
    ensure!(
        table.lines().last().is_some_and(|line| line.starts_with("There was no load")),
        "{table}"
    );
    Ok(())
}

fn compare_puts_another_scheduler_in_the_kernels_place() -> Result<()> {
    let (_hog, before) = (Task::hog()?, scheduler::attachments());
    let report = compare("2 --with 'scx_now -s 5000'")?;
    ensure!(report["against"] == "scx_now -s 5000", "{report}");
    ensure!(report["conclusion"].is_string() && scheduler::state() == "disabled", "{report}");
    expect("attachments", (scheduler::attachments() - before) as f64, 5.0..=5.0)?;
    let text = shell("scx_now --compare 2 --with false 2>&1; true")?;
    ensure!(text.contains("false ended before it attached"), "{text}");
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
