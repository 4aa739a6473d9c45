// SPDX-License-Identifier: GPL-2.0-only
//! From what was asked for to the turns that have to be run.

use crate::contenders::{BASE, CLOCK_ROWS, CONTENDERS, Contender, EEVDF, NOW, Role};
use crate::measure::Turn;
use crate::report::rows;
use crate::results::Mode;

/// What runs on a further kernel.
#[rustfmt::skip]
pub const HEADLINE: &[&str] = &[
    "game", "heavy", "audio", "launch", "server", "server-hogs", "server-nice", "server-cgroups",
    "barrier", "pairs", "warm", "lock-quota", "lock-nice", "daw", "backup", "ping", "pong", "thinkers",
    "sharers",
];
const HEADLINE_SCHEDULERS: &[&str] = &[NOW, EEVDF, "eevdf-short", "flash"];

#[rustfmt::skip]
const PRESET: &[&str] = &[
    "game", "audio", "server-hogs", "daw", "pairs", "messaging", "ranks", "hogs", "weight", "ping",
    "pong",
];

/// An empty list leaves the choice to the defaults.
#[derive(Clone)]
pub struct Plan {
    pub modes: Vec<Mode>,
    pub workloads: Vec<String>,
    pub schedulers: Vec<String>,
    pub rounds: usize,
}

fn allows(filter: &[String], name: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted == name)
}

/// Emulation is slow, so a peer runs only where a target depends on it, unless it is named.
fn runs_unasked(contender: &Contender, mode: Mode, workload: &str) -> bool {
    match (contender.name, contender.role) {
        (NOW | EEVDF, _) => true,
        (BASE, _) => false,
        _ if mode == Mode::Real => true,
        (_, Role::Hinted) => mode != Mode::Counted,
        (_, Role::Variant) => mode == Mode::Lockstep || contender.only == CLOCK_ROWS,
        (_, Role::Own) => mode == Mode::Counted && ["frame", "pipe"].contains(&workload),
        (name, Role::Peer) => rows::depends_on(mode, workload, name),
    }
}

impl Plan {
    /// Latency, throughput, shares and caches in a few rows each, for `--against`.
    pub fn preset(rounds: usize) -> Self {
        let workloads = PRESET.iter().map(|name| name.to_string()).collect();
        Self { modes: vec![Mode::Lockstep, Mode::Caches], workloads, schedulers: vec![], rounds }
    }

    pub fn wants(&self, workload: &str) -> bool {
        allows(&self.workloads, workload)
    }

    fn runs(&self, contender: &Contender, mode: Mode, workload: &str) -> bool {
        let chosen = match self.schedulers.is_empty() {
            true => runs_unasked(contender, mode, workload),
            false => allows(&self.schedulers, contender.name),
        };
        chosen && contender.runs(workload) && self.wants(workload)
    }

    /// The order of the schedulers changes from round to round.
    pub fn turns(&self) -> Vec<Turn> {
        let mut all = Vec::new();
        for (round, &mode) in (0..self.rounds).flat_map(|n| self.modes.iter().map(move |m| (n, m)))
        {
            let turn = |contender: &Contender| {
                let names = rows::workloads(mode).into_iter();
                let names = names.filter(|workload| self.runs(contender, mode, workload));
                let (scheduler, workloads) =
                    (contender.name.into(), names.map(From::from).collect());
                Turn { mode, round, scheduler, workloads, tools: String::new(), profiled: false }
            };
            let mut turns: Vec<Turn> = CONTENDERS.iter().map(turn).collect();
            turns.retain(|turn| !turn.workloads.is_empty());
            let shift = round * turns.len().div_ceil(3) % turns.len().max(1);
            turns.rotate_left(shift);
            all.append(&mut turns);
        }
        all
    }

    /// Those of its turns and workloads that make the headline.
    pub fn headline_turns(&self) -> Vec<Turn> {
        let mut turns = self.turns();
        turns.retain_mut(|turn| {
            turn.workloads.retain(|name| HEADLINE.contains(&name.as_str()));
            let named =
                !self.schedulers.is_empty() || HEADLINE_SCHEDULERS.contains(&&*turn.scheduler);
            named
                && matches!(turn.mode, Mode::Lockstep | Mode::Caches)
                && !turn.workloads.is_empty()
        });
        turns
    }
}
