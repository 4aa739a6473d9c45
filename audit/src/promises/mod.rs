// SPDX-License-Identifier: GPL-2.0-only
//! The eight promises, as checks of one recording. docs/audit.md states each.

mod isolation;
mod shares;
mod waits;

use std::fmt::Write;

use anyhow::Result;
use scx_now_bench::generated::{Class, Cpus, Program};

use crate::recording::{Notes, Recording};
use crate::scenario::Scenario;
use crate::timeline::{MS, Span, Timeline, length};
use crate::trace::{self, Event, Kind};

pub const PROMISES: [&str; 8] = [
    "under its share, a task runs now",
    "no CPU idles beside a waiter",
    "nobody is left waiting",
    "a busy task keeps its share",
    "a cgroup gets its weight, and no more than its quota",
    "what happens inside a cgroup stays inside it",
    "quiet CPUs stay quiet",
    "nothing ejects it",
];

/// Shares are checked from here on.
const SETTLED: i64 = 300 * MS;
/// For so long after a change, the settings before it may still hold.
const GRACE: i64 = 100 * MS;
/// The longest default slice.
const SLICE: i64 = 3 * MS;
const EVENTS_SHOWN: usize = 14;

#[derive(Clone, Debug)]
pub struct Finding {
    /// From 1.
    pub promise: usize,
    pub text: String,
    /// A CPU, and the moment up to which its events explain it.
    pub place: Option<(usize, i64)>,
    /// How many times its bound it is off by.
    pub excess: f64,
}

/// The settings and the CPUs, as they may have been at some moment.
struct World {
    settings: Scenario,
    offline: Option<usize>,
}

impl World {
    fn cpus_of(&self, program: usize) -> impl Iterator<Item = usize> {
        let cpus = self.settings.cpus_of(&self.settings.programs[program]);
        cpus.each().filter(|&cpu| Some(cpu) != self.offline)
    }

    fn program(&self, index: usize) -> &Program {
        &self.settings.programs[index]
    }

    fn has_quota(&self, program: usize) -> bool {
        self.settings.has_quota(&self.program(program).group)
    }
}

/// One scenario, and what came of it under one scheduler.
pub struct Evidence<'a> {
    scenario: &'a Scenario,
    notes: Notes,
    pub events: Vec<Event>,
    timeline: Timeline,
    end: i64,
}

fn in_ms(ns: i64) -> String {
    format!("{:.1} ms", ns as f64 / 1e6)
}

fn worst(findings: impl IntoIterator<Item = Finding>) -> Option<Finding> {
    findings.into_iter().max_by(|a, b| a.excess.total_cmp(&b.excess))
}

impl<'a> Evidence<'a> {
    pub fn of(scenario: &'a Scenario, recording: Recording) -> Result<Self> {
        Ok(Self::from_events(scenario, trace::decode(&recording)?, recording.notes))
    }

    pub fn from_events(scenario: &'a Scenario, events: Vec<Event>, notes: Notes) -> Self {
        let end = (notes.end - notes.origin) as i64;
        Self { scenario, timeline: Timeline::of(scenario, &events, end), events, notes, end }
    }

    /// The programs that scx_now schedules.
    fn programs(&self) -> impl Iterator<Item = usize> {
        let programs = &self.scenario.programs;
        (0..programs.len()).filter(|&index| programs[index].policy != Class::Fifo)
    }

