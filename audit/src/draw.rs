// SPDX-License-Identifier: GPL-2.0-only
//! From a seed to a scenario.

use fastrand::Rng;
use scx_now_bench::generated::{Class, Cpus, Program, Shape, Spread, line, log_uniform, one_of};

use crate::scenario::{Change, Group, Scenario, parent_of};

/// The jobs of one program in a second, at most. They are what the emulator pays for.
const JOBS: u64 = 4000;

/// Each costs a boot, so they are few.
const MACHINES: [&str; 10] = [
    "cpus=1",
    "cpus=2 preempt_full=true",
    "cpus=3 nohz_full=1-2",
    "cpus=4",
    "cpus=4",
    "cpus=4 smt=true",
    "cpus=4 nohz_full=2-3 threadirqs=true",
    "cpus=6 caches=2 threadirqs=true",
    "cpus=8 smt=true caches=2 nodes=2",
    "cpus=16 caches=2 nohz_full=12-15",
];

/// It takes long to boot, so only one seed in 25 has it.
const LARGE: &str = "cpus=64 caches=8 nodes=2";

struct Dice {
    random: Rng,
    scenario: Scenario,
    /// Programs are few and small, so that no stray wake-up hides a stall.
    silent: bool,
    /// The CPU that pinned programs prefer, so that they meet.
    crowded: usize,
}

impl Dice {
    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn cpus(&self) -> usize {
        self.scenario.machine.cpus
    }

    fn weight(&mut self) -> u32 {
        log_uniform(&mut self.random, 10..=1000) as u32
    }

    fn quota(&mut self) -> f64 {
        let most = 40 * self.cpus() as u64;
        log_uniform(&mut self.random, 1..=most) as f64 / 100.0
    }

    fn groups(&mut self) -> Vec<Group> {
        let trees: [&[&str]; 4] = [
            &["a", "b"],
            &["a", "b", "c"],
            &["a", "a.x", "a.y", "b"],
            &["a", "a.x", "a.x.p", "a.x.q", "a.y", "b"],
        ];
        let names = if self.chance(40) { &[] } else { one_of(&mut self.random, &trees) };
        let group = |name: &&str| Group {
            name: name.to_string(),
            weight: self.chance(40).then(|| self.weight()),
            quota: self.chance(20).then(|| self.quota()),
            idle: self.chance(8),
        };
        names.iter().map(group).collect()
    }

    /// A group that may hold tasks; now and then the root.
    fn leaf(&mut self) -> String {
        let groups = &self.scenario.groups;
        let is_leaf = |group: &&Group| groups.iter().all(|it| parent_of(&it.name) != group.name);
        let leaves = Vec::from_iter(groups.iter().filter(is_leaf).map(|group| group.name.clone()));
        if self.chance(10) { String::new() } else { self.random.choice(leaves).unwrap_or_default() }
    }

    fn some_cpus(&mut self) -> Cpus {
        let cpus = self.cpus();
        let first = if self.chance(70) { self.crowded } else { self.random.usize(..cpus) };
        Cpus { first, last: if self.chance(60) { first } else { self.random.usize(first..cpus) } }
    }

    fn nice(&mut self) -> i32 {
        if self.chance(50) { self.random.i32(-5..=5) } else { self.random.i32(-20..20) }
    }

    fn slice(&mut self) -> u64 {
        one_of(&mut self.random, &[100, 1000, 10_000, 100_000, 100_000])
    }

    fn add(&mut self, mut program: Program) {
        program.name = format!("p{}", self.scenario.programs.len());
        program.group = self.leaf();
        program.cpus = self.chance(if self.silent { 55 } else { 20 }).then(|| self.some_cpus());
        match self.random.u8(..100) {
            0..15 => program.nice = self.nice(),
            15..20 => program.policy = Class::Batch,
            20..28 => program.policy = Class::Idle,
            28..38 => program.slice = self.slice(),
            _ => {}
        }
        self.scenario.programs.push(program);
    }

    fn add_shape(&mut self, shape: Shape) {
        let cpus = if self.silent { 1 } else { self.cpus() };
        let least = 1_000_000 * cpus as u64 / JOBS;
        let most = if self.chance(20) { 100_000 } else { 8 * least };
        let (work, load) = (log_uniform(&mut self.random, least..=most), self.random.f64());
        let mut program =
            Program::draw(&mut self.random, shape, cpus, work, cpus as f64 * (0.1 + 0.7 * load));
        if self.silent {
            program.threads = program.threads.min(if shape == Shape::Ring { 16 } else { 2 });
        }
        self.add(program);
    }

    /// A real-time task that leaves its CPU at least a fifth of the time.
    fn add_bursts(&mut self) {
        let work = log_uniform(&mut self.random, 100..=200_000);
        let rest = work * self.random.u64(125..=500) / 100 + 2000;
        let (name, cpu) = (format!("p{}", self.scenario.programs.len()), self.some_cpus().first);
        self.scenario.programs.push(Program {
            name,
            shape: Shape::Timers,
            work,
            spread: Spread::Even,
            rest,
            policy: Class::Fifo,
            cpus: Some(Cpus { first: cpu, last: cpu }),
            ..Program::hogs(1)
        });
    }

