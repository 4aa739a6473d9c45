// SPDX-License-Identifier: GPL-2.0-only
//! Tasks stay put, and there is no cliff past the share.

use std::slice::from_ref;
use std::thread::sleep;

use anyhow::Result;
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::generated::trial::{Neighbour, Trial};
use scx_now_bench::moves::Moves;
use scx_now_bench::task::{Board, Crowd, Policy, THIS, Task, cpus, ms, us, work};
use scx_now_bench::workloads::latency::{FRAME_PERIOD, Periodic};
use scx_now_bench::workloads::messages::Line;
use scx_now_bench::workloads::{desktop, parallel, rate};

use crate::harness::{Test, expect, n};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, partners_stay_put).on(4),
    test!(Eight, hogs_stay_put_beside_visitors),
    test!(TwoCaches, hogs_stay_put_beside_visitors),
    test!(Eight, a_hog_stays_put_through_short_interruptions).on(4),
    test!(Eight, a_wait_does_not_grow_with_the_slices_of_others).on(4),
    test!(Eight, a_frame_that_yields_is_on_time).on(4),
    test!(Eight, a_frame_that_changes_its_affinity_is_on_time).on(4),
    test!(Eight, spinning_threads_take_short_turns).on(4),
    test!(Eight, a_confined_crowd_costs_other_cpus_nothing),
    test!(Eight, calls_are_quick_beside_a_light_crowd).on(4).once(),
    test!(Eight, a_pipeline_leaves_its_slowest_stage_in_peace).on(4),
    test!(Slow, turns_are_shorter_on_a_small_machine),
];

fn partners_stay_put() -> Result<()> {
    expect("moves in 100 wake-ups", parallel::pairs()?["moves"], ..5.0)
}

fn hogs_stay_put_beside_visitors() -> Result<()> {
    expect("a hog's moves a second", parallel::warm()?["moves"], ..=2.0)
}

/// The others look for work each time that they go idle, and the crowd's queues are full of it.
fn a_confined_crowd_costs_other_cpus_nothing() -> Result<()> {
    let naps = Board::new(1)?;
    let nap = || {
        sleep(us(50));
        naps.add(0, 1);
    };
    let _nappers = Crowd::of(4, |cpu| Task::repeat(nap)?.on(&[cpu]))?;
    let alone = rate(&naps, ms(30))?;
    let _crowd = Crowd::of(300, |_| Task::hog()?.on(&[6, 7]))?;
    sleep(ms(50));
    expect("their rate over that without it", rate(&naps, ms(30))? / alone, 0.9..)
}

/// A CPU whose caller has just gone to sleep is far lighter than the rest, and looks at their queues.
fn calls_are_quick_beside_a_light_crowd() -> Result<()> {
    let (top, calls) = (Cgroup::top()?, Board::new(1)?);
    let (service, batch) = (top.child("service")?, top.child("batch")?.with("cpu.weight", 5)?);
    let (line, job) = (Line::new()?, || work(us(50)));
    let _pair = service.inside(|| {
        let server = line.serve(|| {
            job();
            Ok(())
        })?;
        let client = Task::repeat(|| {
            job();
            calls.add(0, line.call().is_ok().into());
        })?;
        Ok([server, client])
    })?;
    let alone = rate(&calls, ms(30))?;
    let _crowd = batch.hogs(400)?;
    sleep(ms(300));
    expect("their rate over that without it", rate(&calls, ms(100))? / alone, 0.6..)
}

/// Its last stage has one thread, which never sleeps, and only ever wakes the stage before it.
fn a_pipeline_leaves_its_slowest_stage_in_peace() -> Result<()> {
    let pipeline = Trial::fixed("shape=pipeline threads=10 work=21 width=20", Neighbour::None)?;
    let item = 6 * us(21);
    expect("CPUs' worth of work", pipeline.run()?["rate"] * item.as_secs_f64(), 3.1..)
}

/// A visitor that is bound to the hog's CPU, as a kworker is. The other CPUs are idle.
fn a_hog_stays_put_through_short_interruptions() -> Result<()> {
    THIS.pin(&[0])?;
    let (hog, visitor) = (Task::hog()?.on(&[1])?, Periodic::timer(ms(3))?);
    visitor.task.pin(&[1])?;
    sleep(ms(100));
    hog.pin(&[1, 2, 3])?;
    let ((), [moves, _]) = Moves::of(from_ref(&hog))?.during(|| {
        sleep(ms(500));
        Ok(())
    })?;
    expect("moves", moves, ..=0.0)
}

/// The share is a third, and the task asks for a tenth more. The hogs' slices are 100 ms.
fn a_wait_does_not_grow_with_the_slices_of_others() -> Result<()> {
    let slice = Policy::Slice(ms(100));
    let _hogs = Crowd::of(2 * n(), |i| Task::hog()?.on(&[i / 2])?.with(slice))?;
    expect("p99", Periodic::working(ms(3), us(1100))?.measure(1000)?["p99"], ..10_000.0)
}

fn a_frame_that_yields_is_on_time() -> Result<()> {
    [0, 19].into_iter().try_for_each(|nice| expect("p99", desktop::wine(nice)?["p99"], ..2500.0))
}

fn a_frame_that_changes_its_affinity_is_on_time() -> Result<()> {
    let (_hogs, all) = (Crowd::hogs(2 * n())?, cpus());
    let frame = Periodic::start(FRAME_PERIOD, || {
        all.iter().try_for_each(|&cpu| THIS.pin(&[cpu]).map(|()| work(us(500))))?;
        THIS.pin(&all)
    })?;
    expect("p99", frame.measure(100)?["p99"], ..3000.0)
}

/// A step takes a slice of 3 ms. With slices of 20 ms there would be 50 to 100 a second.
fn spinning_threads_take_short_turns() -> Result<()> {
    expect("steps a second", parallel::spin()?["rate"], 280.0..)
}

fn turns_are_shorter_on_a_small_machine() -> Result<()> {
    expect("steps a second", parallel::spin()?["rate"], 370.0..)
}
