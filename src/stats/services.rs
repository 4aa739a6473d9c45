// SPDX-License-Identifier: GPL-2.0-only
//! CPU time and waits by cgroup, from the totals that `ledger.bpf.h` keeps.
//!
//! A cgroup's totals include all that is below it, as those of `cpu.stat` do. So one that is too
//! quiet to be among the few that are listed is folded into its nearest listed ancestor just by
//! being left out.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags};
use serde::{Deserialize, Serialize};

use super::entitlement::{self, Member, Settings};
use super::waits::REASONS;
use super::{Maps, entries};
use crate::cgroups::{self, Paths};
use crate::{intf, names};

/// Outside pods, and in them, where a cgroup has far fewer series.
const MOST_LISTED: [usize; 2] = [200, 1000];
/// Tasks report every 32 ms, so a shorter span would say little about who is active.
const SHORTEST_SPAN: Duration = Duration::from_millis(500);
const HALF_LIFE_SECS: f64 = 60.0;

/// A cgroup and all below it, since the scheduler attached.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Service {
    pub id: u64,
    pub parent: u64,
    /// Escaped.
    pub cgroup: String,
    #[serde(skip)]
    pub label: String,
    /// The first process of a container, escaped.
    pub process: Option<String>,
    /// How many cgroups have this as their nearest listed ancestor.
    pub folded: u64,
    /// It grows while tasks run in this very cgroup.
    pub own_reports: u64,
    pub entitled_cpus: f64,
    /// The part of that which is not its listed children's.
    pub own_entitled_cpus: f64,
    pub quota_cpus: Option<f64>,
    pub ran_ns: u64,
    /// By its own quota, as in `cpu.stat`.
    pub throttles: u64,
    pub throttled_ns: u64,
    #[serde(default)]
    pub periods: u64,
    #[serde(default)]
    pub throttled_periods: u64,
    /// The id of the cgroup whose quota last held one of its tasks back.
    pub limiter: u64,
    pub wake_wait_ns: u64,
    /// By reason, after a wake-up or not.
    pub waited_ns: [u64; REASONS.len()],
    /// Waits after a wake-up. Each bucket is two of the machine's.
    pub waits: Vec<u64>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Services {
    pub seconds: f64,
    /// Parents come before their children.
    pub cgroups: Vec<Service>,
}

/// What is kept of every cgroup from one reading to the next.
#[derive(Default)]
struct Entry {
    parent: u64,
    active_ns: u64,
    weight_us: u64,
    /// Time spent running or waiting, which fades.
    score: f64,
    load: f64,
}

struct Listed {
    id: u64,
    folded: u64,
    entitled_cpus: f64,
    own_entitled_cpus: f64,
    quota_cpus: Option<f64>,
}

/// Which cgroups are listed.
#[derive(Default)]
pub struct Roster {
    entries: HashMap<u64, Entry>,
    listed: Vec<Listed>,
    read_at: Option<Instant>,
}

fn totals(maps: &Maps, id: u64) -> Result<Option<intf::cgroup_totals>> {
    let bytes = maps.cgroup_totals.lookup(&id.to_ne_bytes(), MapFlags::ANY)?;
    Ok(bytes.map(|bytes| bytemuck::pod_read_unaligned(&bytes)))
}

/// The fair class counts a quota's periods itself, and those in which it throttled.
fn kernels_periods(path: &std::path::Path) -> [u64; 2] {
    let stat = cgroups::read(path, "cpu.stat");
    let value = |key| stat.lines().find_map(|line| line.strip_prefix(key)?.parse().ok());
    ["nr_periods ", "nr_throttled "].map(|key| value(key).unwrap_or(0))
}

/// Makes the totals of the cgroups that are older than the scheduler. The BPF side tries again for
/// any that fail, and has made some already.
pub fn add_existing_cgroups(map: &impl MapCore) {
    let all = cgroups::all();
    let ids: HashMap<_, _> = all.iter().map(|(id, path)| (path.as_path(), *id)).collect();
    for (id, path) in &all {
        let totals = intf::cgroup_totals {
            parent: path.parent().and_then(|parent| ids.get(parent)).copied().unwrap_or(0),
            ..bytemuck::Zeroable::zeroed()
        };
        // Inside a cgroup namespace, the top of the mount has a parent that cannot be seen.
        if totals.parent != 0 {
            let _ = map.update(&id.to_ne_bytes(), bytemuck::bytes_of(&totals), MapFlags::NO_EXIST);
        }
    }
}

