// SPDX-License-Identifier: GPL-2.0-only
//! From events to spans of time: when each task waited and ran, and what each CPU did.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::play::MARK;
use crate::scenario::Scenario;
use crate::trace::{Event, Kind, Leaving, Name};

/// In nanoseconds from the origin of the scenario.
pub type Span = Range<i64>;

pub const MS: i64 = 1_000_000;

pub fn length(span: &Span) -> i64 {
    (span.end - span.start).max(0)
}

pub fn overlap(a: &Span, b: &Span) -> Span {
    a.start.max(b.start)..a.end.min(b.end)
}

#[derive(Clone, Debug)]
pub struct Wait {
    pub span: Span,
    /// Where the wait ended, and where the task last ran.
    pub cpu: usize,
    pub ran_on: usize,
    pub woken: bool,
}

pub struct Thread {
    pub name: Name,
    pub program: Option<usize>,
    pub waits: Vec<Wait>,
    /// From each wake-up to the next sleep.
    pub runnable: Vec<Span>,
    pub died_at: Option<i64>,
    state: State,
    cpu: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Asleep,
    Waiting,
    Running,
}

#[derive(Clone, Debug)]
pub struct Turn {
    pub span: Span,
    /// 0 if the CPU was idle.
    pub tid: u32,
    pub real_time: bool,
}

pub struct Timeline {
    pub threads: BTreeMap<u32, Thread>,
    /// For each CPU.
    pub turns: Vec<Vec<Turn>>,
    pub interrupts: Vec<Vec<i64>>,
    /// For each program, how many of its threads were runnable from each moment on.
    crowds: Vec<Vec<(i64, usize)>>,
}

impl Thread {
    /// A span that is still open ends at `end`.
    fn enter(&mut self, state: State, cpu: usize, at: i64, end: i64) {
        match (self.state, state, self.runnable.last_mut()) {
            (State::Asleep, _, _) => self.runnable.push(at..end),
            (_, State::Asleep, Some(span)) => span.end = at,
            _ => {}
        }
        if let (State::Waiting, Some(wait)) = (self.state, self.waits.last_mut()) {
            (wait.span.end, wait.cpu) = (at, cpu);
        }
        if state == State::Waiting {
            let woken = self.state == State::Asleep;
            self.waits.push(Wait { span: at..end, cpu, ran_on: self.cpu, woken });
        }
        (self.state, self.cpu) = (state, cpu);
    }
}

impl Timeline {
    pub fn of(scenario: &Scenario, events: &[Event], end: i64) -> Self {
        let (cpus, start) = (scenario.machine.cpus, events.first().map_or(0, |event| event.at));
        let mut this = Self {
            threads: BTreeMap::new(),
            turns: vec![vec![Turn { span: start..end, tid: 0, real_time: false }]; cpus],
            interrupts: vec![Vec::new(); cpus],
            crowds: Vec::new(),
        };
        events.iter().take_while(|event| event.at < end).for_each(|event| this.take(event, end));
        this.threads.remove(&0);
        for thread in this.threads.values_mut() {
            let name = thread.name.comm.strip_prefix(MARK);
            thread.program = scenario.programs.iter().position(|it| Some(&*it.name) == name);
        }
        this.crowds = (0..scenario.programs.len()).map(|program| this.crowd(program)).collect();
        this
    }

    fn thread(&mut self, name: &Name, cpu: usize) -> &mut Thread {
        let thread = self.threads.entry(name.tid).or_insert_with(|| {
            let (program, waits, runnable, died_at) = Default::default();
            let (name, state) = (name.clone(), State::Asleep);
            Thread { name, program, waits, runnable, died_at, state, cpu }
        });
        thread.name.clone_from(name);
        thread
    }

