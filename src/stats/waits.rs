// SPDX-License-Identifier: GPL-2.0-only
//! The longest recent waits, from the table that `waits.bpf.h` keeps.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::hash::Hash;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags};
use serde::{Deserialize, Serialize};

use super::{Maps, entries};
use crate::cgroups::{self, Paths};
use crate::{intf, text};

/// In the order of `enum wait_reason`.
pub const REASONS: [&str; intf::wait_reason_NR_WAIT_REASONS as usize] =
    ["over_share", "throttled", "pinned", "realtime", "policy", "busy"];
pub const THROTTLED: usize = intf::wait_reason_WAIT_THROTTLED as usize;

const RECENT_SECS: u64 = intf::limits_RECENT_WAIT_SECS as u64;
const SECOND: u64 = 1_000_000_000;
/// For each reason, of ordinary turns and of other waits.
const SHOWN: usize = 10;

/// One task's longest recent wait. Names are already escaped.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Wait {
    pub wait_us: f64,
    pub seconds_ago: f64,
    /// The time of day at which it ended, as in RFC 3339.
    pub ended_at: String,
    pub pid: u32,
    pub task: String,
    pub cgroup: String,
    pub cpu: u32,
    /// `over_share`, `throttled`, `pinned`, `realtime`, `policy` or `busy`.
    pub reason: String,
    /// The cgroup whose quota ran out, if it was throttled.
    pub limited_by: Option<String>,
    /// What woke it, with 0 for an interrupt, or `None` if the wait did not follow a wake-up.
    pub waker_pid: Option<u32>,
    pub waker: String,
    /// What ran in its place, or used most of that quota. Pid 0 means that the CPU was idle.
    pub behind_pid: u32,
    pub behind: String,
    pub behind_cgroup: String,
    /// That task was known to be over its share.
    pub behind_over_share: bool,
    /// `--observe` saw it, so its waker and the shares are not known.
    pub observed: bool,
    /// It was a busy task, waiting for its next turn.
    pub ordinary_turn: bool,
    /// How many long waits the task had.
    pub count: u32,
    /// In the `span_us` before the wait it ran for `used_us`, and had earned `due_us`.
    pub span_us: f64,
    pub used_us: f64,
    pub due_us: f64,
    /// The task's and the cgroup's names, not escaped.
    #[serde(skip)]
    pub(super) labels: [String; 2],
}

/// What `--cgroup`, `--pid` and `--since` ask for.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    pub cgroup: Option<OsString>,
    /// Empty for any.
    #[serde(default)]
    pub pids: Vec<u32>,
    pub since: Option<u64>,
}

impl Filter {
    pub fn seconds(&self) -> u64 {
        self.since.unwrap_or(RECENT_SECS).min(RECENT_SECS)
    }

    pub fn admits(&self, thread: u32, cgroup: &Path) -> bool {
        let owns =
            |&pid: &u32| pid == thread || Path::new(&format!("/proc/{pid}/task/{thread}")).exists();
        (self.pids.is_empty() || self.pids.iter().any(owns))
            && self.cgroup.as_ref().is_none_or(|named| cgroups::is_within(cgroup, named.as_ref()))
    }
}

fn comm(task: &intf::task_name) -> &[u8] {
    text::until_nul(bytemuck::cast_slice(&task.comm))
}

fn count_since(slot: &intf::wait_slot, first_second: u64) -> u32 {
    let seconds = (first_second..=slot.ring.second.into()).rev().take(RECENT_SECS as usize);
    seconds.map(|second| u32::from(slot.ring.counts[(second % RECENT_SECS) as usize])).sum()
}

