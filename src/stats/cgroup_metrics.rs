// SPDX-License-Identifier: GPL-2.0-only
//! The metrics of each cgroup.
//!
//! A node has hundreds of containers, so a cgroup in a pod has few series: a coarse histogram, and
//! none that are still at zero. A cgroup's use includes all below it, so in a pod it is given for
//! one level only, and a sum over the pod counts nothing twice.

use std::collections::HashSet;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};

use super::metrics::{buckets, seconds};
use super::services::Service;
use super::waits::REASONS;
use crate::names;

/// The doublings of the machine's histogram at which buckets end: from 33 µs to 1 s, or in a pod at
/// 1, 8 and 67 ms.
const DOUBLINGS: std::ops::Range<usize> = 2..18;
const POD_DOUBLINGS: [usize; 3] = [7, 10, 13];

pub type Labels = Vec<(&'static str, String)>;

pub fn labels_of(cgroup: &str) -> Labels {
    let mut labels = vec![("cgroup", cgroup.into())];
    labels.extend(names::pod_uid(cgroup).map(|uid| ("pod_uid", uid)));
    labels.extend(names::container_id(cgroup).map(|id| ("container_id", id.into())));
    labels
}

struct Row<'a> {
    service: &'a Service,
    in_pod: bool,
    labels: Labels,
}

impl Row<'_> {
    fn shows(&self, count: u64) -> Option<f64> {
        (count > 0 || !self.in_pod).then_some(count as f64)
    }
}

/// A family with at most one series for each cgroup.
fn encode_family(
    out: &mut DescriptorEncoder,
    rows: &[Row],
    (name, kind, help): (&str, MetricType, &str),
    value: fn(&Row) -> Option<f64>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, kind)?;
    for (row, value) in rows.iter().filter_map(|row| Some((row, value(row)?))) {
        let mut series = family.encode_family(&row.labels)?;
        match kind {
            Gauge => series.encode_gauge(&value)?,
            Counter => series.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
            _ => {
                let ends =
                    if row.in_pod { POD_DOUBLINGS.into() } else { Vec::from_iter(DOUBLINGS) };
                let (waits, count) = (row.service.histogram(), row.service.waits.iter().sum());
                series.encode_histogram::<NoLabelSet>(
                    value,
                    count,
                    &buckets(&waits, ends),
                    None,
                )?;
            }
        }
    }
    Ok(())
}

fn encode_use(out: &mut DescriptorEncoder, rows: &[Row], reasons: &[&str]) -> fmt::Result {
    let mut family = |name, kind, help, value| encode_family(out, rows, (name, kind, help), value);
    family("cgroup_cpu_seconds", Counter, "The CPU time of a cgroup and of all below it", |it| {
        Some(seconds(it.service.ran_ns))
    })?;
    family(
        "cgroup_entitled_cpus",
        Gauge,
        "Its share of the machine, among those that were active",
        |it| Some(it.service.entitled_cpus),
    )?;
    family("cgroup_wait_seconds", Histogram, "Its waits from wake-up to running", |it| {
        Some(seconds(it.service.wake_wait_ns))
    })?;
    family(
        "cgroup_folded",
        Gauge,
        "The cgroups below it that are too quiet to have series",
        |it| it.shows(it.service.folded),
    )?;

    let help = "The time that its tasks were runnable and did not run, by reason";
    let mut family = out.encode_descriptor("cgroup_waited_seconds", help, None, Counter)?;
    for row in rows {
        for (reason, ns) in REASONS.into_iter().zip(row.service.waited_ns) {
            if reasons.contains(&reason) && row.shows(ns).is_some() {
                let labels = [row.labels.clone(), vec![("reason", reason.into())]].concat();
                family
                    .encode_family(&labels)?
                    .encode_counter::<NoLabelSet, _, u64>(&seconds(ns), None)?;
            }
        }
    }
    Ok(())
}

/// Each of these counts for the cgroup's own quota alone.
fn encode_quotas(out: &mut DescriptorEncoder, rows: &[Row]) -> fmt::Result {
    let mut family = |name, kind, help, value| encode_family(out, rows, (name, kind, help), value);
    family("cgroup_quota_cpus", Gauge, "Its cpu.max in CPUs, if it has one", |it| {
        it.service.quota_cpus
    })?;
    family("cgroup_throttles", Counter, "Times that its own cpu.max held a task back", |it| {
        it.shows(it.service.throttles)
    })?;
    family(
        "cgroup_throttled_seconds",
        Counter,
        "The time that they were held back, added up",
        |it| it.shows(it.service.throttled_ns).map(|ns| ns / 1e9),
    )?;
    family("cgroup_periods", Counter, "The periods of its cpu.max in which it had work", |it| {
        it.service.quota_cpus.map(|_| it.service.periods as f64)
    })?;
    family("cgroup_throttled_periods", Counter, "Those in which it was held back", |it| {
        it.service.quota_cpus.and(it.shows(it.service.throttled_periods))
    })
}

/// Only these `reasons` can be told.
pub fn encode(out: &mut DescriptorEncoder, services: &[Service], reasons: &[&str]) -> fmt::Result {
    let parents = HashSet::<u64>::from_iter(services.iter().map(|service| service.parent));
    let (mut uses, mut quotas) = (Vec::new(), Vec::new());
    for service in services {
        let (path, depth) = (&service.label, names::depth_in_pod(&service.label));
        let row = |labels| Row { service, in_pod: depth.is_some(), labels };
        let has_use = match depth {
            Some(0) => !parents.contains(&service.id),
            depth => depth.is_none_or(|depth| depth == 1),
        };
        if has_use {
            let mut labels = labels_of(path);
            labels.retain(|(name, _)| *name != "container_id" || names::is_container(path));
            uses.push(row(labels));
        }
        if has_use || service.throttles > 0 {
            quotas.push(row(labels_of(path)));
        }
    }
    encode_use(out, &uses, reasons)?;
    encode_quotas(out, &quotas)
}
