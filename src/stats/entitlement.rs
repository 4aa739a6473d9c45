// SPDX-License-Identifier: GPL-2.0-only
//! How many CPUs each cgroup is entitled to, by the arithmetic of cgroup v2: what it would get if
//! all that have been active of late wanted as much as they could have.

use std::path::Path;

use crate::cgroups;

const NICE_0_WEIGHT: f64 = 1024.0;
const IDLE_WEIGHT: f64 = 3.0;

/// What a cgroup's files say.
pub struct Settings {
    /// On the scale of nice.
    weight: f64,
    pub most_cpus: f64,
    /// Its children compete as groups. Otherwise all the tasks below it compete one by one.
    controls_children: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { weight: NICE_0_WEIGHT, most_cpus: f64::INFINITY, controls_children: false }
    }
}

impl Settings {
    pub fn read(path: &Path) -> Self {
        let read = |file| cgroups::read(path, file);
        let is_v1 = cgroups::HIERARCHY.id != 0;
        let max = match is_v1 {
            true => format!("{} {}", read("cpu.cfs_quota_us"), read("cpu.cfs_period_us")),
            false => read("cpu.max"),
        };
        let quota = max.split_once(' ').and_then(|(quota, period)| {
            Some(quota.parse::<u64>().ok()? as f64 / period.parse::<f64>().ok()?)
        });
        Self {
            weight: match read("cpu.idle").as_str() {
                "1" => IDLE_WEIGHT,
                _ if is_v1 => read("cpu.shares").parse().unwrap_or(NICE_0_WEIGHT),
                _ => read("cpu.weight").parse().unwrap_or(100.0) * NICE_0_WEIGHT / 100.0,
            },
            most_cpus: quota.unwrap_or(f64::INFINITY),
            controls_children: is_v1
                || read("cgroup.subtree_control").split(' ').any(|name| name == "cpu"),
        }
    }
}

/// A cgroup, with the mean weight of the tasks that were active in it and below it.
pub struct Member<'a> {
    pub settings: &'a Settings,
    pub load: f64,
}

/// Divides the `cpus` of `parent`. Returns the part of its own tasks, and that of each child.
pub fn divide(cpus: f64, parent: &Member, children: &[Member]) -> (f64, Vec<f64>) {
    let claim = |child: &Member| match parent.settings.controls_children && child.load > 0.0 {
        true => child.settings.weight,
        false => child.load,
    };
    let own = (parent.load - children.iter().map(|child| child.load).sum::<f64>()).max(0.0);
    let total = (own + children.iter().map(claim).sum::<f64>()).max(f64::MIN_POSITIVE);
    let part = |child: &Member| (claim(child) / total * cpus).min(child.settings.most_cpus);
    (own / total * cpus, children.iter().map(part).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_divide_by_weight_and_plain_cgroups_by_their_tasks() {
        let plain = Settings::default();
        let heavy = Settings { weight: 3072.0, most_cpus: 5.0, controls_children: true };
        let member = |settings, tasks: f64| Member { settings, load: tasks * NICE_0_WEIGHT };
        let children = [member(&plain, 6.0), member(&heavy, 1.0), member(&plain, 0.0)];
        assert_eq!(divide(8.0, &member(&heavy, 7.0), &children), (0.0, vec![2.0, 5.0, 0.0]));
        assert_eq!(divide(8.0, &member(&plain, 8.0), &children), (1.0, vec![6.0, 1.0, 0.0]));
    }
}
