// SPDX-License-Identifier: GPL-2.0-only
//! Promises 4 and 5, on how much a task and a cgroup get.

use std::ops::Range;

use scx_now_bench::generated::{BIN, Lock, Shape};

use super::{Evidence, Finding, SETTLED, World, in_ms};
use crate::arithmetic;
use crate::scenario::{Group, PERIOD_US, is_within};
use crate::timeline::{Span, Turn, length, overlap};

const BIN_NS: i64 = BIN.as_nanos() as i64;
const BINS_A_SECOND: usize = 10;
const BUSY_TASKS_PART: f64 = 0.85;
const WEIGHT_ERROR: f64 = 0.1;
const QUOTA_ERROR: f64 = 0.05;
/// Of the machine. A group that is due next to nothing is still helped out of the kernel, and is
/// rescued from waits of a second.
const LEAST_ERROR: f64 = 0.0125;

fn span_of(bins: &Range<usize>) -> Span {
    bins.start as i64 * BIN_NS..bins.end as i64 * BIN_NS
}

/// Every span of so many bins.
fn windows(it: &Evidence, bins: usize) -> impl Iterator<Item = Range<usize>> {
    let (first, last) = ((SETTLED / BIN_NS) as usize, (it.end / BIN_NS) as usize);
    (first + bins..=last).map(move |end| end - bins..end)
}

fn capacity(it: &Evidence, world: &World, span: &Span) -> Vec<f64> {
    let mut capacity = it.capacity(span);
    world.offline.inspect(|&cpu| capacity[cpu] = 0.0);
    capacity
}

/// A group under a quota runs in bursts, and a task cannot save up the CPUs that it leaves between
/// them. So each program is due the less of what it would be with and without the quotas, other
/// than that of the group called `own`.
pub fn least_due(
    it: &Evidence,
    world: &World,
    threads: &[usize],
    span: &Span,
    own: &str,
) -> Vec<f64> {
    let (capacity, mut free) = (capacity(it, world, span), world.settings.clone());
    free.groups.iter_mut().filter(|group| group.name != own).for_each(|group| group.quota = None);
    // A sleeper leaves its group's weight to the other members, who may be on other CPUs than it.
    let sleepers = it.programs().filter(|&index| it.timeline.runnable(index, span).0 == 0);
    let mut least = vec![f64::INFINITY; threads.len()];
    for asleep in sleepers.map(Some).chain([None]) {
        let mut threads = threads.to_vec();
        asleep.inspect(|&index| threads[index] = 0);
        for settings in [&world.settings, &free] {
            let due = arithmetic::due(settings, &threads, &capacity).into_iter().enumerate();
            due.filter(|it| Some(it.0) != asleep)
                .for_each(|(i, due)| least[i] = least[i].min(due.0));
        }
    }
    least
}

/// Turns do not end with the span, so any task may be ahead or behind by the longest slice.
fn longest_slice(it: &Evidence, world: &World) -> f64 {
    world.settings.programs.iter().map(|program| it.slice_of(program)).max().unwrap_or(0) as f64
}

fn was_busy(it: &Evidence, program: usize, span: &Span) -> bool {
    let spans = it.timeline.threads_of(program).flat_map(|thread| &thread.runnable);
    let runnable: i64 = spans.map(|own| length(&overlap(own, span))).sum();
    runnable >= it.scenario.programs[program].threads as i64 * length(span) * 49 / 50
}

/// The least that one busy thread of a program may have had in a span, and what it was due.
fn threads_due(it: &Evidence, index: usize, threads: &[usize], span: &Span) -> Option<(f64, f64)> {
    let bounds = it.worlds(span).into_iter().map(|world| {
        let exempt = world.has_quota(index)
            || (it.scenario.machine.smt && world.settings.is_idle_work(world.program(index)));
        let due = least_due(it, &world, threads, span, "")[index] / threads[index] as f64;
        let due = if exempt { 0.0 } else { due * length(span) as f64 };
        (BUSY_TASKS_PART * due - longest_slice(it, &world), due)
    });
    bounds.min_by(|a, b| a.0.total_cmp(&b.0))
}

/// Each program in each second.
fn seconds(it: &Evidence) -> impl Iterator<Item = (usize, Range<usize>)> {
    it.programs().flat_map(|index| windows(it, BINS_A_SECOND).map(move |bins| (index, bins)))
}