    fn programs(&mut self) {
        use Shape::*;
        let shapes = [
            Hogs, Hogs, Crowd, Nappers, Nappers, Pool, Loops, Calls, Pipeline, Barrier, Locks,
            Locks, Frame, Tree, Ring, Ring, Spawner, Notify, Notify, Syscalls,
        ];
        if self.chance(85) {
            self.add_shape(Hogs);
        }
        for _ in 0..self.random.usize(1..=if self.silent { 1 } else { 3 }) {
            let shape = one_of(&mut self.random, &shapes);
            self.add_shape(shape);
            if shape == Syscalls {
                self.add_shape(Writer);
            }
        }
        if self.chance(if self.silent { 15 } else { 50 }) {
            self.add_shape(Timers);
        }
        if self.chance(20) {
            self.add_bursts();
        }
    }

    /// Hogs on several CPUs but not on all, so that they have to take turns there, or are each due
    /// a whole one.
    fn confine_hogs(&mut self) {
        let width = self.random.usize(2..self.cpus());
        let first = self.random.usize(..=self.cpus() - width);
        for hogs in self.scenario.programs.iter_mut().filter(|it| it.shape == Shape::Hogs) {
            hogs.cpus = Some(Cpus { first, last: first + width - 1 });
            hogs.threads = self.random.usize(width - 1..3 * width);
        }
    }

    /// Real-time tasks that take one part of the machine at one moment, and then the other.
    fn add_beats(&mut self) {
        let (cpus, beat) = (self.cpus(), log_uniform(&mut self.random, 2000..=20_000));
        let border = self.random.usize(1..cpus);
        for (first, last, beats) in [(0, border - 1, 4), (border, cpus - 1, 7)] {
            self.scenario.programs.push(Program {
                name: format!("p{}", self.scenario.programs.len()),
                shape: Shape::Crowd,
                work: beat,
                rest: beat * beats,
                policy: Class::Fifo,
                cpus: Some(Cpus { first, last }),
                ..Program::hogs(last - first + 1)
            });
        }
    }

    /// Cases that independent choices would seldom come to.
    fn twist(&mut self) {
        let has_real_time = self.scenario.programs.iter().any(|it| it.policy == Class::Fifo);
        match self.random.u8(..100) {
            0..20 if self.cpus() > 2 => self.confine_hogs(),
            20..35 if self.cpus() > 1 && self.silent && !has_real_time => self.add_beats(),
            _ => {}
        }
    }

    fn change(&mut self) -> Option<Change> {
        let every = self.chance(50).then(|| log_uniform(&mut self.random, 2..=400));
        let mut it = Change { at: self.random.u64(100..=900), every, ..Change::default() };
        let kind = self.random.u8(..20);
        if kind < 12 {
            let program = self.random.choice(&self.scenario.programs)?;
            it.target = (program.policy != Class::Fifo).then(|| program.name.clone())?;
        } else if kind < 19 {
            it.target = self.random.choice(&self.scenario.groups)?.name.clone();
        }
        match kind {
            0..3 => it.nice = Some(self.nice()),
            3..5 => it.policy = Some(one_of(&mut self.random, &[Class::Batch, Class::Idle])),
            5 => it.slice = Some(self.slice()),
            6..10 => it.cpus = Some(self.some_cpus()),
            10..12 => it.group = Some(self.leaf()),
            12 => it.weight = Some(self.weight()),
            13 => it.quota = Some(self.quota()),
            14 => it.idle = Some(true),
            15 => it.freeze = true,
            16..19 => (it.kill, it.every) = (true, None),
            _ => {
                it.offline = Some(self.random.choice(1..self.cpus())?);
                it.every = every.map(|every| every + 200);
            }
        }
        if kind < 10 && self.chance(50) {
            (it.itself, it.at, it.every) = (true, 0, None);
        }
        self.scenario.changes.iter().all(|other| other.target != it.target).then_some(it)
    }
}

pub fn scenario(seed: u64) -> Scenario {
    let random = Rng::with_seed(seed).fork();
    let mut dice = Dice { random, scenario: Scenario::default(), silent: false, crowded: 0 };
    dice.silent = dice.chance(35);
    let machine = one_of(&mut dice.random, &MACHINES);
    let machine = if dice.random.clone().fork().u8(..25) == 0 { LARGE } else { machine };
    dice.scenario.machine = line::read(machine).unwrap_or_default();
    dice.crowded = dice.random.usize(..dice.scenario.machine.cpus);
    dice.scenario.groups = dice.groups();
    dice.programs();
    dice.scenario.prune();
    for _ in 0..dice.random.usize(..=3) {
        let change = dice.change();
        dice.scenario.changes.extend(change);
    }
    dice.twist();
    dice.scenario
}
