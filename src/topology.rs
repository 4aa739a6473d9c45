// SPDX-License-Identifier: GPL-2.0-only
//! The machine as the scheduler sees it: CPUs, in domains that each share a cache and a heap.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, ensure};
use scx_utils::Topology;

use crate::cores::{Class, Cores};
use crate::intf;
use crate::sysfs::{self, cpu_list};

/// The CPUs that share a last-level cache.
#[derive(Debug)]
pub struct Domain {
    pub node: usize,
    pub cpus: Vec<usize>,
    /// The other domains, nearest first.
    pub others: Vec<usize>,
}

/// The CPUs that are online, and how they are related.
#[derive(Debug)]
pub struct Machine {
    /// One more than the highest id that a CPU can ever have.
    pub possible_cpus: usize,
    pub domains: Vec<Domain>,
    pub smt: bool,
    /// All that are smaller than the big ones.
    pub little: BTreeSet<usize>,
    pub nohz_full: BTreeSet<usize>,
    pub cores: Cores,
    /// Some governor may act on requests for speed.
    pub cpufreq: bool,
    /// Those whose cpufreq policy has other CPUs.
    pub shared_clocks: BTreeSet<usize>,
}

impl Machine {
    /// Reads sysfs, below `SCX_SYSFS_PREFIX` if that is set.
    pub fn detect() -> Result<Self> {
        let possible_cpus =
            cpu_list("devices/system/cpu/possible")?.last().map_or(1, |last| last + 1);
        ensure!(
            possible_cpus <= intf::limits_MAX_CPUS as usize,
            "this machine can have {possible_cpus} CPUs; boot with nr_cpus={} or fewer",
            intf::limits_MAX_CPUS
        );
        // scx_utils panics on some files that it cannot read.
        let topology = std::panic::catch_unwind(Topology::new)
            .unwrap_or_else(|_| Err(anyhow!("a file is missing")))
            .context("cannot read the CPU topology; check that all of /sys is mounted")?;
        // The file is empty, absent or "(null)" when there are none.
        let nohz_full = cpu_list("devices/system/cpu/nohz_full").into_iter().flatten().collect();
        let cores = Cores::detect(&topology, &nohz_full);
        let policies: Vec<(usize, usize)> =
            topology.all_cpus.keys().filter_map(policy_size).collect();
        Ok(Self {
            cpufreq: !policies.is_empty(),
            shared_clocks: policies
                .iter()
                .filter(|(_, size)| *size > 1)
                .map(|(cpu, _)| *cpu)
                .collect(),
            possible_cpus,
            domains: domains(&topology),
            smt: topology.smt_enabled,
            little: [Class::Medium, Class::Little]
                .into_iter()
                .flat_map(|class| cores.of(class))
                .collect(),
            nohz_full,
            cores,
        })
    }
}

/// A CPU, and how many have the same cpufreq policy. Only schedutil acts on requests, and drivers
/// that leave the speed to the hardware do not offer it.
fn policy_size(&cpu: &usize) -> Option<(usize, usize)> {
    let read = |name| sysfs::read(format!("devices/system/cpu/cpu{cpu}/cpufreq/{name}"));
    read("scaling_available_governors").filter(|governors| governors.contains("schedutil"))?;
    Some((cpu, read("related_cpus")?.split_whitespace().count()))
}

/// CPUs by node and cache. Without an L3 there would be a domain for each core, so the node
/// takes the cache's place, as it does when there are too many caches.
fn groups(topology: &Topology) -> Vec<(usize, Vec<usize>)> {
    let by_cache = topology.all_llcs.len() <= intf::limits_MAX_LLCS as usize / 2;
    let mut groups: BTreeMap<(usize, Option<usize>), Vec<usize>> = BTreeMap::new();
    for cpu in topology.all_cpus.values() {
        let cache = (by_cache && cpu.l3_id != usize::MAX).then_some(cpu.llc_id);
        groups.entry((cpu.node_id, cache)).or_default().push(cpu.id);
    }
    let mut split = Vec::new();
    for ((node, _), cpus) in groups {
        let parts = cpus.len().div_ceil(intf::limits_MAX_LLC_CPUS as usize);
        let part_len = cpus.len().div_ceil(parts);
        split.extend(cpus.chunks(part_len).map(|part| (node, part.to_vec())));
    }
    split
}

fn domains(topology: &Topology) -> Vec<Domain> {
    // sysfs lists distances in the order of the nodes that exist, whose ids may have gaps.
    let distance = |from: usize, to: usize| {
        let column = topology.nodes.keys().position(|&node| node == to)?;
        topology.nodes[&from].distance.get(column).copied()
    };
    let groups = groups(topology);
    let domain = |(index, (node, cpus)): (usize, &(usize, Vec<usize>))| {
        // Starting after ourselves spreads the stealing over domains that are equally near.
        let mut others: Vec<usize> = (index + 1..groups.len()).chain(0..index).collect();
        others.sort_by_key(|&other| distance(*node, groups[other].0));
        Domain { node: *node, cpus: cpus.clone(), others }
    };
    groups.iter().enumerate().map(domain).collect()
}
