// SPDX-License-Identifier: GPL-2.0-only
//! `cpu.weight` and `cpu.idle`, and the size of the tree.

use std::io::{Read, Write, pipe};
use std::slice::from_ref;
use std::thread::sleep;

use anyhow::Result;
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::wait_for;
use scx_now_bench::task::{
    Crowd, Policy, THIS, Task, ms, now, sleep_until, switches, us, usage, work,
};
use scx_now_bench::workloads::shares::{self, SPAN, Watchers, settled};
use scx_now_bench::workloads::{WARM_UP, latency::Periodic};

use crate::harness::{Test, expect, expect_near, n, totals};
use crate::latency::timer_median;
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, weights_multiply_down_a_kubernetes_tree).and_eevdf(),
    test!(Eight, an_unused_share_goes_to_the_siblings).and_eevdf(),
    test!(Eight, a_new_weight_and_a_move_take_effect_in_100_ms).and_eevdf(),
    test!(Eight, tasks_that_take_turns_get_one_groups_share).on(4).and_eevdf(),
    test!(Counted, hopping_between_cgroups_earns_nothing).and_eevdf(),
    test!(Eight, cpu_idle_gets_next_to_nothing_and_is_preempted).and_eevdf(),
    test!(Eight, a_lone_task_has_all_of_its_groups_share).on(1),
    test!(Eight, a_waiter_whose_share_has_changed_is_picked_at_once).on(1),
    test!(Eight, a_light_task_is_quick_in_any_group),
    test!(Eight, a_few_hogs_get_as_much_as_many).and_eevdf(),
    test!(Eight, weight_300_gets_three_times_100).and_eevdf().and_rt(),
    test!(Parallel, five_thousand_cgroups_come_and_go).long(),
    test!(TwoCaches, weight_300_gets_three_times_100),
];

fn weighted(parent: &Cgroup, name: &str, weight: u32) -> Result<Cgroup> {
    parent.child(name)?.with("cpu.weight", weight)
}

fn a_few_hogs_get_as_much_as_many() -> Result<()> {
    let top = Cgroup::top()?;
    let (few, many) = (top.child("few")?, top.child("many")?);
    let [few, many] = settled([&few.hogs(n())?, &many.hogs(8 * n())?])?;
    expect("percent", 100.0 * few / (few + many), 46.0..=54.0)
}

fn weight_300_gets_three_times_100() -> Result<()> {
    expect_near("ratio", shares::weight()?["ratio"], 3.0, 0.1)
}

fn weights_multiply_down_a_kubernetes_tree() -> Result<()> {
    let top = Cgroup::top()?;
    let (system, pods) = (weighted(&top, "system", 100)?, weighted(&top, "kubepods", 400)?);
    let (guaranteed, burstable) =
        (weighted(&pods, "guaranteed", 50)?, weighted(&pods, "burstable", 150)?);
    let (other, pod) = (weighted(&burstable, "other", 20)?, weighted(&burstable, "pod", 60)?);
    let (sidecar, app) = (weighted(&pod, "sidecar", 100)?, weighted(&pod, "app", 200)?);
    let hogs = [
        system.hogs(n())?,
        guaranteed.hogs(3 * n())?,
        other.hogs(n())?,
        sidecar.hogs(2 * n())?,
        app.hogs(n())?,
    ];
    sleep(WARM_UP);
    let used = usage(ms(3000), hogs.each_ref().map(|hogs| &hogs[..]))?;
    for (part, goal) in used.iter().zip([0.2, 0.2, 0.15, 0.15, 0.3]) {
        expect_near("part", part / n() as f64, goal, 0.08)?;
    }
    Ok(())
}

fn an_unused_share_goes_to_the_siblings() -> Result<()> {
    let top = Cgroup::top()?;
    let (left, right) = (top.child("left")?, top.child("right")?);
    let (busy, capped, light) =
        (left.child("busy")?, left.child("capped")?, weighted(&left, "light", 1000)?);
    capped.set("cpu.max", "5000 100000")?;
    let _light = light.inside(|| Periodic::timer(ms(20)))?;
    let [busy, capped, right] = settled([&busy.hogs(n())?, &capped.hogs(n())?, &right.hogs(n())?])?;
    expect_near("left over right", (busy + capped) / right, 1.0, 0.12)
}

fn a_new_weight_and_a_move_take_effect_in_100_ms() -> Result<()> {
    let top = Cgroup::top()?;
    let (first, second) = (weighted(&top, "first", 1)?, weighted(&top, "second", 100)?);
    let (a, b) = (first.hogs(2 * n())?, second.hogs(2 * n())?);
    sleep(WARM_UP);
    first.set("cpu.weight", 300)?;
    sleep(ms(100));
    expect("after the change", usage(ms(400), [&a])?[0] / n() as f64, 0.65..=0.85)?;
    b[..n()].iter().try_for_each(|hog| first.add(hog))?;
    a.iter().try_for_each(|hog| second.add(hog))?;
    sleep(ms(100));
    expect("after the move", usage(ms(400), [&b[..n()]])?[0] / n() as f64, 0.65..=0.85)
}