pub fn busy_tasks(it: &Evidence) -> Vec<Finding> {
    let check = |(index, bins): (usize, Range<usize>)| {
        let (span, program) = (span_of(&bins), &it.scenario.programs[index]);
        (program.shape == Shape::Hogs && was_busy(it, index, &span)).then_some(())?;
        let (least, due) = threads_due(it, index, &it.most_runnable(&span), &span)?;
        let work =
            it.notes.counts[index].work_ns.iter().map(|own| own[bins.clone()].iter().sum::<u64>());
        let work = work.min()?;
        let cpus = 0..it.scenario.machine.cpus;
        let ran = |tid| {
            cpus.clone().map(|cpu| it.timeline.time_in(cpu, &span, |t| t.tid == tid)).sum::<i64>()
        };
        let thread = it.timeline.threads_of(index).min_by_key(|thread| ran(thread.name.tid))?;
        let waits = thread.waits.iter().filter(|wait| length(&overlap(&wait.span, &span)) > 0);
        let wait = waits.max_by_key(|wait| length(&wait.span));
        Some(Finding {
            promise: 4,
            text: format!(
                "{} did {} of work in the second from {}, and was due {}",
                thread.name,
                in_ms(work as i64),
                in_ms(span.start),
                in_ms(due as i64)
            ),
            place: wait.map(|wait| (wait.cpu, wait.span.end)),
            excess: least / work.max(1) as f64,
        })
    };
    seconds(it).filter_map(check).collect()
}

/// Tasks that relieve each other, as in a script or a ring, are due as much as the busy tasks that
/// they amount to. Those that wait by yielding give their share away.
pub fn busy_programs(it: &Evidence) -> Vec<Finding> {
    let check = |(index, bins): (usize, Range<usize>)| {
        let (span, program) = (span_of(&bins), &it.scenario.programs[index]);
        let mut threads = it.most_runnable(&span);
        threads[index] = it.timeline.mostly_runnable(index, &span);
        (program.shape != Shape::Hogs && program.lock != Lock::Yield && threads[index] > 0)
            .then_some(())?;
        let (least, due) = threads_due(it, index, &threads, &span)?;
        let is_own = |turn: &Turn| it.timeline.program_of(turn) == Some(index);
        let time_on = |cpu| it.timeline.time_in(cpu, &span, is_own);
        let cpus = 0..it.scenario.machine.cpus;
        let ran = cpus.clone().map(time_on).sum::<i64>();
        Some(Finding {
            promise: 4,
            text: format!(
                "{} always had {} runnable, ran for {} in the second from {}, and was due {}",
                program.name,
                threads[index],
                in_ms(ran),
                in_ms(span.start),
                in_ms(due as i64 * threads[index] as i64)
            ),
            place: cpus.max_by_key(|&cpu| time_on(cpu)).map(|cpu| (cpu, span.end)),
            excess: least * threads[index] as f64 / ran.max(1) as f64,
        })
    };
    seconds(it).filter_map(check).collect()
}

/// What a group may have had in a span, in nanoseconds.
struct Bounds {
    least: f64,
    most: f64,
    most_work: f64,
}

fn bounds(it: &Evidence, world: &World, name: &str, span: &Span) -> Option<Bounds> {
    let settings = &world.settings;
    let Group { quota, .. } = settings.groups.iter().find(|group| group.name == name)?;
    let is_own = |index: usize| is_within(&world.program(index).group, name);
    let counts = |own_most: bool| {
        let mut threads = vec![0; settings.programs.len()];
        for index in it.programs() {
            let (least, most) = it.timeline.runnable(index, span);
            // A neighbour under a quota may leave its share unused at any moment.
            let least = if !is_own(index) && world.has_quota(index) { 0 } else { least };
            threads[index] = if is_own(index) == own_most { most } else { least };
        }
        threads
    };
    let (whole, slices) = (length(span) as f64, longest_slice(it, world));
    let total =
        |due: Vec<f64>| it.programs().filter(|&i| is_own(i)).map(|i| due[i]).sum::<f64>() * whole;
    let cpus = settings.machine.cpus as f64;
    let least = total(least_due(it, world, &counts(false), span, name));
    // A neighbour that wakes may take its group's weight to CPUs where that is of no use.
    let most = [counts(true), it.most_runnable(span)].map(|threads| {
        let due = arithmetic::due(settings, &threads, &capacity(it, world, span));
        total(due.iter().map(|due| due.1).collect())
    });
    let most = most[0].max(most[1]);
    let allowed = quota.map_or(f64::INFINITY, |quota| quota * whole);
    // At either end it may have a period's quota in hand, or owe a tick for each CPU.
    let ends = quota.unwrap_or(0.0) * 1000.0 * PERIOD_US as f64 + cpus * it.notes.tick_ns as f64;

    let members = || it.programs().filter(|&index| is_own(index)).map(|index| world.program(index));
    let has_other_quota = settings
        .groups
        .iter()
        .any(|other| other.quota.is_some() && other.name != name && is_within(name, &other.name));
    let exempt =
        has_other_quota || (settings.machine.smt && members().any(|p| settings.is_idle_work(p)));
    let error = if least >= allowed * 0.999 { QUOTA_ERROR } else { WEIGHT_ERROR };
    Some(Bounds {
        least: if exempt { 0.0 } else { least * (1.0 - error) - ends - cpus * slices },
        most: match settings.has_quota(name) {
            true => f64::INFINITY,
            false => most * (1.0 + WEIGHT_ERROR) + cpus * (slices + LEAST_ERROR * whole),
        },
        most_work: allowed * (1.0 + QUOTA_ERROR) + ends,
    })
}

