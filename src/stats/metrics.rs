// SPDX-License-Identifier: GPL-2.0-only
//! `--metrics`: what is served, in the OpenMetrics format.

use std::collections::HashSet;
use std::fmt;

use anyhow::Result;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::services::Service;
use super::waits::{Filter, REASONS};
use super::{Source, Stats, Wait, histogram};
use crate::names;

/// A cgroup's histogram has the machine's buckets from 33 µs to 1 s.
const CGROUP_DOUBLINGS: std::ops::Range<usize> = 2..19;

#[derive(Debug)]
struct Snapshot {
    stats: Stats,
    /// The longest for each reason, which bounds the number of series.
    waits: Vec<Wait>,
    services: Vec<Service>,
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn labels_of(cgroup: &str) -> Vec<(&'static str, String)> {
    let mut labels = vec![("cgroup", cgroup.into())];
    labels.extend(names::pod_uid(cgroup).map(|uid| ("pod_uid", uid)));
    labels.extend(names::container_id(cgroup).map(|id| ("container_id", id.into())));
    labels
}

/// One bucket for each of these doublings. The first and the last take all that lies beyond.
fn buckets(waits: &[u64], doublings: std::ops::Range<usize>) -> Vec<(f64, u64)> {
    let bucket = |doubling: usize| {
        let (is_first, is_last) = (doubling == doublings.start, doubling + 1 == doublings.end);
        let from = if is_first { 0 } else { doubling * histogram::STEPS };
        let to = if is_last { waits.len() } else { (doubling + 1) * histogram::STEPS };
        let end = if is_last { f64::INFINITY } else { seconds(histogram::bucket_end_ns(to - 1)) };
        (end, waits[from..to].iter().sum())
    };
    doublings.clone().map(bucket).collect()
}

impl Snapshot {
    fn encode_counters(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        for (name, help, value) in self.stats.counters() {
            let (name, value) = match name.strip_suffix("_ns") {
                // The histogram has this one.
                Some("wait") => continue,
                Some(stem) => (format!("{stem}_seconds"), value as f64 / 1e9),
                // Prometheus keeps that ending for histograms.
                None => (name.replace("_sum", "_requested"), value as f64),
            };
            out.encode_descriptor(&name, help, None, MetricType::Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        Ok(())
    }

    fn encode_histogram(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let waits = &self.stats.wait_histogram;
        let buckets = buckets(waits, 0..waits.len() / histogram::STEPS);
        let (sum, count) = (seconds(self.stats.wait_ns), waits.iter().sum());
        let help = "The wait from wake-up to running";
        out.encode_descriptor("wait_seconds", help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }

    /// A family with one series for each cgroup.
    fn encode_by_cgroup(
        &self,
        out: &mut DescriptorEncoder,
        (name, help): (&str, &str),
        kind: MetricType,
        value: fn(&Service) -> f64,
    ) -> fmt::Result {
        let mut family = out.encode_descriptor(name, help, None, kind)?;
        for service in &self.services {
            let labels = labels_of(&service.label);
            let mut series = family.encode_family(&labels)?;
            match kind {
                MetricType::Gauge => series.encode_gauge(&value(service))?,
                MetricType::Counter => {
                    series.encode_counter::<NoLabelSet, _, u64>(&value(service), None)?
                }
                _ => {
                    let buckets = buckets(&service.histogram(), CGROUP_DOUBLINGS);
                    let count = service.waits.iter().sum();
                    series.encode_histogram::<NoLabelSet>(value(service), count, &buckets, None)?;
                }
            }
        }
        Ok(())
    }

    fn encode_services(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        use MetricType::{Counter, Gauge, Histogram};
        let mut family =
            |name, kind, help, value| self.encode_by_cgroup(out, (name, help), kind, value);
        family(
            "cgroup_cpu_seconds",
            Counter,
            "The CPU time of a cgroup and of all below it",
            |s| seconds(s.ran_ns),
        )?;
        family(
            "cgroup_entitled_cpus",
            Gauge,
            "Its share of the machine, among those that were active",
            |s| s.entitled_cpus,
        )?;
        family("cgroup_wait_seconds", Histogram, "Its waits from wake-up to running", |s| {
            seconds(s.wake_wait_ns)
        })?;
        family("cgroup_throttles", Counter, "Times that its own cpu.max held a task back", |s| {
            s.throttles as f64
        })?;
        family(
            "cgroup_throttled_seconds",
            Counter,
            "The time that they were held back, added up",
            |s| seconds(s.throttled_ns),
        )?;
        family(
            "cgroup_folded",
            Gauge,
            "The cgroups below it that are too quiet to have series",
            |s| s.folded as f64,
        )?;

        let help = "Its cpu.max in CPUs, if it has one";
        let mut family = out.encode_descriptor("cgroup_quota_cpus", help, None, Gauge)?;
        for service in &self.services {
            if let Some(cpus) = service.quota_cpus {
                family.encode_family(&labels_of(&service.label))?.encode_gauge(&cpus)?;
            }
        }

        let help = "The time that its tasks were runnable and did not run, by reason";
        let mut family = out.encode_descriptor("cgroup_waited_seconds", help, None, Counter)?;
        for service in &self.services {
            for (reason, ns) in REASONS.into_iter().zip(service.waited_ns) {
                let labels = [labels_of(&service.label), vec![("reason", reason.into())]].concat();
                family
                    .encode_family(&labels)?
                    .encode_counter::<NoLabelSet, _, u64>(&seconds(ns), None)?;
            }
        }
        Ok(())
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        out.encode_descriptor("build_info", "Its version, as a label", None, MetricType::Gauge)?
            .encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?
            .encode_gauge(&1)?;
        self.encode_counters(&mut out)?;
        self.encode_histogram(&mut out)?;
        self.encode_services(&mut out)?;
        out.encode_descriptor("cgroups", "The cgroups that are tracked", None, MetricType::Gauge)?
            .encode_gauge(&(self.stats.cgroups as i64))?;

        let help = "The longest wait of the last minute, for each reason";
        let mut longest =
            out.encode_descriptor("longest_wait_seconds", help, None, MetricType::Gauge)?;
        for wait in &self.waits {
            let own = vec![("reason", wait.reason.clone()), ("task", wait.labels[0].clone())];
            let labels = [own, labels_of(&wait.labels[1])].concat();
            longest.encode_family(&labels)?.encode_gauge(&(wait.wait_us / 1e6))?;
        }
        Ok(())
    }
}

pub fn exposition(source: &Source) -> Result<String> {
    let (mut waits, mut services) = (source.waits(&Filter::default())?, source.services()?.cgroups);
    let (mut reasons, mut labels) = (HashSet::new(), HashSet::new());
    waits.retain(|wait| reasons.insert(wait.reason.clone()));
    // Names that differ only in bytes that are not UTF-8 would make one series twice.
    services.retain(|service| labels.insert(service.label.clone()));
    let snapshot = Snapshot { stats: source.totals()?, waits, services };
    let mut registry = Registry::with_prefix("scx_now");
    registry.register_collector(Box::new(snapshot));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}
