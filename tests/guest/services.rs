// SPDX-License-Identifier: GPL-2.0-only
//! Finding the service that waits: `--top`, the filters of `--waits`, and the metrics by cgroup.

use std::net::TcpStream;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use scx_now::stats::{Top, TopRow};
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::task::{THIS, Task, ms, now, us};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::tools::shell;

use crate::cgroups::nest;
use crate::harness::{Test, expect, expect_near, n, start, totals};
use crate::observe::{METRICS, resident_mb, scrape, waits};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, every_tool_points_at_the_slow_service).on(4).with(METRICS).once(),
    test!(Eight, top_divides_the_machine_as_the_weights_do).with(METRICS).once(),
    test!(Eight, a_busy_cgroup_is_listed_at_any_depth).with(METRICS).once(),
    test!(Eight, silent_clients_do_not_delay_a_scrape).with(METRICS).once(),
    test!(Eight, nested_cgroups_all_find_room).unattached(),
    test!(Eight, thousands_of_cgroups_cost_little).unattached().long(),
];

/// The second refresh, whose shares are of that span alone.
pub fn top(filter: &str) -> Result<Vec<TopRow>> {
    let line = shell(&format!("scx_now --top 600ms {filter} --json | head -n 2 | tail -n 1"))?;
    Ok(serde_json::from_str::<Top>(&line)?.cgroups)
}

pub fn row<'a>(rows: &'a [TopRow], name: &str) -> Result<&'a TopRow> {
    rows.iter()
        .find(|row| row.cgroup.ends_with(name))
        .with_context(|| format!("no {name} in {rows:?}"))
}

/// Of the series in a family whose labels hold `part`, the labels and value of the greatest.
pub fn greatest<'a>(metrics: &'a str, family: &str, part: &str) -> Result<(&'a str, f64)> {
    let prefix = format!("scx_now_{family}{{");
    let series = metrics.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once("} "));
    series
        .filter(|(labels, _)| labels.contains(part))
        .filter_map(|(labels, value)| Some((labels, value.parse::<f64>().ok()?)))
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .with_context(|| format!("no {family} of {part}"))
}

fn every_tool_points_at_the_slow_service() -> Result<()> {
    for (file, value, reason) in
        [("cpu.max", "10000 100000", "throttled"), ("cpu.weight", "5", "over_share")]
    {
        let parent = Cgroup::top()?;
        let (batch, well) = (parent.child("batch")?, parent.child("well")?);
        let slow = parent.child("slow")?.with(file, value)?;
        let _hogs = batch.hogs(30)?;
        let _well = well.inside(|| Periodic::working(ms(10), us(200)))?;
        let service = slow.inside(|| Periodic::working(ms(10), ms(3)))?;
        sleep(ms(1000));

        let rows = top("")?;
        let first = &rows[0];
        ensure!(
            first.cgroup.ends_with("/slow") && first.reason.as_deref() == Some(reason),
            "{rows:?}"
        );
        ensure!((first.throttled_us > 0.0) == (reason == "throttled"), "{first:?}");
        expect("the well one's p99", row(&rows, "/well")?.wait_p99_us, ..1000.0)?;

        let (all, pid) = (waits("--since 1")?, service.task.0.as_raw() as u32);
        ensure!(all[0].pid == pid && all[0].reason == reason && !all[0].ordinary_turn, "{all:?}");
        ensure!(all.last().is_some_and(|wait| wait.ordinary_turn), "{all:?}");
        expect("times", all[0].count.into(), 10.0..1000.0)?;
        let culprit = if reason == "throttled" { "/slow" } else { "/batch" };
        ensure!(all[0].behind_cgroup.ends_with(culprit), "{:?}", all[0]);
        ensure!(reason == "throttled" || all[0].used_us > all[0].due_us, "{:?}", all[0]);
        for filter in ["--cgroup slow --since 1".into(), format!("--pid {pid}")] {
            let chosen = waits(&filter)?;
            ensure!(chosen.len() == 1 && chosen[0].pid == pid, "{filter}: {chosen:?}");
        }

        let metrics = scrape()?;
        let of_well = |family| greatest(&metrics, family, "/well").map(|(_, value)| value);
        let mean = of_well("cgroup_wait_seconds_sum")? / of_well("cgroup_wait_seconds_count")?;
        expect("the well one's mean", 1e6 * mean, 1.0..200.0)?;
        // The slow one is held back in the middle of its jobs, and seldom as it wakes.
        let (labels, waited) = greatest(&metrics, "cgroup_waited_seconds_total", "/slow")?;
        ensure!(labels.contains(reason), "{labels}");
        expect("waits, slow by well", waited / of_well("cgroup_waited_seconds_total")?, 20.0..)?;
    }
    let error = waits("--cgroup nowhere").err().context("a wrong name passed")?;
    ensure!(error.to_string().contains("there is no cgroup nowhere"), "{error}");
    Ok(())
}