/// Each ring has one task that is runnable, and all the others earn credit meanwhile.
fn tasks_that_take_turns_get_one_groups_share() -> Result<()> {
    let top = Cgroup::top()?;
    let (ring, plain) = (top.child("ring")?, top.child("plain")?);
    let pipes = (0..8 * n()).map(|_| pipe()).collect::<Result<Vec<_>, _>>()?;
    let rings = n();
    let member = |i: usize| {
        Task::spawn(|| {
            loop {
                (&pipes[i].0).read_exact(&mut [0])?;
                work(us(400));
                (&pipes[(i + rings) % pipes.len()].1).write_all(&[0])?;
            }
        })
    };
    let members = ring.inside(|| Crowd::of(pipes.len(), member))?;
    pipes[..rings].iter().try_for_each(|pipe| (&pipe.1).write_all(&[0]))?;
    let hog = plain.hogs(n())?;
    sleep(WARM_UP);
    let [ring, hog] = usage(3 * SPAN, [&members, &hog])?;
    expect_near("ratio", ring / hog, 1.0, 0.1)
}

fn hopping_between_cgroups_earns_nothing() -> Result<()> {
    let top = Cgroup::top()?;
    let homes = [top.child("a")?, top.child("b")?];
    let plain = top.child("plain")?;
    let mut next = homes.iter().cycle();
    let hopper = Task::hog()?;
    // A move sleeps in the kernel, so a task that moved itself would not ask for its whole share.
    let mover = Task::repeat(|| {
        let _ = next.next().map(|home| home.add(&hopper));
        sleep(ms(5));
    })?;
    mover.set_policy(Policy::Fifo(1))?;
    let [hopper, hog] = settled([from_ref(&hopper), &plain.hogs(n())?])?;
    expect_near("gain", hopper / hog, 1.0, 0.1)
}

pub fn check_idle_group(top: &Cgroup, idle: &Cgroup) -> Result<()> {
    let normal = top.child("normal")?;
    let background = idle.hogs(n())?;
    sleep(ms(50));
    expect("median", normal.inside(|| timer_median(&[0]))?, ..500.0)?;
    let [background, hog] = settled([&background, &normal.hogs(n())?])?;
    expect("percent", 100.0 * background / (background + hog), ..=1.0)
}

fn cpu_idle_gets_next_to_nothing_and_is_preempted() -> Result<()> {
    let top = Cgroup::top()?;
    let idle = top.child("idle")?.with("cpu.idle", 1)?;
    check_idle_group(&top, &idle)?;
    idle.set("cpu.idle", 0)?;
    let normal = top.child("normal")?;
    let [a, b] = settled([&idle.hogs(n())?, &normal.hogs(n())?])?;
    expect_near("once cleared", a / b, 1.0, 0.1)
}

fn a_light_task_is_quick_in_any_group() -> Result<()> {
    let top = Cgroup::top()?;
    let (crowded, empty) = (top.child("crowded")?, top.child("empty")?);
    let _hogs = crowded.hogs(8 * n())?;
    for group in [&empty, &crowded] {
        let timer = group.inside(|| Periodic::timer(ms(5)))?;
        expect("p99", timer.measure(200)?["p99"], ..500.0)?;
    }
    Ok(())
}

/// A line of cgroups below `top`. The deepest comes last.
pub fn nest(top: &Cgroup, depth: usize) -> Result<Vec<Cgroup>> {
    let mut line = vec![top.child("deep")?];
    while line.len() < depth {
        line.push(line[line.len() - 1].child("d")?);
    }
    Ok(line)
}

fn five_thousand_cgroups_come_and_go() -> Result<()> {
    // Making them takes seconds, for which a real-time process would starve a CPU's kernel threads.
    THIS.set_policy(Policy::Nice(0))?;
    sleep(ms(1000));
    let before = totals()?.cgroups;
    {
        let top = Cgroup::top()?;
        let line = nest(&top, 15)?;
        let _many =
            (0..5000).map(|i| line[i % 14].child(i.to_string())).collect::<Result<Vec<_>>>()?;
        expect("tracked", totals()?.cgroups as f64, 5016.0..)?;
        let hogs = line[14].inside(|| Watchers::start(4))?;
        let (start, mover) = (now(), Task::hog()?);
        for i in 0..500 {
            let passing = top.child("passing")?;
            passing.add(&mover)?;
            line[14].add(&mover)?;
            sleep_until(start + ms(10) * i);
        }
        expect("longest wait", hogs.longest_wait().as_secs_f64(), ..1.0)?;
    }
    wait_for(ms(60_000), || totals().is_ok_and(|stats| stats.cgroups <= before));
    expect("left", totals()?.cgroups as f64, ..=before as f64)
}

/// It asks for 45% of a CPU, beside a group of the same weight, and sleeps for the rest.
fn a_lone_task_has_all_of_its_groups_share() -> Result<()> {
    let top = Cgroup::top()?;
    let (service, batch) = (top.child("service")?, top.child("batch")?);
    let _hogs = batch.hogs(2)?;
    let task = service.inside(|| Periodic::working(ms(10), us(4500)))?;
    expect("p50", task.measure(100)?["p50"], ..4700.0)
}

/// Each job changes the hog's share, and so its place in the queue. A pick that missed it for that
/// would go by way of the idle task, for a third switch. The kernel's threads add under one.
fn a_waiter_whose_share_has_changed_is_picked_at_once() -> Result<()> {
    let group = Cgroup::top()?;
    let _hog = group.hogs(1)?;
    let task = group.inside(|| Periodic::working(ms(20), us(5000)))?;
    sleep(WARM_UP);
    let before = switches()?;
    sleep(ms(2000));
    drop(task);
    expect("switches a job", (switches()? - before) / 100.0, 2.0..3.5)
}
