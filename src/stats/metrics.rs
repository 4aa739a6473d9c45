// SPDX-License-Identifier: GPL-2.0-only
//! `--metrics`: what is served, in the OpenMetrics format.

use std::collections::HashSet;
use std::fmt;

use anyhow::Result;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::cgroup_metrics::{self, labels_of};
use super::services::Service;
use super::waits::{Filter, REASONS};
use super::{Source, Stats, Wait, histogram};
use crate::history::History;
use crate::kernel;

/// The counters that `--observe` has too.
const OBSERVED: [&str; 4] = ["wakeups", "migrations", "waits_lost", "cgroups_unlisted"];

#[derive(Debug)]
struct Snapshot {
    stats: Stats,
    /// The longest for each reason, which bounds the number of series.
    waits: Vec<Wait>,
    services: Vec<Service>,
    observed: bool,
    ejections: u64,
}

pub(super) fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// A bucket that ends with each of these doublings, and one for all that lies beyond.
pub(super) fn buckets(
    waits: &[u64],
    doublings: impl IntoIterator<Item = usize>,
) -> Vec<(f64, u64)> {
    let (mut buckets, mut from) = (Vec::new(), 0);
    for to in doublings.into_iter().map(|doubling| (doubling + 1) * histogram::STEPS) {
        buckets.push((seconds(histogram::bucket_end_ns(to - 1)), waits[from..to].iter().sum()));
        from = to;
    }
    buckets.push((f64::INFINITY, waits[from..].iter().sum()));
    buckets
}

impl Snapshot {
    fn encode_counters(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut counters = self.stats.counters();
        counters.retain(|(name, ..)| !self.observed || OBSERVED.contains(name));
        counters.push((
            "ejections",
            "Times that the kernel has ejected scx_now on this machine",
            self.ejections,
        ));
        for (name, help, value) in counters {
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
        let buckets = buckets(waits, 0..waits.len() / histogram::STEPS - 1);
        let (sum, count) = (seconds(self.stats.wait_ns), waits.iter().sum());
        let help = "The wait from wake-up to running";
        out.encode_descriptor("wait_seconds", help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        out.encode_descriptor("build_info", "Its version, as a label", None, MetricType::Gauge)?
            .encode_family(&[("version", crate::VERSION)])?
            .encode_gauge(&1)?;
        self.encode_counters(&mut out)?;
        self.encode_histogram(&mut out)?;
        let known = |reason: &&str| !self.observed || *reason != "over_share";
        cgroup_metrics::encode(
            &mut out,
            &self.services,
            &Vec::from_iter(REASONS.into_iter().filter(known)),
        )?;
        if !self.observed {
            out.encode_descriptor(
                "cgroups",
                "The cgroups that are tracked",
                None,
                MetricType::Gauge,
            )?
            .encode_gauge(&(self.stats.cgroups as i64))?;
        }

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
    let (observed, ejections) = (source.maps()?.is_observed(), History::read().ejections);
    let snapshot = Snapshot { stats: source.totals()?, waits, services, observed, ejections };
    let scheduler = ("scheduler".into(), kernel::scheduler_label().into());
    let mut registry = Registry::with_prefix_and_labels("scx_now", [scheduler].into_iter());
    registry.register_collector(Box::new(snapshot));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

/// Prometheus's older text format, in which a counter's metadata has the suffix of its samples.
pub fn as_plain_text(exposition: &str) -> String {
    let counter = |line| str::strip_prefix(line, "# TYPE ")?.strip_suffix(" counter");
    let counters = HashSet::<&str>::from_iter(exposition.lines().filter_map(counter));
    let convert = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
        ["#", "EOF"] => String::new(),
        ["#", word, name, rest] if counters.contains(name) => {
            format!("# {word} {name}_total {rest}\n")
        }
        _ => format!("{line}\n"),
    };
    exposition.lines().map(convert).collect()
}
