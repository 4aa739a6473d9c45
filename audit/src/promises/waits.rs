// SPDX-License-Identifier: GPL-2.0-only
//! Promises 1 to 3, on how long a task waits. The trace does not say whether a task is throttled,
//! so those under a quota are left to promise 5.

use std::collections::BTreeSet;

use scx_now_bench::generated::{Class, Shape};

use super::{Evidence, Finding, GRACE, SETTLED, World, in_ms};
use crate::arithmetic;
use crate::timeline::{MS, Span, Thread, Turn, Wait, length};
use crate::trace::Kind;

const LIGHT_WORK_US: u64 = 300;
const AT_ONCE: i64 = 600_000;
const BESIDE_IDLE: i64 = 2 * MS;
const ONE_WAKE_UP: i64 = 50_000;
const ANY_WAIT: i64 = 30 * MS;
const LONGEST_WAIT: i64 = 1000 * MS;

fn waits_over<'a>(
    it: &'a Evidence,
    least: i64,
) -> impl Iterator<Item = (usize, &'a Thread, &'a Wait)> {
    let threads =
        it.programs().flat_map(|index| it.timeline.threads_of(index).map(move |t| (index, t)));
    let waits = threads.flat_map(|(index, t)| t.waits.iter().map(move |wait| (index, t, wait)));
    waits.filter(move |(.., wait)| wait.span.start >= 0 && length(&wait.span) > least)
}

fn describe(thread: &Thread, wait: &Wait) -> String {
    let (span, from) = (in_ms(length(&wait.span)), in_ms(wait.span.start));
    format!("{} waited {span} on CPU {}, from {from}", thread.name, wait.cpu)
}

fn real_time_on(it: &Evidence, cpu: usize, span: &Span) -> i64 {
    it.timeline.time_in(cpu, span, |turn| turn.real_time)
}

/// The CPUs that one thread of a program is due, if the most that were runnable had all been busy.
fn share(it: &Evidence, world: &World, program: usize, span: &Span) -> f64 {
    let mut threads = it.most_runnable(span);
    threads[program] = threads[program].max(1);
    super::shares::least_due(it, world, &threads, span, "")[program] / threads[program] as f64
}

pub fn light_tasks(it: &Evidence) -> Vec<Finding> {
    let (watched, machine) = (SETTLED..it.end, &it.scenario.machine);
    let worlds = it.worlds(&watched);
    let is_light = |&index: &usize| {
        worlds.iter().all(|world| {
            let program = world.program(index);
            program.shape == Shape::Timers
                && program.work <= LIGHT_WORK_US
                && program.policy == Class::Normal
                && !world.settings.is_idle_work(program)
                && !world.has_quota(index)
                && 4.0 * (program.work as f64)
                    < program.rest as f64 * share(it, world, index, &watched)
        })
    };
    let check = |index: usize| {
        let may_use = |cpu| worlds.iter().all(|world| world.cpus_of(index).any(|own| own == cpu));
        let is_hog = |turn: Turn| {
            it.timeline
                .program_of(&turn)
                .is_some_and(|p| it.scenario.programs[p].shape == Shape::Hogs)
        };
        let has_victim = |wait: &Wait| {
            let near = |&cpu: &usize| machine.cache_of(cpu) == machine.cache_of(wait.ran_on);
            let mut cpus = (0..machine.cpus).filter(near).filter(|&cpu| may_use(cpu));
            cpus.any(|cpu| {
                it.timeline.turns_in(cpu, &(wait.span.start - 1..wait.span.start)).any(is_hog)
            })
        };
        let mut waits = Vec::from_iter(waits_over(it, -1).filter(|(program, _, wait)| {
            *program == index
                && wait.woken
                && watched.contains(&wait.span.start)
                && has_victim(wait)
        }));
        let own_wait = |wait: &Wait| length(&wait.span) - real_time_on(it, wait.cpu, &wait.span);
        waits.sort_by_key(|(.., wait)| -own_wait(wait));
        let (_, thread, wait) = *waits.get(waits.len().div_ceil(100))?;
        Some(Finding {
            promise: 1,
            text: format!("at p99 of {} wake-ups, {}", waits.len(), describe(thread, wait)),
            place: Some((wait.cpu, wait.span.end)),
            excess: own_wait(wait) as f64 / (AT_ONCE + it.lateness()) as f64,
        })
    };
    it.programs().filter(is_light).filter_map(check).collect()
}

