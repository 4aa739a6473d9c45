// SPDX-License-Identifier: GPL-2.0-only
//! A machine, a cgroup tree, some programs and some disturbances, and how they read as lines.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use scx_now_bench::generated::line::{self, is_default};
use scx_now_bench::generated::{Class, Cpus, Program};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hardware {
    pub cpus: usize,
    /// Each core has two threads.
    #[serde(skip_serializing_if = "is_default")]
    pub smt: bool,
    pub caches: usize,
    pub nodes: usize,
    pub nohz_full: Option<Cpus>,
    #[serde(skip_serializing_if = "is_default")]
    pub threadirqs: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub preempt_full: bool,
}

impl Default for Hardware {
    fn default() -> Self {
        let (smt, nohz_full, threadirqs, preempt_full) = Default::default();
        Self { cpus: 4, smt, caches: 1, nodes: 1, nohz_full, threadirqs, preempt_full }
    }
}

impl Hardware {
    pub fn all(&self) -> Cpus {
        Cpus { first: 0, last: self.cpus - 1 }
    }

    pub fn cache_of(&self, cpu: usize) -> usize {
        cpu * self.caches / self.cpus
    }

    pub fn is_nohz_full(&self, cpu: usize) -> bool {
        self.nohz_full.is_some_and(|cpus| cpus.each().contains(&cpu))
    }
}

/// The period of every quota, in microseconds.
pub const PERIOD_US: u64 = 100_000;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Group {
    /// `a.b` is a child of `a`.
    pub name: String,
    pub weight: Option<u32>,
    /// In CPUs.
    pub quota: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub idle: bool,
}

/// Whether the group called `inner` is `outer`, or below it. The root's name is empty.
pub fn is_within(inner: &str, outer: &str) -> bool {
    outer.is_empty()
        || inner.strip_prefix(outer).is_some_and(|end| matches!(end.get(..1), None | Some(".")))
}

pub fn parent_of(group: &str) -> &str {
    group.rsplit_once('.').map_or("", |(parent, _)| parent)
}

/// A change to the settings of `target`, which is a program or a group. Times are in milliseconds.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Change {
    #[serde(skip_serializing_if = "is_default")]
    pub target: String,
    pub nice: Option<i32>,
    pub policy: Option<Class>,
    pub slice: Option<u64>,
    pub cpus: Option<Cpus>,
    pub group: Option<String>,
    pub weight: Option<u32>,
    pub quota: Option<f64>,
    pub idle: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub freeze: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub kill: bool,
    /// This CPU goes offline. There is no target.
    pub offline: Option<usize>,

    #[serde(skip_serializing_if = "is_default")]
    pub at: u64,
    /// It is undone after so long, and then made again, and so on.
    pub every: Option<u64>,
    /// Each thread of the program makes it after one job, and undoes it after the next.
    #[serde(skip_serializing_if = "is_default")]
    pub itself: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scenario {
    pub machine: Hardware,
    /// A parent comes before its children.
    pub groups: Vec<Group>,
    pub programs: Vec<Program>,
    pub changes: Vec<Change>,
}

impl Scenario {
    pub fn cpus_of(&self, program: &Program) -> Cpus {
        program.cpus.unwrap_or(self.machine.all())
    }

    /// The group of that name, and those above it.
    pub fn ancestry<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Group> {
        self.groups.iter().filter(move |group| is_within(name, &group.name))
    }

    pub fn has_quota(&self, group: &str) -> bool {
        self.ancestry(group).any(|group| group.quota.is_some())
    }

    pub fn is_idle_work(&self, program: &Program) -> bool {
        program.policy == Class::Idle || self.ancestry(&program.group).any(|group| group.idle)
    }

    /// The settings as they are once `change` has been made.
    pub fn after(&self, change: &Change) -> Self {
        let mut next = self.clone();
        for it in &mut next.programs {
            if it.name == change.target {
                it.nice = change.nice.unwrap_or(it.nice);
                it.policy = change.policy.unwrap_or(it.policy);
                it.slice = change.slice.unwrap_or(it.slice);
                it.cpus = change.cpus.or(it.cpus);
                it.group = change.group.as_ref().unwrap_or(&it.group).clone();
            }
        }
        for it in next.groups.iter_mut().filter(|group| group.name == change.target) {
            it.weight = change.weight.or(it.weight);
            it.quota = change.quota.or(it.quota);
            it.idle = change.idle.unwrap_or(it.idle);
        }
        next
    }

    /// Each scenario that has one program or one change less, and no group that is then unused.
    pub fn smaller(&self) -> Vec<Self> {
        let without = |program: usize, change: usize| {
            let mut less = self.clone();
            (program < less.programs.len()).then(|| less.programs.remove(program));
            (change < less.changes.len()).then(|| less.changes.remove(change));
            less.prune();
            less
        };
        let programs = (0..self.programs.len()).map(|index| without(index, usize::MAX));
        let changes = (0..self.changes.len()).map(|index| without(usize::MAX, index));
        programs.chain(changes).filter(|less| !less.programs.is_empty()).collect()
    }