fn top_divides_the_machine_as_the_weights_do() -> Result<()> {
    let parent = Cgroup::top()?.with("cpu.weight", 10_000)?;
    let (heavy, light) = (parent.child("heavy")?.with("cpu.weight", 300)?, parent.child("light")?);
    let _hogs = (heavy.hogs(n())?, light.hogs(n())?);
    sleep(ms(300));
    let rows = top("")?;
    for (name, part) in [("/heavy", 0.75), ("/light", 0.25)] {
        expect_near("used", row(&rows, name)?.used_cpus, part * n() as f64, 0.1)?;
        expect_near("entitled", row(&rows, name)?.entitled_cpus, part * n() as f64, 0.05)?;
    }
    Ok(())
}

fn a_busy_cgroup_is_listed_at_any_depth() -> Result<()> {
    let mut chain = vec![Cgroup::top()?];
    for level in 2..=8 {
        chain.push(chain[level - 2].child(format!("level{level}"))?);
    }
    let _hog = chain[7].hogs(1)?;
    sleep(ms(100));
    let (rows, metrics) = (top("")?, scrape()?);
    expect_near("used", row(&rows, "/level8")?.used_cpus, 1.0, 0.1)?;
    expect("folded", greatest(&metrics, "cgroup_folded", "")?.1, ..=0.0)
}

/// Half of them are older than the scheduler.
fn nested_cgroups_all_find_room() -> Result<()> {
    let parent = Cgroup::top()?;
    let chains = |name: &str| {
        let chain = |n| nest(Box::leak(Box::new(parent.child(format!("{name}{n}"))?)), 8);
        (0..20).map(chain).collect::<Result<Vec<_>>>()
    };
    let (old, _scheduler, new) = (chains("old")?, start("")?, chains("new")?);
    for leaf in old.iter().chain(&new).filter_map(|chain| chain.last()) {
        Task::spawn(|| leaf.add(&THIS))?.join()?;
    }
    let stats = totals()?;
    expect("unlisted", stats.cgroups_unlisted as f64, ..=0.0)?;
    expect("untracked", stats.cgroups_untracked as f64, ..=0.0)
}

fn timed_scrape() -> Result<(f64, String)> {
    let began = now();
    scrape().map(|metrics| ((now() - began).as_secs_f64(), metrics))
}

fn silent_clients_do_not_delay_a_scrape() -> Result<()> {
    let (alone, _) = timed_scrape()?;
    let _silent =
        (0..40).map(|_| TcpStream::connect("127.0.0.1:9477")).collect::<Result<Vec<_>, _>>()?;
    expect("seconds more", timed_scrape()?.0 - alone, ..0.1)
}

/// A task has lived in each, so that each has totals.
fn thousands_of_cgroups_cost_little() -> Result<()> {
    let scheduler = start(METRICS)?;
    let parent = Cgroup::top()?;
    let visited = |number: u32| {
        let group = parent.child(number.to_string())?;
        Task::spawn(|| group.add(&THIS))?.join().map(|()| group)
    };
    let _groups = (0..5000).map(visited).collect::<Result<Vec<_>>>()?;
    let (seconds, metrics) = timed_scrape()?;
    let listed = metrics.lines().filter(|line| line.starts_with("scx_now_cgroup_folded{")).count();
    expect("listed", listed as f64, 200.0..=200.0)?;
    expect("folded", greatest(&metrics, "cgroup_folded", "")?.1, 4800.0..4810.0)?;
    expect("seconds", seconds, ..1.0)?;
    expect("MB", resident_mb(scheduler.process())?, ..30.0)
}
