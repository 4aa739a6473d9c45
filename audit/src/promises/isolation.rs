// SPDX-License-Identifier: GPL-2.0-only
//! Promises 6 and 7, which allow whatever happens under EEVDF.

use scx_now_bench::generated::{Class, Shape};

use super::{Evidence, Finding, SETTLED, in_ms};
use crate::scenario::is_within;
use crate::timeline::{MS, Span, length, overlap};

const STALL: i64 = 100 * MS;
const STALL_OVER_EEVDF: f64 = 1.2;
/// A CPU is quiet once nothing has happened there for the first of these, if that lasts the second.
const CALMING: i64 = 20 * MS;
const QUIET: i64 = 200 * MS;
/// The kernel's own chores come at other times in each run.
const CHORES: f64 = 8.0;

/// What was held up, for how long, and where that ended.
type Stall = (String, i64, Option<(usize, i64)>);

/// One for each bystander and each kill, whichever the scheduler.
fn stalls(it: &Evidence) -> Vec<Stall> {
    let (worlds, mut stalls) = (it.worlds(&(0..it.end)), Vec::new());
    let is_bystander = |&index: &usize| {
        worlds.iter().all(|world| {
            let (program, all) = (world.program(index), &world.settings.programs);
            program.shape == Shape::Writer
                && program.policy == Class::Normal
                && !world.settings.is_idle_work(program)
                && !world.has_quota(index)
                && all
                    .iter()
                    .all(|other| other.shape != Shape::Syscalls || other.group != program.group)
        }) && !it.scenario.changes.iter().any(|change| change.freeze)
    };
    for index in it.programs().filter(is_bystander) {
        for thread in it.timeline.threads_of(index).take(1) {
            // A call that never ended was not timed.
            let last = thread.runnable.last().map_or(0, |span| span.end);
            let unfinished = if thread.died_at.is_none() { it.end - last } else { 0 };
            let longest = unfinished.max(it.notes.counts[index].longest_ns as i64);
            let wait = thread.waits.windows(2).max_by_key(|two| two[1].span.end - two[0].span.end);
            let place = wait.map(|two| (two[1].cpu, two[1].span.end));
            stalls.push((format!("a write by {}", thread.name), longest, place));
        }
    }
    for change in it.scenario.changes.iter().filter(|change| change.kill) {
        let is_killed = |&index: &usize| {
            worlds.iter().all(|world| is_within(&world.program(index).group, &change.target))
        };
        let threads =
            it.programs().filter(is_killed).flat_map(|index| it.timeline.threads_of(index));
        let last = threads.max_by_key(|thread| thread.died_at.unwrap_or(it.end));
        let end = last.map_or(0, |thread| thread.died_at.unwrap_or(it.end));
        let place = last.and_then(|thread| Some((thread.waits.last()?.cpu, end)));
        let name =
            last.map_or(String::new(), |thread| format!(", until {} had gone,", thread.name));
        let what = format!("killing group {} at {} ms{name}", change.target, change.at);
        stalls.push((what, end - change.at as i64 * MS, place));
    }
    stalls
}

pub fn bystanders(it: &Evidence, eevdf: Option<&Evidence>) -> Vec<Finding> {
    let theirs = eevdf.map(stalls).unwrap_or_default();
    let finding = |(index, (what, span, place)): (usize, Stall)| {
        let usual = theirs.get(index).map_or(0, |stall| stall.1);
        Finding {
            promise: 6,
            text: format!("{what} took {}, and {} under EEVDF", in_ms(span), in_ms(usual)),
            place,
            excess: span as f64 / (STALL as f64).max(STALL_OVER_EEVDF * usual as f64),
        }
    };
    stalls(it).into_iter().enumerate().map(finding).collect()
}

/// The spans in which a CPU was idle or, under `nohz_full`, ran one task, while no other waited
/// there. Each comes with its interrupts.
fn quiet_spans(it: &Evidence, cpu: usize) -> Vec<(Span, f64)> {
    let machine = &it.scenario.machine;
    let worlds = it.worlds(&(0..it.end));
    // One CPU keeps time for the others, and keeps its tick for that.
    if (cpu == 0 && machine.nohz_full.is_some()) || worlds.iter().any(|it| it.offline.is_some()) {
        return Vec::new();
    }
    let turns = it.timeline.turns_in(cpu, &(SETTLED..it.end)).filter(|turn| {
        let has_no_quota = |index| worlds.iter().all(|world| !world.has_quota(index));
        let is_lone =
            machine.is_nohz_full(cpu) && it.timeline.program_of(turn).is_some_and(has_no_quota);
        length(&turn.span) > CALMING + QUIET && (turn.tid == 0 || is_lone)
    });
    let has_no_waiter = |span: &Span| {
        let mut waits = it.timeline.threads.values().flat_map(|thread| &thread.waits);
        !waits.any(|wait| {
            [wait.cpu, wait.ran_on].contains(&cpu) && length(&overlap(&wait.span, span)) > 0
        })
    };
    let count =
        |span: &Span| it.timeline.interrupts[cpu].iter().filter(|at| span.contains(at)).count();
    let spans = turns.map(|turn| turn.span.start + CALMING..turn.span.end).filter(has_no_waiter);
    spans.map(|span| (span.clone(), count(&span) as f64)).collect()
}

pub fn quiet_cpus(it: &Evidence, eevdf: Option<&Evidence>) -> Vec<Finding> {
    let cpus = || 0..it.scenario.machine.cpus;
    let seconds = |span: &Span| length(span) as f64 / 1e9;
    let theirs = eevdf.iter().flat_map(|eevdf| cpus().flat_map(|cpu| quiet_spans(eevdf, cpu)));
    let usual = theirs.map(|(span, count)| count / seconds(&span)).fold(0.0, f64::max);
    let finding = |cpu: usize, (span, count): (Span, f64)| Finding {
        promise: 7,
        text: format!(
            "CPU {cpu} took {:.0} interrupts a second from {} to {}, and no quiet one over {usual:.0} under EEVDF",
            count / seconds(&span),
            in_ms(span.start),
            in_ms(span.end)
        ),
        place: Some((cpu, span.end - 1)),
        excess: count / (usual * seconds(&span) + CHORES),
    };
    cpus()
        .flat_map(|cpu| quiet_spans(it, cpu).into_iter().map(move |it| finding(cpu, it)))
        .collect()
}