    /// All that may have held during a span. A promise is broken only if it is in each of them.
    fn worlds(&self, span: &Span) -> Vec<World> {
        let mut worlds = vec![World { settings: self.scenario.clone(), offline: None }];
        let mut changes = Vec::from_iter(self.scenario.changes.iter().zip(&self.notes.changed_at));
        changes.sort_by_key(|(change, _)| change.at);
        for (change, &made_at) in changes {
            if span.end < change.at as i64 * MS {
                continue;
            }
            let made = |world: &World| {
                let mut settings = world.settings.after(change);
                // The kernel frees a task that has lost its only CPU.
                for program in &mut settings.programs {
                    program
                        .cpus
                        .take_if(|it| [Some(it.first), Some(it.last)] == [change.offline; 2]);
                }
                World { settings, offline: change.offline.or(world.offline) }
            };
            // While an affinity goes to and fro, some threads have the one and some the other.
            let mixed = |world: &World| {
                let mut settings = world.settings.clone();
                let (all, new) = (settings.machine.all(), change.cpus?);
                let program = settings.programs.iter_mut().find(|it| it.name == change.target)?;
                let old = program.cpus.unwrap_or(all);
                program.cpus =
                    Some(Cpus { first: old.first.min(new.first), last: old.last.max(new.last) });
                (change.itself || change.every.is_some()).then_some(World { settings, ..*world })
            };
            let after =
                Vec::from_iter(worlds.iter().map(made).chain(worlds.iter().filter_map(mixed)));
            let is_final = made_at > 0 && change.every.is_none();
            if is_final && span.start > made_at as i64 - self.notes.origin as i64 + GRACE {
                worlds.clear();
            }
            worlds.extend(after);
        }
        worlds
    }

    /// PREEMPT_RT has no BPF timers, so whatever a timer would do waits for the tick.
    fn lateness(&self) -> i64 {
        if self.notes.preempt_rt { self.notes.tick_ns as i64 } else { 0 }
    }

    fn slice_of(&self, program: &Program) -> i64 {
        SLICE.max(program.slice as i64 * 1000) + self.lateness()
    }

    /// The most threads of each program that were runnable at once. Real-time ones count as none.
    fn most_runnable(&self, span: &Span) -> Vec<usize> {
        let mut counts = vec![0; self.scenario.programs.len()];
        self.programs().for_each(|index| counts[index] = self.timeline.runnable(index, span).1);
        counts
    }

    /// The part of each CPU that neither real-time tasks nor the kernel's own took.
    fn capacity(&self, span: &Span) -> Vec<f64> {
        let part = |cpu| {
            let taken = self.timeline.time_in(cpu, span, |turn| {
                turn.tid != 0 && (turn.real_time || self.timeline.program_of(turn).is_none())
            });
            1.0 - taken as f64 / length(span).max(1) as f64
        };
        (0..self.scenario.machine.cpus).map(part).collect()
    }

    fn complaints(&self) -> Option<Finding> {
        let text = self.notes.complaints.join("\n");
        (!text.is_empty()).then_some(Finding {
            promise: 8,
            text,
            place: None,
            excess: f64::INFINITY,
        })
    }

    /// The worst breach of each promise. Two of them allow whatever happens under EEVDF, so without
    /// its evidence they report what only might be one.
    pub fn findings(&self, eevdf: Option<&Evidence>) -> Vec<Finding> {
        Vec::from_iter(self.extremes(eevdf).into_iter().filter(|it| it.excess > 1.0))
    }

    /// The same, with those that stay within their bounds.
    pub fn extremes(&self, eevdf: Option<&Evidence>) -> Vec<Finding> {
        if self.events.is_empty() {
            return Vec::from_iter(self.complaints());
        }
        let findings = [
            worst(waits::light_tasks(self)),
            worst(waits::beside_idle_cpus(self)),
            worst(waits::long_waits(self)),
            worst(shares::busy_tasks(self).into_iter().chain(shares::busy_programs(self))),
            worst(shares::groups(self)),
            worst(isolation::bystanders(self, eevdf)),
            worst(isolation::quiet_cpus(self, eevdf)),
            self.complaints(),
        ];
        findings.into_iter().flatten().collect()
    }

    pub fn explain(&self, finding: &Finding) -> String {
        let Finding { promise, text, place, .. } = finding;
        let mut story = format!("Promise {promise}, {}: {text}.\n", PROMISES[promise - 1]);
        let Some((cpu, at)) = *place else { return story };
        let is_there = |event: &&Event| match &event.kind {
            Kind::Wake { on: there, .. } | Kind::Move { to: there, .. } if *there == cpu => true,
            Kind::Interrupt(_) if *promise != 7 => false,
            _ => event.cpu == cpu,
        };
        let before = self.events.iter().take_while(|event| event.at <= at).filter(is_there);
        let before = Vec::from_iter(before);
        for event in &before[before.len().saturating_sub(EVENTS_SHOWN)..] {
            let _ = writeln!(story, "  {event}");
        }
        story
    }
}
