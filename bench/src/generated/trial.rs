// SPDX-License-Identifier: GPL-2.0-only
//! One generated program and its neighbour, as a workload of the benchmark.

use std::fmt;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;

use super::{Meter, Program, Shape, Spread, line, log_uniform, one_of};
use crate::cgroup::Cgroup;
use crate::results::Mode;
use crate::task::{THIS, Task, ms, now, sleep_until, us};
use crate::workloads::{Figures, figures, rate};

/// The workload of a seed is called this and the seed.
pub const PREFIX: &str = "generated-";

/// All that the figures of a seed depend on.
pub const SOURCE: &str = concat!(
    include_str!("draw.rs"),
    include_str!("locks.rs"),
    include_str!("meter.rs"),
    include_str!("program.rs"),
    include_str!("shapes.rs"),
    include_str!("trial.rs"),
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Neighbour {
    None,
    Hogs,
    Build,
    NiceHogs,
    HogsInAnotherCgroup,
}

pub struct Trial {
    pub mode: Mode,
    cpus: usize,
    program: Program,
    neighbour: Neighbour,
}

impl Trial {
    pub fn draw(seed: u64) -> Self {
        use Neighbour::*;
        use Shape::{Barrier, Calls, Frame, Locks, Loops, Pipeline, Pool, Tree};
        let random = &mut Rng::with_seed(seed).fork();
        let (mode, cpus) = one_of(random, &[(Mode::Programs, 4), (Mode::Lockstep, 8)]);
        // These cost the emulator several times as much.
        let (mode, cpus) = match random.clone().fork().u8(..20) {
            0 => (Mode::Large, 64),
            1..3 => (Mode::Nodes, 16),
            _ => (mode, cpus),
        };
        let shapes = [Pool, Loops, Calls, Pipeline, Barrier, Locks, Locks, Frame, Tree];
        let (shape, work) = (one_of(random, &shapes), log_uniform(random, 30..=2000));
        let others = [Hogs, Build, NiceHogs, HogsInAnotherCgroup];
        let neighbour = if random.bool() { None } else { one_of(random, &others) };
        // An open loop has to keep up, or its times only say how long it was watched.
        let most = if matches!(neighbour, None | NiceHogs) { 0.8 } else { 0.35 };
        let load = cpus as f64 * most * (0.4 + 0.6 * random.f64());
        Self { mode, cpus, program: Program::draw(random, shape, cpus, work, load), neighbour }
    }

    /// The program of a `line`, on the machine that this runs on.
    pub fn fixed(line: &str, neighbour: Neighbour) -> Result<Self> {
        let (cpus, program) = (crate::task::cpus().len(), line::read(line)?);
        Ok(Self { mode: Mode::Programs, cpus, program, neighbour })
    }

    fn neighbour(&self) -> Option<Program> {
        let hogs = Program::hogs(self.cpus);
        match self.neighbour {
            Neighbour::None => None,
            Neighbour::Hogs => Some(hogs),
            Neighbour::NiceHogs => Some(Program { nice: 19, ..hogs }),
            Neighbour::HogsInAnotherCgroup => Some(Program::hogs(2 * self.cpus)),
            Neighbour::Build => {
                let spread = Spread::Exponential;
                Some(Program { shape: Shape::Tree, width: 1, work: 30_000, spread, ..hogs })
            }
        }
    }

    /// About as many jobs for any program, since those are what the emulator pays for.
    fn span(&self) -> Duration {
        let jobs = if self.program.shape == Shape::Tree { 4000 } else { 12_000 };
        let least = ms(200).min(ms(1600) / self.cpus as u32);
        us(jobs * self.program.work / self.cpus as u64).clamp(least, ms(2000))
    }

    pub fn run(&self) -> Result<Figures> {
        let (span, origin) = (self.span(), now() + ms(20));
        let top =
            (self.neighbour == Neighbour::HogsInAnotherCgroup).then(Cgroup::top).transpose()?;
        let start = |program: &Program, group: &str| -> Result<_> {
            let group = top.as_ref().map(|top| top.child(group)).transpose()?;
            let meter = Meter::new(1, origin, span)?;
            let task = Task::spawn(|| {
                group.as_ref().map_or(Ok(()), |group| group.add(&THIS))?;
                THIS.set_policy(program.attributes())?;
                program.run(&meter, &|| ())
            })?;
            Ok((task, meter, group))
        };
        let neighbour = self.neighbour().map(|program| start(&program, "batch")).transpose()?;
        let (_task, meter, _group) = &start(&self.program, "service")?;
        sleep_until(origin + (span / 4).min(ms(200)));

        let neighbours_work = || neighbour.as_ref().map(|(task, ..)| task.work_done());
        let (began, before) = (now(), neighbours_work());
        let mut result = if self.program.is_open() {
            let times = meter.latencies.during(|| {
                sleep(span);
                Ok(())
            })?;
            figures([("p50", times["p50"]), ("p99", times["p99"])])
        } else {
            figures([("rate", rate(&meter.rounds, span)?)])
        };
        if let Some((after, before)) = neighbours_work().zip(before) {
            result.insert("neighbour".into(), (after - before).div_duration_f64(now() - began));
        }
        Ok(result)
    }

    pub fn named(workload: &str) -> Option<Result<Self>> {
        let seed = workload.strip_prefix(PREFIX)?.parse().context("a seed is a whole number");
        Some(seed.map(Self::draw))
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} CPUs, {}", self.cpus, line::write(&self.program))?;
        out.write_str(match self.neighbour {
            Neighbour::None => "",
            Neighbour::Hogs => ", beside hogs",
            Neighbour::Build => ", beside a build",
            Neighbour::NiceHogs => ", beside nice-19 hogs",
            Neighbour::HogsInAnotherCgroup => ", beside hogs in another cgroup",
        })
    }
}
