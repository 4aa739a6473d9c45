// SPDX-License-Identifier: GPL-2.0-only
//! The tools on a Kubernetes node, beside what the workload itself measured.

use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::task::{Crowd, THIS, Task, ms, us};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::tools::shell;

use crate::compare::{compare, row_of};
use crate::harness::{Test, expect, expect_near, n};
use crate::observe::{METRICS, scrape, waits};
use crate::services::{greatest, row, top};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, the_quota_that_ran_out_is_named_with_who_spent_it).on(4).with(METRICS).once(),
    test!(Eight, a_pod_is_found_by_the_names_that_people_have).on(4).with(METRICS).once(),
    test!(Eight, a_capped_job_does_not_outrank_a_slow_service).on(2).with(METRICS).once(),
    test!(Eight, a_tie_of_quotas_belongs_to_the_container).on(2).with(METRICS).once(),
    test!(Eight, a_full_node_has_few_series).with(METRICS).once(),
    test!(Eight, compare_sees_the_time_that_a_quota_takes).on(4).unattached().once(),
];

const UID: &str = "1a2b3c4d-0000-4000-8000-00805f9b34fb";

/// Under a quota of 0.3, a light service and a sidecar with two hogs. Fields drop in order.
struct Pod {
    service: Periodic,
    hogs: Crowd,
    ids: [String; 2],
    cgroups: [Cgroup; 3],
}

impl Pod {
    fn start(node: &Cgroup) -> Result<Self> {
        let name = format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_"));
        let pod = node.child(name)?.with("cpu.max", "30000 100000")?;
        let ids = ["0123456789abcdef".repeat(4), "fedcba9876543210".repeat(4)];
        let container = |id: &str| pod.child(format!("cri-containerd-{id}.scope"));
        let (web, sidecar) = (container(&ids[0])?, container(&ids[1])?);
        let service = web.inside(|| Periodic::working(ms(5), us(300)))?;
        Ok(Self { service, hogs: sidecar.hogs(2)?, ids, cgroups: [web, sidecar, pod] })
    }
}

fn is_the_pod(cgroup: &Option<String>) -> bool {
    cgroup.as_ref().is_some_and(|path| path.ends_with("34fb.slice"))
}

fn the_quota_that_ran_out_is_named_with_who_spent_it() -> Result<()> {
    let node = Cgroup::top()?;
    let (pod, other) = (Pod::start(&node)?, node.child("bystander")?);
    let _bystanders = other.hogs(n())?;
    // Who spends a quota is known only once its tasks have first reported.
    sleep(ms(200));
    // A job of the service can take in two waits. One of no length has only that for its wake-up.
    let timer = pod.cgroups[0].inside(|| Periodic::timer(ms(5)))?;
    timer.measure(200)?;

    let found = waits(&format!("--pid {}", timer.task.0))?;
    let wait = found.first().context("no wait")?;
    let is_hog = pod.hogs.iter().any(|hog| hog.0.as_raw() as u32 == wait.behind_pid);
    ensure!(wait.reason == "throttled" && is_the_pod(&wait.limited_by) && is_hog, "{wait:?}");
    let own_us = timer.longest().as_secs_f64() * 1e6;
    expect_near("its longest wait over its own figure", wait.wait_us / own_us, 1.0, 0.3)?;

    let rows = top("")?;
    let first = &rows[0];
    ensure!(first.cgroup.contains(&pod.ids[0]) && is_the_pod(&first.limited_by), "{rows:?}");
    ensure!(
        first.spent_most_by.as_ref().is_some_and(|path| path.contains(&pod.ids[1])),
        "{first:?}"
    );

    let metrics = scrape()?;
    let throttled = metrics.lines().filter(|line| {
        line.starts_with("scx_now_cgroup_throttled_seconds_total{") && !line.ends_with(" 0.0")
    });
    let throttled: Vec<&str> = throttled.collect();
    ensure!(throttled.len() == 1 && throttled[0].contains("34fb.slice\","), "{throttled:?}");
    expect("its limit", greatest(&metrics, "cgroup_quota_cpus", UID)?.1, 0.3..=0.3)
}

fn a_pod_is_found_by_the_names_that_people_have() -> Result<()> {
    let node = Cgroup::top()?;
    let (pod, twins) = (Pod::start(&node)?, [node.child("a")?, node.child("b")?]);
    let units = [
        twins[0].child("api.service")?,
        twins[0].child("db.service")?,
        twins[1].child("db.service")?,
    ];
    let _hogs = units[0].hogs(2 * n())?;
    sleep(ms(500));

    for (filter, count, part) in [
        (format!("--cgroup {UID}"), 2, "34fb.slice/"),
        (format!("--cgroup {}", &pod.ids[0][..13]), 1, &pod.ids[0]),
        (format!("--cgroup containerd://{}", pod.ids[0]), 1, &pod.ids[0]),
        (format!("--pid {}", pod.service.task.0), 1, &pod.ids[0]),
        ("--cgroup api".into(), 1, "/api.service"),
    ] {
        let (rows, found) = (top(&filter)?, waits(&filter)?);
        ensure!(
            rows.len() == count && rows.iter().all(|row| row.cgroup.contains(part)),
            "{rows:?}"
        );
        ensure!(
            !found.is_empty() && found.iter().all(|wait| wait.cgroup.contains(part)),
            "{found:?}"
        );
    }
    ensure!(!waits("--pid tests")?.is_empty(), "no wait by name");
    let error = waits("--cgroup db").err().context("it chose one of two")?.to_string();
    ensure!(error.contains("/a/db.service") && error.contains("/b/db.service"), "{error}");

    for command in ["scx_now --waits", "scx_now --top 0.6 | head -n 12"] {
        let table = shell(command)?;
        let fits = table.lines().all(|line| line.chars().count() <= 80);
        ensure!(fits && table.contains(&pod.ids[0][..13]), "{table}");
    }
    let table = shell("scx_now --top 0.6 | head -n 12")?;
    ensure!(table.contains(&format!("{} tests", &pod.ids[0][..13])), "{table}");
    let labels = format!("pod_uid=\"{UID}\",container_id=\"{}\"", pod.ids[1]);
    expect("CPU seconds", greatest(&scrape()?, "cgroup_cpu_seconds_total", &labels)?.1, 0.1..)
}

