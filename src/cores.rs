// SPDX-License-Identifier: GPL-2.0-only
//! How CPUs differ: in size, which is fixed, and in the firmware's ranking, which can change.
//! `include/place.h` says what the scheduler makes of the classes.

use std::collections::{BTreeMap, BTreeSet};

use scx_utils::Topology;

use crate::sysfs;

const FULL: u32 = 1024;
/// The equal cores of one chip differ in their top speed by up to a sixth.
const BIG: u32 = FULL * 4 / 5;
const MEDIUM: u32 = FULL / 2;
/// What an Intel E core does beside a P core, whatever their clocks say.
const ATOM: u32 = FULL * 7 / 10;

const AMD_RANK: &str = "cpufreq/amd_pstate_prefcore_ranking";
const CPPC_RANK: &str = "acpi_cppc/highest_perf";
const X3D_DRIVER: &str = "bus/platform/drivers/amd_x3d_vcache";

/// In the order of `enum core`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// Big, and ranked above the others.
    Preferred,
    Big,
    /// At least half as fast as a big one.
    Medium,
    Little,
    /// `nohz_full`, whatever its size.
    Tickless,
}

/// One hardware thread.
#[derive(Debug)]
pub struct Cpu {
    pub class: Class,
    /// Another thread of its core, or itself.
    pub sibling: usize,
    /// The scale of the kernel's frequency requests and of uclamp.
    pub capacity: u32,
    /// Out of 1024. On x86 the kernel's capacity often says nothing about it.
    size: u32,
    rank: u32,
    cache_kb: u32,
}

/// The CPUs that were online when the loader looked.
#[derive(Debug)]
pub struct Cores {
    pub cpus: BTreeMap<usize, Cpu>,
}

fn number(cpu: usize, file: &str) -> Option<u32> {
    let text = sysfs::read(format!("devices/system/cpu/cpu{cpu}/{file}"))?;
    text.trim_end_matches('K').parse().ok().filter(|&value| value > 0)
}

/// Each CPU's value as a part of the greatest, if all have one and they differ.
fn ratios(ids: &[usize], file: &str) -> Option<Vec<u32>> {
    let values: Vec<u32> = ids.iter().map(|&id| number(id, file)).collect::<Option<_>>()?;
    let (least, most) = (*values.iter().min()?, *values.iter().max()?);
    let ratio = |value: &u32| (u64::from(*value) * u64::from(FULL) / u64::from(most)) as u32;
    (least < most).then(|| values.iter().map(ratio).collect())
}

/// On AMD parts with a ranking, CPPC's figure is that ranking, and no measure of speed.
fn sizes(ids: &[usize]) -> Vec<u32> {
    let capacities: Vec<u32> =
        ids.iter().map(|&id| number(id, "cpu_capacity").unwrap_or(FULL)).collect();
    if capacities.iter().any(|&capacity| capacity < FULL) {
        return capacities;
    }
    let is_ranked = ids.iter().any(|&id| number(id, AMD_RANK).is_some());
    let mut sizes = ratios(ids, "cpufreq/cpuinfo_max_freq")
        .or_else(|| ratios(ids, CPPC_RANK).filter(|_| !is_ranked))
        .unwrap_or(capacities);
    if sysfs::cpu_list("devices/cpu_core/cpus").is_ok() {
        let atoms = sysfs::cpu_list("devices/cpu_atom/cpus").unwrap_or_default();
        for (_, size) in ids.iter().zip(&mut sizes).filter(|(id, _)| atoms.contains(id)) {
            *size = ATOM.min(*size);
        }
    }
    sizes
}

/// `cache` or `frequency`, on a Ryzen that has extra cache on one of two dies.
fn x3d_mode() -> Option<String> {
    let mut devices = std::fs::read_dir(sysfs::path(X3D_DRIVER)).ok()?.flatten();
    devices.find_map(|device| {
        sysfs::read(format!("{X3D_DRIVER}/{}/amd_x3d_mode", device.file_name().display()))
    })
}

impl Cores {
    pub(crate) fn detect(topology: &Topology, nohz_full: &BTreeSet<usize>) -> Self {
        let ids: Vec<usize> = topology.all_cpus.keys().copied().collect();
        let describe = |(&id, size): (&usize, u32)| {
            let threads = &topology.all_cores[&topology.all_cpus[&id].core_id].cpus;
            let cpu = Cpu {
                class: match size {
                    _ if nohz_full.contains(&id) => Class::Tickless,
                    BIG.. => Class::Big,
                    MEDIUM.. => Class::Medium,
                    _ => Class::Little,
                },
                sibling: threads.keys().copied().find(|&other| other != id).unwrap_or(id),
                capacity: number(id, "cpu_capacity").unwrap_or(FULL),
                size,
                rank: number(id, CPPC_RANK).unwrap_or(size),
                cache_kb: number(id, "cache/index3/size").unwrap_or(0),
            };
            (id, cpu)
        };
        let mut cores = Self { cpus: ids.iter().zip(sizes(&ids)).map(describe).collect() };
        cores.refresh();
        cores
    }

    /// Whether the firmware or the user can reorder them while the machine runs.
    pub(crate) fn can_change(&self) -> bool {
        x3d_mode().is_some() || self.cpus.keys().any(|&id| number(id, AMD_RANK).is_some())
    }

    /// Reads the ranking again, and prefers the upper half of its range. A CPU that is offline
    /// keeps its rank. Returns whether any class has changed.
    pub fn refresh(&mut self) -> bool {
        let is_big = |cpu: &Cpu| matches!(cpu.class, Class::Preferred | Class::Big);
        let mut big: Vec<_> = self.cpus.iter_mut().filter(|(_, cpu)| is_big(cpu)).collect();
        for (id, cpu) in &mut big {
            cpu.rank = number(**id, AMD_RANK).unwrap_or(cpu.rank);
        }
        let caches_differ = big.iter().any(|(_, cpu)| cpu.cache_kb != big[0].1.cache_kb);
        let mode = x3d_mode().filter(|_| caches_differ);
        let merit = |cpu: &Cpu| match mode.as_deref() {
            Some("cache") => i64::from(cpu.cache_kb),
            Some(_) => -i64::from(cpu.cache_kb),
            None => i64::from(cpu.rank),
        };
        let merits: Vec<i64> = big.iter().map(|(_, cpu)| merit(cpu)).collect();
        let ends = merits.iter().min().unwrap_or(&0) + merits.iter().max().unwrap_or(&0);
        let mut changed = false;
        for ((_, cpu), merit) in big.into_iter().zip(merits) {
            let class = if 2 * merit > ends { Class::Preferred } else { Class::Big };
            changed |= std::mem::replace(&mut cpu.class, class) != class;
        }
        changed
    }

    /// The CPUs of one class.
    pub fn of(&self, class: Class) -> Vec<usize> {
        self.cpus.iter().filter(|(_, cpu)| cpu.class == class).map(|(&id, _)| id).collect()
    }

    /// The size of the smallest in a class, or 0 if it is empty.
    pub(crate) fn least_size(&self, class: Class) -> u32 {
        self.of(class).iter().map(|id| self.cpus[id].size).min().unwrap_or(0)
    }

    /// The order in which to fill CPUs to save power: the smallest class first, and core by core.
    pub fn packing(&self) -> Vec<usize> {
        let big = [Class::Preferred, Class::Big].map(|class| self.of(class)).concat();
        let by_core = |mut ids: Vec<usize>| {
            ids.sort_by_key(|id| (self.cpus[id].sibling.min(*id), *id));
            ids
        };
        [self.of(Class::Little), self.of(Class::Medium), big].map(by_core).concat()
    }
}