/// All that pass the filter, longest first. A task may have both an ordinary turn and another wait.
pub(super) fn read(maps: &Maps, paths: &mut Paths, filter: &Filter) -> Result<Vec<Wait>> {
    let (now, time_of_day) = (maps.now()?, jiff::Timestamp::now());
    let age_ns = |wait: &intf::long_wait| (now.wrapping_sub(wait.ended_at) as i64).max(0) as u64;
    let is_recent =
        |wait: &intf::long_wait| wait.wait_ns > 0 && age_ns(wait) < filter.seconds() * SECOND;
    let mut found = Vec::new();
    for (index, slot) in entries::<intf::wait_slot>(&maps.long_waits, MapFlags::LOCK)? {
        if let Some(wait) = [slot.longest, slot.latest].into_iter().find(is_recent) {
            let count = count_since(&slot, (now / SECOND).saturating_sub(filter.seconds()));
            found.push((wait, count, index % 2 == 1));
        } else if slot.latest.wait_ns > 0 && age_ns(&slot.latest) > RECENT_SECS * SECOND {
            // It fails only if another reader was quicker.
            let _ = maps.long_waits.delete(&index.to_ne_bytes());
        }
    }
    let ids = |wait: &intf::long_wait| [wait.task.cgroup_id, wait.behind.cgroup_id, wait.limiter];
    paths.learn(found.iter().flat_map(|(wait, ..)| ids(wait)).filter(|&id| id != 0));
    found.retain(|(wait, ..)| filter.admits(wait.task.pid, paths.get(wait.task.cgroup_id)));
    found.sort_by_key(|(wait, ..)| Reverse(wait.wait_ns));

    let us = |ns: u64| ns as f64 / 1e3;
    let describe = |(wait, count, ordinary_turn): (intf::long_wait, u32, bool)| {
        let cgroup = paths.get(wait.task.cgroup_id);
        Wait {
            wait_us: us(wait.wait_ns),
            seconds_ago: age_ns(&wait) as f64 / 1e9,
            ended_at: format!("{:.3}", time_of_day - Duration::from_nanos(age_ns(&wait))),
            limited_by: (wait.limiter != 0).then(|| cgroups::printable(paths.get(wait.limiter))),
            waker_pid: (wait.woken != 0).then_some(wait.waker.pid),
            waker: text::printable(comm(&wait.waker)),
            pid: wait.task.pid,
            task: text::printable(comm(&wait.task)),
            cgroup: cgroups::printable(cgroup),
            cpu: wait.cpu,
            reason: REASONS[usize::from(wait.reason).min(REASONS.len() - 1)].into(),
            behind_pid: wait.behind.pid,
            behind: text::printable(comm(&wait.behind)),
            behind_cgroup: cgroups::printable(paths.get(wait.behind.cgroup_id)),
            behind_over_share: wait.behind.over_share != 0,
            observed: maps.is_observed(),
            ordinary_turn,
            count,
            span_us: us(wait.span_ns),
            used_us: us(wait.ran_ns),
            due_us: us(wait.ran_ns.saturating_sub(wait.debt_ns)),
            labels: [
                String::from_utf8_lossy(comm(&wait.task)).into(),
                cgroup.display().to_string(),
            ],
        }
    };
    Ok(found.into_iter().map(describe).collect())
}

/// A few rows for each reason. Cgroups take turns at those, so that one with many tasks hides no
/// other. Busy tasks wait all the time, and must not crowd out one that was waiting to answer an
/// event, so their rows come last. A task has such a row only if that is its longest wait.
pub(super) fn shortlist(mut waits: Vec<Wait>) -> Vec<Wait> {
    fn count<K: Hash + Eq>(counts: &mut HashMap<K, usize>, key: K) -> usize {
        *counts.entry(key).and_modify(|count| *count += 1).or_insert(1)
    }
    let (mut tasks, mut own, mut shown) = (HashSet::new(), HashMap::new(), HashMap::new());
    waits.retain(|wait| tasks.insert(wait.pid) || !wait.ordinary_turn);
    waits.sort_by_key(|wait| wait.ordinary_turn);
    let part = |wait: &Wait| (wait.ordinary_turn, wait.reason.clone());
    let turn = |(place, wait): (usize, Wait)| {
        (count(&mut own, (part(&wait), wait.cgroup.clone())), place, wait)
    };
    let mut rows = Vec::from_iter(waits.into_iter().enumerate().map(turn));
    rows.sort_by_key(|(turn, ..)| *turn);
    rows.retain(|(.., wait)| count(&mut shown, part(wait)) <= SHOWN);
    rows.sort_by_key(|(_, place, _)| *place);
    rows.into_iter().map(|(.., wait)| wait).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_with_many_tasks_hides_no_other() {
        let cgroup = |pid| if pid < 30 { "/batch" } else { "/web" }.into();
        let waits = (0..32).map(|pid| Wait { pid, cgroup: cgroup(pid), ..Wait::default() });
        let pids = Vec::from_iter(shortlist(waits.collect()).iter().map(|wait| wait.pid));
        assert_eq!(pids, [0, 1, 2, 3, 4, 5, 6, 7, 30, 31]);
    }

    #[test]
    fn a_short_wait_after_a_wake_up_hides_no_longer_one() {
        let wait =
            |(pid, wait_us, ordinary_turn)| Wait { pid, wait_us, ordinary_turn, ..Wait::default() };
        let waits = [(1, 70_000.0, true), (2, 9000.0, false), (2, 3000.0, true), (1, 600.0, false)];
        let shown = Vec::from_iter(shortlist(waits.map(wait).into()).iter().map(|it| it.wait_us));
        assert_eq!(shown, [9000.0, 600.0, 70_000.0]);
    }
}