    /// Drops the groups that no program is ever in, and the changes that have no target.
    pub fn prune(&mut self) {
        let Self { groups, programs, changes, .. } = self;
        let is_program = |name: &str| programs.iter().any(|program| program.name == name);
        let moves = changes.iter().filter(|change| is_program(&change.target));
        let mut homes = Vec::from_iter(moves.filter_map(|change| change.group.clone()));
        homes.extend(programs.iter().map(|program| program.group.clone()));
        groups.retain(|group| homes.iter().any(|home| is_within(home, &group.name)));
        changes.retain(|change| {
            change.offline.is_some()
                || is_program(&change.target)
                || groups.iter().any(|group| group.name == change.target)
        });
    }

    fn check_settings(&self) -> Result<()> {
        let is_group = |name: &str| name.is_empty() || self.groups.iter().any(|g| g.name == name);
        for Group { name, weight, quota, .. } in &self.groups {
            ensure!(!name.is_empty(), "give each group a name=");
            ensure!(is_group(parent_of(name)), "group {name} has no parent; add a line for that");
            ensure!(
                weight.is_none_or(|w| (1..=10_000).contains(&w)),
                "give weight= from 1 to 10000"
            );
            ensure!(quota.is_none_or(|quota| quota >= 0.01), "give quota= from 0.01");
        }
        for program @ Program { name, group, .. } in &self.programs {
            program.check().with_context(|| format!("program {name}"))?;
            ensure!(is_group(group), "there is no group {group}; add a line for it");
            let is_inner =
                !group.is_empty() && self.groups.iter().any(|g| parent_of(&g.name) == group);
            ensure!(!is_inner, "group {group} has children, so put {name} in one of those");
            ensure!(self.cpus_of(program).last < self.machine.cpus, "{name} has too high a CPU");
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let Hardware { cpus, smt, caches, nodes, nohz_full, .. } = self.machine;
        ensure!((1..=64).contains(&cpus), "give the machine cpus= from 1 to 64");
        let divides = |part: usize, whole: usize| part > 0 && whole.is_multiple_of(part);
        ensure!(
            divides(caches << u8::from(smt), cpus) && divides(nodes, caches) && nodes <= 2,
            "each of 1 or 2 nodes needs as many caches, and each cache as many whole cores"
        );
        ensure!(
            nohz_full.is_none_or(|some| some.first > 0 && some.last < cpus),
            "give nohz_full= some of the machine's CPUs, but not CPU 0"
        );
        ensure!(!self.programs.is_empty(), "there is no program; add a line for one");
        let programs = self.programs.iter().map(|program| &program.name);
        let names = Vec::from_iter(programs.chain(self.groups.iter().map(|group| &group.name)));
        for (index, name) in names.iter().enumerate() {
            let is_new = !names[..index].contains(name);
            ensure!(
                is_new && (1..15).contains(&name.len()),
                "`{name}` needs a short name= of its own"
            );
        }
        self.check_settings()?;
        for (index, change @ Change { target, offline, .. }) in self.changes.iter().enumerate() {
            match offline {
                Some(cpu) => ensure!((1..cpus).contains(cpu), "give offline= a CPU, but not 0"),
                None => ensure!(names.contains(&target), "`{target}` is no program and no group"),
            }
            let is_first = self.changes[..index].iter().all(|other| other.target != *target);
            ensure!(is_first, "`{target}` has two changes; merge them into one line");
            ensure!(change.every != Some(0), "give every= from 1");
            self.after(change).check_settings()?;
        }
        Ok(())
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "machine {}", line::write(&self.machine))?;
        self.groups.iter().try_for_each(|it| writeln!(out, "group {}", line::write(it)))?;
        self.programs.iter().try_for_each(|it| writeln!(out, "program {}", line::write(it)))?;
        self.changes.iter().try_for_each(|it| writeln!(out, "change {}", line::write(it)))
    }
}

impl FromStr for Scenario {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut scenario = Self::default();
        for (number, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let text = text.split('#').next().unwrap_or_default().trim();
            let (kind, words) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
            let mut take = || {
                match kind {
                    "" => {}
                    "machine" => scenario.machine = line::read(words)?,
                    "group" => scenario.groups.push(line::read(words)?),
                    "program" => scenario.programs.push(line::read(words)?),
                    "change" => scenario.changes.push(line::read(words)?),
                    _ => bail!("begin it with machine, group, program or change"),
                }
                Ok(())
            };
            take().with_context(|| format!("line {number}"))?;
        }
        scenario.groups.sort_by(|a, b| a.name.cmp(&b.name));
        scenario.check().map(|()| scenario)
    }
}
