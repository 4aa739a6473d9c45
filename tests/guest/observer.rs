// SPDX-License-Identifier: GPL-2.0-only
//! `--observe`, and the reports on cgroup v1.

use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::{self, Scheduler, wait_for};
use scx_now_bench::task::{THIS, Task, ms, now, us};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::tools::shell;

use crate::harness::{Test, expect, expect_near, start};
use crate::observe::{METRICS, scrape, waits};
use crate::pods::rises;
use crate::services::{greatest, row, top};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, the_observer_agrees_with_the_tasks_under_any_scheduler)
        .on(2)
        .unattached()
        .and_rt(),
    test!(Eight, the_observer_sees_the_kernels_throttling).on(2).unattached(),
    test!(Eight, one_report_needs_no_running_observer).on(1).unattached().once(),
    test!(Eight, observing_costs_hackbench_little).unattached().long(),
    test!(Legacy, the_reports_follow_the_cpu_controller_to_cgroup_v1).unattached().once(),
];

fn observe() -> Result<Scheduler> {
    let observer = Scheduler::spawn(&format!("scx_now --observe {METRICS} -v"))?;
    let has_ended = || observer.log().contains("error: ");
    wait_for(ms(60_000), || observer.log().contains(" observing: ") || has_ended());
    let log = observer.log();
    ensure!(log.contains(" observing: "), "{}", &log[log.len().saturating_sub(3000)..]);
    Ok(observer)
}

/// The lone hog is hardly ever switched out.
fn the_observer_agrees_with_the_tasks_under_any_scheduler() -> Result<()> {
    // The timer is to wait for the hogs, and not for the observer or its clients.
    THIS.pin(&[2, 3])?;
    let (_observer, attachments, node) = (observe()?, scheduler::attachments(), Cgroup::top()?);
    let (web, batch, lone) = (node.child("web")?, node.child("batch")?, node.child("lone")?);
    let hogs = [&batch, &batch, &lone].map(|group| group.inside(Task::hog));
    for (hog, cpu) in hogs.iter().zip([0, 0, 1]) {
        hog.as_ref().ok().context("no hog")?.pin(&[cpu])?;
    }
    let timer = web.inside(|| Periodic::timer(us(5100)))?;
    timer.task.pin(&[0])?;
    timer.task.set_policy(scx_now_bench::task::Policy::Batch)?;
    timer.measure(200)?;

    let rows = top("")?;
    expect_near("the lone hog", row(&rows, "/lone")?.used_cpus, 1.0, 0.05)?;
    expect_near("the two", row(&rows, "/batch")?.used_cpus, 1.0, 0.1)?;
    expect("wake-ups", row(&rows, "/web")?.wakeups as f64, 80.0..130.0)?;
    let found = waits(&format!("--pid {}", timer.task.0))?;
    let wait = found.first().context("no wait")?;
    ensure!(wait.reason == "policy" && wait.behind_cgroup.ends_with("/batch"), "{wait:?}");
    expect_near(
        "its longest over its own figure",
        wait.wait_us / 1e6 / timer.longest().as_secs_f64(),
        1.0,
        0.3,
    )?;

    let metrics = scrape()?;
    greatest(&metrics, "cgroup_wait_seconds_count", "scheduler=\"eevdf\"")?;
    ensure!(!metrics.contains("over_share") && !metrics.contains("rescues"), "{metrics}");
    ensure!(scheduler::attachments() == attachments);
    let _scheduler = start("")?;
    greatest(&scrape()?, "cgroup_wait_seconds_count", "scheduler=\"scx_now\"")?;
    expect_near("the lone hog", row(&top("--observe")?, "/lone")?.used_cpus, 1.0, 0.05)
}

fn the_observer_sees_the_kernels_throttling() -> Result<()> {
    let (_observer, node) = (observe()?, Cgroup::top()?);
    let capped = node.child("capped")?.with("cpu.max", "30000 100000")?;
    let _hog = capped.hogs(1)?;
    sleep(ms(500));
    let [seconds, periods, throttled] =
        rises("/capped", ["throttled_seconds", "periods", "throttled_periods"])?;
    expect_near("seconds", seconds, 1.4, 0.1)?;
    expect("periods", periods, 19.0..=22.0)?;
    expect("throttled", throttled, 19.0..=22.0)?;
    let found = waits("--cgroup capped")?;
    ensure!(
        found.iter().flat_map(|wait| &wait.limited_by).any(|path| path.ends_with("/capped")),
        "{found:?}"
    );
    Ok(())
}

fn one_report_needs_no_running_observer() -> Result<()> {
    let group = Cgroup::top()?;
    let _hogs = group.hogs(2)?;
    expect_near("CPUs", row(&top("--observe")?, "/scx_now_bench")?.used_cpus, 1.0, 0.1)?;
    shell("scx_now --observe --waits --since 1 --json | grep -q scx_now_bench")?;
    let text = shell("scx_now --waits 2>&1; true")?;
    ensure!(text.contains("no scx_now is running") && text.contains("--observe"), "{text}");
    Ok(())
}

fn observing_costs_hackbench_little() -> Result<()> {
    let time = || {
        let began = now();
        shell("hackbench -g 4 -l 300").map(|_| (now() - began).as_secs_f64())
    };
    let (alone, _observer) = (time()?, observe()?);
    expect("its time over that without", time()? / alone, ..1.2)
}

fn the_reports_follow_the_cpu_controller_to_cgroup_v1() -> Result<()> {
    shell(
        "cd /sys/fs && umount cgroup && mount -t tmpfs none cgroup && cd cgroup && mkdir cpu unified && \
         mount -t cgroup -o cpu none cpu && mount -t cgroup2 none unified && \
         mkdir unified/decoy cpu/capped && echo 30000 >cpu/capped/cpu.cfs_quota_us",
    )?;
    let hog = Task::hog()?;
    shell(&format!("echo {} >/sys/fs/cgroup/cpu/capped/tasks", hog.0))?;
    let reporters: [fn() -> Result<Scheduler>; 2] = [|| start(METRICS), observe];
    for reporter in reporters {
        let _reporter = reporter()?;
        sleep(ms(500));
        let [used, throttled] = rises("/capped", ["cpu_seconds", "throttled_seconds"])?;
        expect_near("used", used, 0.6, 0.1)?;
        expect_near("throttled", throttled, 1.4, 0.1)?;
        expect_near(
            "entitled",
            row(&top(&format!("--pid {}", hog.0))?, "/capped")?.entitled_cpus,
            0.3,
            0.01,
        )?;
    }
    Ok(())
}