    /// Events of two CPUs that are under 2 µs apart can come in the wrong order.
    fn take(&mut self, Event { at, cpu, kind }: &Event, end: i64) {
        let (at, cpu) = (*at, *cpu);
        match kind {
            Kind::Switch { prev, how, next } => {
                let thread = self.thread(prev, cpu);
                if thread.state == State::Running && thread.cpu == cpu {
                    let state =
                        if *how == Leaving::Runnable { State::Waiting } else { State::Asleep };
                    thread.enter(state, cpu, at, end);
                    thread.died_at = (*how == Leaving::Dead).then_some(at);
                }
                self.thread(next, cpu).enter(State::Running, cpu, at, end);
                let turns = &mut self.turns[cpu];
                turns.last_mut().into_iter().for_each(|turn| turn.span.end = at);
                turns.push(Turn { span: at..end, tid: next.tid, real_time: next.priority < 100 });
            }
            Kind::Wake { task, on } => {
                let thread = self.thread(task, *on);
                if thread.state == State::Asleep {
                    thread.enter(State::Waiting, *on, at, end);
                }
            }
            Kind::Move { task, to } => {
                let thread = self.thread(task, *to);
                if let (State::Waiting, Some(wait)) = (thread.state, thread.waits.last_mut()) {
                    wait.cpu = *to;
                }
            }
            Kind::Interrupt(_) => self.interrupts[cpu].push(at),
        }
    }

    pub fn threads_of(&self, program: usize) -> impl Iterator<Item = &Thread> {
        self.threads.values().filter(move |thread| thread.program == Some(program))
    }

    fn crowd(&self, program: usize) -> Vec<(i64, usize)> {
        let spans = self.threads_of(program).flat_map(|thread| &thread.runnable);
        let mut steps = Vec::from_iter(spans.flat_map(|span| [(span.start, 1), (span.end, -1)]));
        steps.sort_by_key(|&(at, step)| (at, -step));
        let counts = steps.into_iter().scan(0, |count, (at, step)| {
            *count += step;
            Some((at, *count as usize))
        });
        [(i64::MIN, 0)].into_iter().chain(counts).collect()
    }

    /// The fewest and the most threads of a program that were runnable at once.
    pub fn runnable(&self, program: usize, span: &Span) -> (usize, usize) {
        let crowd = &self.crowds[program];
        let first = crowd.partition_point(|step| step.0 <= span.start) - 1;
        let counts = crowd[first..].iter().take_while(|step| step.0 < span.end).map(|step| step.1);
        counts.fold((usize::MAX, 0), |(least, most), count| (least.min(count), most.max(count)))
    }

    /// How many threads of a program were runnable for all but a 50th of the span. A wake-up on
    /// another CPU shows in the trace only after its waker has gone to sleep.
    pub fn mostly_runnable(&self, program: usize, span: &Span) -> usize {
        let crowd = &self.crowds[program];
        let time_under = |count| {
            let ends = crowd[1..].iter().map(|step| step.0).chain([span.end]);
            let dips = crowd.iter().zip(ends).filter(|(step, _)| step.1 < count);
            dips.map(|(step, end)| length(&overlap(&(step.0..end), span))).sum::<i64>()
        };
        let (least, most) = self.runnable(program, span);
        (least + 1..=most).take_while(|&count| time_under(count) <= length(span) / 50).count()
            + least
    }

    /// Each is cut to the span.
    pub fn turns_in(&self, cpu: usize, span: &Span) -> impl Iterator<Item = Turn> + use<'_> {
        let (turns, span) = (&self.turns[cpu], span.clone());
        let first = turns.partition_point(|turn| turn.span.end <= span.start);
        let turns = turns[first..].iter().take_while(move |turn| turn.span.start < span.end);
        turns.map(move |turn| Turn { span: overlap(&turn.span, &span), ..turn.clone() })
    }

    pub fn time_in(&self, cpu: usize, span: &Span, wanted: impl Fn(&Turn) -> bool) -> i64 {
        self.turns_in(cpu, span).filter(wanted).map(|turn| length(&turn.span)).sum()
    }

    pub fn program_of(&self, turn: &Turn) -> Option<usize> {
        self.threads.get(&turn.tid)?.program
    }
}