/// An interrupt that wakes a crowd takes milliseconds, and the idle task is current meanwhile.
fn waking_on(it: &Evidence, cpu: usize, span: &Span) -> i64 {
    let events = &it.events[it.events.partition_point(|event| event.at < span.start)..];
    let events = events.iter().take_while(|event| event.at < span.end);
    let wakes = events.filter(|event| event.cpu == cpu && matches!(event.kind, Kind::Wake { .. }));
    let times = Vec::from_iter(wakes.map(|event| event.at));
    times.windows(2).map(|pair| pair[1] - pair[0]).filter(|&gap| gap < ONE_WAKE_UP).sum()
}

pub fn beside_idle_cpus(it: &Evidence) -> Vec<Finding> {
    let (bound, mut findings) = (BESIDE_IDLE + it.lateness(), Vec::new());
    for (index, thread, wait) in waits_over(it, bound) {
        let worlds = it.worlds(&wait.span);
        if worlds.iter().any(|world| world.has_quota(index)) {
            continue;
        }
        let is_idle_work = worlds.iter().any(|w| w.settings.is_idle_work(w.program(index)));
        let may_use = |&cpu: &usize| worlds.iter().all(|w| w.cpus_of(index).any(|own| own == cpu));
        for cpu in (0..it.scenario.machine.cpus).filter(may_use) {
            let idle = it.timeline.turns_in(cpu, &wait.span).filter(|turn| turn.tid == 0);
            // Idle work may be kept off the sibling of a busy thread.
            let free = idle.flat_map(|turn| match is_idle_work && it.scenario.machine.smt {
                true => it.timeline.turns_in(cpu ^ 1, &turn.span).filter(|t| t.tid == 0).collect(),
                false => vec![turn],
            });
            findings.extend(free.max_by_key(|turn| length(&turn.span)).map(
                |Turn { span, .. }| {
                    let idle = format!(
                        "CPU {cpu} idled for {} from {}",
                        in_ms(length(&span)),
                        in_ms(span.start)
                    );
                    Finding {
                        promise: 2,
                        text: format!("{}, and {idle}", describe(thread, wait)),
                        place: Some((wait.cpu, span.start + bound)),
                        excess: (length(&span) - waking_on(it, cpu, &span)) as f64 / bound as f64,
                    }
                },
            ));
        }
    }
    findings
}

/// Its part of the CPU on which it waited, among the tasks that ran there meanwhile.
fn local_part(it: &Evidence, world: &World, program: usize, wait: &Wait, span: &Span) -> f64 {
    let mut threads = it.most_runnable(span);
    threads[program] = threads[program].max(1);
    let parts = arithmetic::parts(&world.settings, &threads);
    let turns = it.timeline.turns_in(wait.cpu, &wait.span);
    let rivals =
        BTreeSet::from_iter(turns.filter_map(|it_| Some((it.timeline.program_of(&it_)?, it_.tid))));
    let load = |index: usize| {
        let count =
            rivals.iter().filter(|rival| rival.0 == index).count() + usize::from(index == program);
        parts[index] * (count as f64 / threads[index].max(1) as f64).min(1.0)
    };
    parts[program] / threads[program] as f64 / it.programs().map(load).sum::<f64>()
}

pub fn long_waits(it: &Evidence) -> Vec<Finding> {
    let check = |(index, thread, wait): (usize, &Thread, &Wait)| {
        let around = wait.span.start - GRACE..wait.span.end;
        let worlds = it.worlds(&wait.span);
        let weight = |world: &World| arithmetic::thread_weight(world.program(index));
        let excess = |world: &World| {
            let mut part =
                share(it, world, index, &around).min(local_part(it, world, index, wait, &around));
            // While a weight goes to and fro, the program's other threads may have the greater.
            if it.timeline.threads_of(index).nth(1).is_some() {
                part *= weight(world) / worlds.iter().map(weight).fold(0.0, f64::max);
            }
            // One slice is repaid before it is due, and it may be served at the end of the next.
            let turn = 2.0 * it.slice_of(world.program(index)) as f64 / part;
            let bound = (ANY_WAIT as f64 + turn).min(LONGEST_WAIT as f64);
            // Only a real-time task on each CPU that it may use is an excuse.
            let excused = world.cpus_of(index).map(|cpu| real_time_on(it, cpu, &wait.span)).min();
            let own_wait = length(&wait.span) - excused.unwrap_or(0);
            (if world.has_quota(index) { 0.0 } else { own_wait as f64 / bound }, bound)
        };
        let (excess, bound) = worlds.iter().map(excess).min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Finding {
            promise: 3,
            text: format!("{}, where the bound is {}", describe(thread, wait), in_ms(bound as i64)),
            place: Some((wait.cpu, wait.span.end)),
            excess,
        })
    };
    waits_over(it, ANY_WAIT).filter_map(check).collect()
}
