// SPDX-License-Identifier: GPL-2.0-only
//! From what was asked for to the turns that have to be run.

use crate::contenders::{CONTENDERS, Contender, EEVDF, NOW};
use crate::measure::Turn;
use crate::report::rows;
use crate::results::Mode;

/// What runs on a further kernel.
#[rustfmt::skip]
const HEADLINE: &[&str] = &[
    "game", "heavy", "audio", "launch", "server", "server-hogs", "server-nice", "server-cgroups",
    "barrier", "pairs", "warm", "lock-quota", "lock-nice",
];
const HEADLINE_SCHEDULERS: &[&str] = &[NOW, EEVDF, "eevdf-short", "flash"];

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

impl Plan {
    pub fn wants(&self, workload: &str) -> bool {
        allows(&self.workloads, workload)
    }

    fn runs(&self, contender: &Contender, mode: Mode, workload: &str) -> bool {
        let chosen = match self.schedulers.is_empty() {
            true => contender.runs_unasked(mode, workload),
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
                Turn { mode, round, scheduler, workloads, tools: String::new() }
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
            named && turn.mode == Mode::Lockstep && !turn.workloads.is_empty()
        });
        turns
    }
}