/// The rise of some counters of the cgroup whose path ends in `name`, over two seconds.
pub fn rises<const N: usize>(name: &str, families: [&str; N]) -> Result<[f64; N]> {
    let (before, (), after) = (scrape()?, sleep(ms(2000)), scrape()?);
    let value = |metrics, family| {
        greatest(metrics, &format!("cgroup_{family}_total"), &format!("{name}\""))
            .map_or(0.0, |it| it.1)
    };
    Ok(families.map(|family| value(&after, family) - value(&before, family)))
}

fn a_tie_of_quotas_belongs_to_the_container() -> Result<()> {
    let (node, limit) = (Cgroup::top()?, "30000 100000");
    let pod = node.child(format!("pod{UID}"))?.with("cpu.max", limit)?;
    let container = pod.child(format!("crio-{}.scope", "a".repeat(64)))?.with("cpu.max", limit)?;
    let hog = container.hogs(1)?;
    sleep(ms(500));
    let families = ["throttled_seconds", "periods", "throttled_periods"];
    let [seconds, periods, throttled] = rises(".scope", families)?;
    expect_near("seconds", seconds, 1.4, 0.1)?;
    expect("periods", periods, 19.0..=22.0)?;
    expect("throttled", throttled, 19.0..=22.0)?;
    expect_near("its part", row(&top("")?, ".scope")?.throttled_part, 0.7, 0.1)?;

    // The same quota, with room to spare.
    drop(hog);
    let _light = container.inside(|| Periodic::working(ms(10), ms(1)))?;
    sleep(ms(500));
    let [_, periods, throttled] = rises(".scope", families)?;
    expect("periods", periods, 19.0..=22.0)?;
    expect("throttled", throttled, ..=0.0)
}

/// Each container has a cgroup below it, as under crun, in which a task has lived.
fn a_full_node_has_few_series() -> Result<()> {
    let (node, mut groups) = (Cgroup::top()?, Vec::new());
    for number in 0..110 {
        let pod = node.child(format!("pod{number:032x}"))?;
        for id in [2 * number, 2 * number + 1] {
            let container = pod.child(format!("crio-{id:064x}.scope"))?;
            let inner = container.child("container")?;
            Task::spawn(|| inner.add(&THIS))?.join()?;
            groups.extend([inner, container]);
        }
        groups.push(pod);
    }
    sleep(ms(600));
    let metrics = scrape()?;
    let count = |part: &str| {
        metrics.lines().filter(|line| line.starts_with(part) && line.contains("pod_uid")).count()
            as f64
    };
    expect("containers", count("scx_now_cgroup_cpu_seconds_total"), 220.0..=220.0)?;
    expect("series of pods", count("scx_now"), ..2100.0)?;
    expect("MB", metrics.len() as f64 / 1e6, ..0.9)
}

fn a_capped_job_does_not_outrank_a_slow_service() -> Result<()> {
    let node = Cgroup::top()?;
    let (job, batch) = (node.child("job")?.with("cpu.max", "10000 100000")?, node.child("batch")?);
    let slow = node.child("slow")?.with("cpu.weight", 10)?;
    let _hogs = (job.hogs(8)?, batch.hogs(2 * n())?);
    let service = slow.inside(|| Periodic::working(ms(10), ms(3)))?;
    expect("its own p99", service.measure(100)?["p99"], 6000.0..)?;
    let (rows, found) = (top("")?, waits("--since 1s")?);
    ensure!(
        rows[0].cgroup.ends_with("/slow") && row(&rows, "/job")?.throttled_us > 0.0,
        "{rows:?}"
    );
    ensure!(found[0].cgroup.ends_with("/slow"), "{found:?}");
    Ok(())
}

fn compare_sees_the_time_that_a_quota_takes() -> Result<()> {
    let node = Cgroup::top()?;
    let pod = Pod::start(&node)?;
    let eevdf = pod.service.measure(400)?["p99"];
    let ours = crate::harness::start("").and_then(|_scheduler| pod.service.measure(400))?["p99"];
    expect("its own p99, EEVDF's over ours", eevdf / ours, 2.0..)?;

    let report = compare("8s")?;
    let row = row_of(&report, &pod.ids[0], "wait_p99_us")?;
    // A task may be stopped once more between the end of its request and its sleep.
    for (side, own) in [("kernel", eevdf), ("scx_now", ours)] {
        expect(side, row[side]["median"].as_f64().context("no median")? / own, 0.7..2.4)?;
    }
    ensure!(row["verdict"] == "better", "{row}");
    Ok(())
}
