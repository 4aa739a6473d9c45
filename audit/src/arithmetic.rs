// SPDX-License-Identifier: GPL-2.0-only
//! What each program is due, by the arithmetic of the kernel's cgroup-v2.rst.
//!
//! CPU time is poured in at the root, and each group divides it by weight among those of its members
//! that can take more. A program can take no more once each of its threads has a CPU, a quota above
//! it is used up, or all the CPUs that it may use are full.

use scx_now_bench::generated::{Class, Cpus, Program};

use crate::scenario::{Group, Scenario, is_within, parent_of};

const IDLE_WEIGHT: f64 = 3.0;

pub fn thread_weight(program: &Program) -> f64 {
    if program.policy == Class::Idle { IDLE_WEIGHT } else { 1024.0 / 1.25_f64.powi(program.nice) }
}

fn group_weight(group: &Group) -> f64 {
    if group.idle { IDLE_WEIGHT } else { 10.24 * f64::from(group.weight.unwrap_or(100)) }
}

/// The part of what is poured in that goes to each program, if it has so many busy `threads`.
pub fn parts(scenario: &Scenario, threads: &[usize]) -> Vec<f64> {
    let programs = || scenario.programs.iter().zip(threads);
    let is_busy =
        |group: &&Group| programs().any(|(it, &n)| n > 0 && is_within(&it.group, &group.name));
    let load = |name: &str| {
        let own = programs().filter(|(program, _)| program.group == name);
        let below = scenario.groups.iter().filter(|it| parent_of(&it.name) == name).filter(is_busy);
        own.map(|(it, &n)| n as f64 * thread_weight(it)).chain(below.map(group_weight)).sum::<f64>()
    };
    let part = |(program, &count): (&Program, &usize)| {
        let above = scenario.ancestry(&program.group);
        let above: f64 = above.map(|it| group_weight(it) / load(parent_of(&it.name))).product();
        if count == 0 {
            0.0
        } else {
            above * count as f64 * thread_weight(program) / load(&program.group)
        }
    };
    programs().map(part).collect()
}

/// The least and the most CPUs that each program is due. `capacity` is the part of each CPU that is
/// there to be shared.
///
/// cgroup-v2.rst does not say who gets the weight that a member cannot use because of its affinity.
/// It may stay in the group, or go to all tasks alike, as it does under EEVDF.
pub fn due(scenario: &Scenario, threads: &[usize], capacity: &[f64]) -> Vec<(f64, f64)> {
    let is_free =
        |it: &Program| it.policy == Class::Fifo || scenario.cpus_of(it) == scenario.machine.all();
    let fixed = parts(scenario, threads);
    let to_all = |taking: &[usize]| {
        Vec::from_iter(fixed.iter().zip(taking).map(|(part, &n)| part * n.min(1) as f64))
    };
    let kept = pour(scenario, threads, capacity, |taking| parts(scenario, taking));
    let spread = match scenario.programs.iter().all(is_free) {
        true => kept.clone(),
        false => pour(scenario, threads, capacity, to_all),
    };
    kept.into_iter().zip(spread).map(|(a, b)| (a.min(b), a.max(b))).collect()
}

fn pour(
    scenario: &Scenario,
    threads: &[usize],
    capacity: &[f64],
    parts: impl Fn(&[usize]) -> Vec<f64>,
) -> Vec<f64> {
    let those = |wanted: &dyn Fn(&Program) -> bool| -> Vec<usize> {
        (0..threads.len()).filter(|&index| wanted(&scenario.programs[index])).collect()
    };
    // Sets of programs, with the most that each set can have.
    let mut limits = Vec::new();
    for (index, program) in scenario.programs.iter().enumerate() {
        let best = capacity[scenario.cpus_of(program).each()].iter().copied().fold(0.0, f64::max);
        limits.push((vec![index], threads[index] as f64 * best));
    }
    for group in &scenario.groups {
        limits.extend(
            group.quota.map(|quota| (those(&|it| is_within(&it.group, &group.name)), quota)),
        );
    }
    for (first, last) in
        (0..capacity.len()).flat_map(|last| (0..=last).map(move |first| (first, last)))
    {
        let fits = |cpus: Cpus| first <= cpus.first && cpus.last <= last;
        limits.push((those(&|it| fits(scenario.cpus_of(it))), capacity[first..=last].iter().sum()));
    }

    let (mut taking, mut due) = (threads.to_vec(), vec![0.0; threads.len()]);
    loop {
        let parts = parts(&taking);
        let sum =
            |set: &[usize], values: &[f64]| set.iter().map(|&index| values[index]).sum::<f64>();
        let filling = limits.iter().filter(|(set, _)| sum(set, &parts) > 0.0);
        let room =
            filling.map(|(set, most)| (set, (most - sum(set, &due)).max(0.0) / sum(set, &parts)));
        let Some((full, poured)) = room.min_by(|a, b| a.1.total_cmp(&b.1)) else { return due };
        due.iter_mut().zip(parts).for_each(|(due, part)| *due += poured * part);
        full.iter().for_each(|&index| taking[index] = 0);
    }
}
