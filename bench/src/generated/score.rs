// SPDX-License-Identifier: GPL-2.0-only
//! `--generated`: how a scheduler does on the programs of some seeds, beside another.

use std::fmt::Write;

use super::trial::{PREFIX, Trial};
use crate::measure::Turn;
use crate::report::{number, section};
use crate::results::{Mode, Outcome, Sample};

/// A rate or a time is level within these parts.
const LEVEL_RATE: f64 = 0.05;
const LEVEL_TIME: f64 = 0.15;
/// Of a CPU. A neighbour that is due next to nothing gains or loses a slice by chance.
const LEAST_WORK: f64 = 0.05;
/// Of the programs' own figures, and as many of their neighbours'.
pub const SHOWN: usize = 5;
const SEEDS_A_BOOT: usize = 13;

/// A scheduler, and the round of it. Two rounds of one scheduler show the noise.
pub type Side<'a> = (&'a str, usize);

/// Boots of the machines alternate, since turns in a row on one machine would share a boot.
pub fn turns(seeds: &[u64], sides: &[Side]) -> Vec<Turn> {
    let on = |mode| Vec::from_iter(seeds.iter().filter(|&&seed| Trial::draw(seed).mode == mode));
    let modes =
        [Mode::Large, Mode::Nodes, Mode::Lockstep, Mode::Programs].map(|mode| (mode, on(mode)));
    let mut turns = Vec::new();
    for boot in 0..seeds.len().div_ceil(SEEDS_A_BOOT) {
        for (mode, seeds) in &modes {
            let Some(seeds) = seeds.chunks(SEEDS_A_BOOT).nth(boot) else { continue };
            turns.extend(sides.iter().map(|&(scheduler, round)| Turn {
                mode: *mode,
                round,
                scheduler: scheduler.into(),
                workloads: seeds.iter().map(|seed| format!("{PREFIX}{seed}")).collect(),
                tools: String::new(),
                profiled: false,
            }));
        }
    }
    turns
}

/// One figure of one program, on both sides.
#[derive(Debug)]
pub struct Figure {
    pub seed: u64,
    pub name: &'static str,
    pub own: f64,
    pub other: f64,
}

impl Figure {
    fn is_time(&self) -> bool {
        self.name.starts_with('p')
    }

    /// A program that made no step under either scheduler is level.
    fn ratio(&self) -> f64 {
        if self.own == self.other { 1.0 } else { self.own / self.other }
    }

    /// How much better it is, in widths of the band that counts as level.
    pub fn gain(&self) -> f64 {
        match self.is_time() {
            true => -self.ratio().ln() / LEVEL_TIME.ln_1p(),
            false if self.name == "neighbour" && (self.own - self.other).abs() < LEAST_WORK => 0.0,
            false => self.ratio().ln() / LEVEL_RATE.ln_1p(),
        }
    }
}

pub struct Score {
    /// The worst comes first.
    pub figures: Vec<Figure>,
    /// The programs that one side did not finish.
    pub failures: Vec<String>,
}

impl Score {
    pub fn of(samples: &[Sample], seeds: &[u64], own: Side, other: Side) -> Self {
        let (mut figures, mut failures) = (Vec::new(), Vec::new());
        for &seed in seeds {
            let workload = format!("{PREFIX}{seed}");
            let mut get = |side: Side| {
                let is_it =
                    |s: &&Sample| s.workload == workload && (&*s.scheduler, s.round) == side;
                match samples.iter().find(is_it).map(|sample| &sample.outcome) {
                    Some(Outcome::Figures(figures)) => return Some(figures),
                    Some(outcome) => failures.push(format!("{seed} under {}: {outcome:?}", side.0)),
                    None => failures.push(format!("{seed} did not run under {}", side.0)),
                }
                None
            };
            let (Some(own), Some(other)) = (get(own), get(other)) else { continue };
            let figure =
                |name| Some(Figure { seed, name, own: *own.get(name)?, other: *other.get(name)? });
            figures.extend(["rate", "p50", "p99", "neighbour"].into_iter().filter_map(figure));
        }
        figures.sort_by(|a, b| a.gain().total_cmp(&b.gain()));
        Self { figures, failures }
    }

    /// The percentages of the figures that are better, level and worse, among those that are `wanted`.
    pub fn parts(&self, wanted: impl Fn(&Figure) -> bool) -> [f64; 3] {
        let gains = Vec::from_iter(self.figures.iter().filter(|it| wanted(it)).map(Figure::gain));
        let count = |counts: fn(&&f64) -> bool| gains.iter().filter(counts).count() as f64;
        [count(|&&gain| gain > 1.0), count(|gain| gain.abs() <= 1.0), count(|&&gain| gain < -1.0)]
            .map(|count| 100.0 * count / gains.len().max(1) as f64)
    }

    /// With a table of the `most` worst figures of the programs, and as many of their neighbours.
    pub fn report(&self, own: &str, other: &str, most: usize) -> String {
        let parts = |[better, level, worse]: [f64; 3]| {
            format!("{better:.0}% are better, {level:.0}% level and {worse:.0}% worse")
        };
        let worst = |name: &str| {
            let figure = self.figures.iter().find(|figure| figure.name.starts_with(name));
            figure.map_or("none".into(), |figure| format!("{} ×", number(figure.ratio())))
        };
        let row = |figure: &Figure| {
            let values = [figure.own, figure.other, figure.ratio()].map(number);
            let label = format!("{}: {}", figure.seed, Trial::draw(figure.seed));
            [label, figure.name.into()].into_iter().chain(values).collect()
        };
        let shown = |of_neighbour: bool| {
            self.figures
                .iter()
                .filter(move |it| (it.name == "neighbour") == of_neighbour)
                .take(most)
        };
        let rows = shown(false).chain(shown(true)).map(row).collect();
        let heading = vec!["seed and program", "", own, other, "ratio"];
        let mut text =
            section(&format!("The worst figures of {own} beside {other}"), heading, rows);
        let _ = writeln!(
            text,
            "\nOf {} figures, {}. Of the programs' own, without their neighbours' work, {}.\n\
             The worst rate is {}, the worst time {}, and the worst neighbour's work {}.",
            self.figures.len(),
            parts(self.parts(|_| true)),
            parts(self.parts(|figure| figure.name != "neighbour")),
            worst("rate"),
            worst("p"),
            worst("neighbour"),
        );
        self.failures.iter().for_each(|failure| _ = writeln!(text, "Seed {failure}"));
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_steps_on_either_side_are_level_and_on_one_side_a_loss() {
        let rate = |own, other| Figure { seed: 1, name: "rate", own, other };
        let score = Score { figures: vec![rate(0.0, 0.0), rate(0.0, 5.0)], failures: vec![] };
        assert_eq!(score.parts(|_| true), [0.0, 50.0, 50.0]);
    }
}