/// Weights are checked by the time that the trace shows, which includes system calls.
fn check_group(it: &Evidence, name: &str, bins: &Range<usize>) -> Option<Finding> {
    let (span, cpus) = (span_of(bins), 0..it.scenario.machine.cpus);
    let worlds = it.worlds(&span);
    let members = |world: &World| {
        Vec::from_iter(it.programs().filter(|&index| is_within(&world.program(index).group, name)))
    };
    let own = members(&worlds[0]);
    worlds.iter().all(|world| members(world) == own).then_some(())?;
    let all = worlds.iter().map(|world| bounds(it, world, name, &span));
    let Bounds { least, most, most_work } = all.flatten().reduce(|a, b| Bounds {
        least: a.least.min(b.least),
        most: a.most.max(b.most),
        most_work: a.most_work.max(b.most_work),
    })?;
    let time_on = |cpu, span: &Span| {
        it.timeline.time_in(cpu, span, |turn| {
            it.timeline.program_of(turn).is_some_and(|p| own.contains(&p))
        })
    };
    let ran = cpus.clone().map(|cpu| time_on(cpu, &span)).sum::<i64>() as f64;
    let threads = own.iter().flat_map(|&index| &it.notes.counts[index].work_ns);
    let work = threads.flat_map(|thread| &thread[bins.clone()]).sum::<u64>() as f64;
    // A long system call is let finish, and what it has overspent by the start is paid in the span.
    let overspent = |group: &Group| {
        let is_in = |p| is_within(&worlds[0].program(p).group, &group.name);
        let is_own = |turn: &Turn| it.timeline.program_of(turn).is_some_and(is_in);
        let before = cpus.clone().map(|cpu| it.timeline.time_in(cpu, &(0..span.start), is_own));
        Some(before.sum::<i64>() as f64 - group.quota? * span.start as f64)
    };
    let groups = worlds.iter().flat_map(|world| &world.settings.groups);
    let groups = groups.filter(|group| is_within(&group.name, name));
    let least = least - groups.filter_map(overspent).fold(0.0, f64::max);
    let (excess, what, got, bound) = [
        (least / ran.max(1.0), "ran for", ran, least),
        (ran / most, "ran for", ran, most),
        (work / most_work, "did the work of", work, most_work),
    ]
    .into_iter()
    .max_by(|a, b| a.0.total_cmp(&b.0))?;
    let [got, bound] = [got, bound].map(|ns| ns / length(&span) as f64);
    let (from, to) = (in_ms(span.start), in_ms(span.end));
    Some(Finding {
        promise: 5,
        text: format!(
            "group {name} {what} {got:.3} CPUs from {from} to {to}, where the bound is {bound:.3}"
        ),
        place: cpus.max_by_key(|&cpu| time_on(cpu, &span)).map(|cpu| (cpu, span.end)),
        excess,
    })
}

pub fn groups(it: &Evidence) -> Vec<Finding> {
    let spans = windows(it, 2 * BINS_A_SECOND).chain(windows(it, BINS_A_SECOND).last());
    let cases =
        spans.flat_map(|bins| it.scenario.groups.iter().map(move |group| (group, bins.clone())));
    cases.filter_map(|(group, bins)| check_group(it, &group.name, &bins)).collect()
}