impl Roster {
    fn update_entries(&mut self, maps: &Maps, span: Duration) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.entries);
        let fade = 0.5_f64.powf(span.as_secs_f64() / HALF_LIFE_SECS);
        for (id, now) in entries::<intf::cgroup_totals>(&maps.cgroup_totals, MapFlags::ANY)? {
            let active_ns = now.waited_ns.iter().fold(now.ran_ns, |sum, ns| sum.wrapping_add(*ns));
            if active_ns == 0 {
                continue;
            }
            let before = earlier.remove(&id).unwrap_or_default();
            let entry = Entry {
                parent: now.parent,
                active_ns,
                weight_us: now.weight_us,
                score: before.score * fade + active_ns.wrapping_sub(before.active_ns) as f64,
                load: now.weight_us.wrapping_sub(before.weight_us) as f64 / span.as_micros() as f64,
            };
            self.entries.insert(id, entry);
        }
        Ok(())
    }

    /// The most active, each with its ancestors. One that is listed stays until another is twice
    /// as active, so that series do not come and go.
    fn choose(&self, paths: &Paths) -> Vec<u64> {
        let before: HashSet<u64> = self.listed.iter().map(|listed| listed.id).collect();
        let rank = |id: &u64| self.entries[id].score * if before.contains(id) { 2.0 } else { 1.0 };
        let mut ids: Vec<u64> = self.entries.keys().copied().collect();
        ids.sort_by(|a, b| rank(b).total_cmp(&rank(a)).then(a.cmp(b)));
        let (mut chosen, mut room) = (HashSet::new(), MOST_LISTED);
        let is_in_pod =
            |id: &&u64| names::depth_in_pod(&paths.get(**id).to_string_lossy()).is_some();
        for id in ids {
            let new: Vec<u64> = self.lineage(id).filter(|id| !chosen.contains(id)).collect();
            let inside = new.iter().filter(is_in_pod).count();
            if let (Some(outside), Some(inside)) =
                (room[0].checked_sub(new.len() - inside), room[1].checked_sub(inside))
            {
                room = [outside, inside];
                chosen.extend(new);
            }
        }
        let mut chosen = Vec::from_iter(chosen);
        // A cgroup is made after its parent, and so has the greater id.
        chosen.sort_unstable();
        chosen
    }

    /// A cgroup and its ancestors.
    fn lineage(&self, id: u64) -> impl Iterator<Item = u64> {
        std::iter::successors(Some(id), |id| self.entries.get(id).map(|entry| entry.parent))
            .take_while(|id| self.entries.contains_key(id))
    }

    fn list(&mut self, paths: &mut Paths) -> Result<()> {
        paths.learn(self.entries.keys().copied());
        let chosen = self.choose(paths);
        let settings: HashMap<u64, Settings> =
            chosen.iter().map(|&id| (id, Settings::read(paths.get(id)))).collect();
        let (mut children, mut folded) = (HashMap::<_, Vec<u64>>::new(), HashMap::<_, u64>::new());
        for (&id, entry) in &self.entries {
            children.entry(entry.parent).or_default().push(id);
            let nearest = self.lineage(id).find(|id| settings.contains_key(id));
            *folded.entry(nearest).or_default() += u64::from(nearest != Some(id));
        }

        // Thousands of files would take too long to read, so the others count as unchanged.
        let unlisted = Settings::default();
        let member = |id: &u64| Member {
            settings: settings.get(id).unwrap_or(&unlisted),
            load: self.entries[id].load,
        };
        let machine = crate::sysfs::cpu_list("devices/system/cpu/online")?.len() as f64;
        let (mut parts, mut listed) = (HashMap::new(), Vec::new());
        for id in chosen {
            let entitled_cpus = parts.get(&id).copied().unwrap_or(machine);
            let below = children.remove(&id).unwrap_or_default();
            let members: Vec<Member> = below.iter().map(member).collect();
            let (mut own_entitled_cpus, each) =
                entitlement::divide(entitled_cpus, &member(&id), &members);
            for (child, part) in below.into_iter().zip(each) {
                match settings.contains_key(&child) {
                    true => drop(parts.insert(child, part)),
                    false => own_entitled_cpus += part,
                }
            }
            let quota_cpus = Some(settings[&id].most_cpus).filter(|cpus| cpus.is_finite());
            let folded = folded[&Some(id)];
            listed.push(Listed { id, folded, entitled_cpus, own_entitled_cpus, quota_cpus });
        }
        self.listed = listed;
        Ok(())
    }

    pub(super) fn read(&mut self, maps: &Maps, paths: &mut Paths) -> Result<Services> {
        let span = self.read_at.unwrap_or(maps.attached_at).elapsed();
        if self.read_at.is_none() || span >= SHORTEST_SPAN {
            self.read_at = Some(Instant::now());
            self.update_entries(maps, span)?;
            self.list(paths)?;
        }
        paths.learn(self.listed.iter().map(|listed| listed.id));
        let mut cgroups = Vec::new();
        for &Listed { id, folded, entitled_cpus, own_entitled_cpus, quota_cpus } in &self.listed {
            let (path, Some(totals)) = (paths.get(id), totals(maps, id)?) else { continue };
            let label = path.display().to_string();
            let [periods, throttled_periods] = match maps.is_observed() && quota_cpus.is_some() {
                true => kernels_periods(path),
                false => [totals.periods.count, totals.throttled_periods.count],
            };
            cgroups.push(Service {
                id,
                parent: totals.parent,
                cgroup: cgroups::printable(path),
                process: names::container_id(&label).and_then(|_| cgroups::first_process(path)),
                label,
                periods,
                throttled_periods,
                folded,
                own_reports: totals.own_reports,
                entitled_cpus,
                own_entitled_cpus,
                ran_ns: totals.ran_ns,
                quota_cpus,
                throttles: totals.throttles,
                throttled_ns: totals.throttled_ns,
                limiter: totals.limiter,
                wake_wait_ns: totals.wake_wait_ns,
                waited_ns: totals.waited_ns,
                waits: totals.waits.into(),
            });
        }
        Ok(Services { seconds: maps.attached_at.elapsed().as_secs_f64(), cgroups })
    }
}

impl Service {
    /// Takes another's counters off, of those that include all that is below a cgroup.
    pub fn subtract(&mut self, other: &Self) {
        let own = [&mut self.ran_ns, &mut self.wake_wait_ns];
        let own = own.into_iter().chain(&mut self.waited_ns).chain(&mut self.waits);
        let others = [&other.ran_ns, &other.wake_wait_ns];
        for (own, other) in own.zip(others.into_iter().chain(&other.waited_ns).chain(&other.waits))
        {
            *own = own.saturating_sub(*other);
        }
    }

    /// Its waits, in the buckets of the machine's histogram.
    pub fn histogram(&self) -> Vec<u64> {
        self.waits.iter().flat_map(|&count| [0, count]).collect()
    }
}
