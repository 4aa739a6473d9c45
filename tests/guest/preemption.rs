// SPDX-License-Identifier: GPL-2.0-only
//! Each way in which a wakee gets a CPU, timed by the wakee. A tick is 1 to 4 ms.

use std::io::{Read, Write, pipe};
use std::thread::sleep;

use anyhow::Result;
use nix::sched::sched_getcpu;
use scx_now::kernel::{Features, preemption_model};
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::task::{Board, Crowd, Policy, Task, cpus, ms, now, us, work};
use scx_now_bench::workloads::latency::{self, Latencies, Periodic};
use scx_now_bench::workloads::{self, Figures, WARM_UP};

use crate::harness::{Test, counting, expect, n, skip_unless};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, a_wakee_takes_an_idle_cpu),
    test!(Eight, a_wakee_takes_its_wakers_cpu),
    test!(Eight, a_wakee_takes_a_remote_cpu_through_the_heap),
    test!(TwoCaches, a_wakee_takes_a_remote_cpu_by_the_scan).on(4),
    test!(Eight, a_timer_takes_a_busy_cpu),
    test!(Eight, a_frame_beside_hogs_is_on_time),
    test!(Eight, a_task_takes_a_cpu_when_its_throttling_ends),
    test!(Eight, immediate_preemption_sends_one_interrupt),
    test!(Eight, the_lazy_fallback_preempts_with_no_interrupt).with("--preempt lazy"),
    test!(Eight, native_lazy_preemption_sends_no_interrupt).with("--preempt lazy"),
    test!(Eight, native_lazy_preemption_is_as_quick_on_this_cpu),
    test!(Eight, a_timer_does_not_wait_for_a_long_system_call),
];

/// In microseconds.
const AT_ONCE: f64 = 100.0;

fn a_hog_on_each_cpu() -> Result<Crowd> {
    Crowd::of(n(), |cpu| Task::hog()?.on(&[cpu]))
}

/// A task on CPU 0 wakes one that may use `allowed`, and works on for longer than a tick. Returns
/// the wakee's waits, with the part of them that ended on CPU 0 as `local`.
fn wake(waker: Policy, allowed: &[usize]) -> Result<Figures> {
    let ((reader, writer), waits, board) = (pipe()?, Latencies::new()?, Board::new(3)?);
    let wakee = Task::spawn(|| {
        loop {
            (&reader).read_exact(&mut [0])?;
            waits.record(now() - us(board.get(2)));
            board.add(sched_getcpu()?.min(1), 1);
        }
    })?;
    wakee.pin(allowed)?;
    let periodic = Periodic::start(us(21_300), || {
        work(ms(1));
        board.set(2, now().as_micros() as u64);
        (&writer).write_all(&[0])?;
        work(ms(5));
        Ok(())
    })?;
    periodic.task.pin(&[0])?;
    periodic.task.set_policy(waker)?;
    sleep(WARM_UP);
    let mut figures = waits.during(|| {
        sleep(ms(1000));
        Ok(())
    })?;
    figures.insert("local".into(), board.get(0) as f64 / (board.get(0) + board.get(1)) as f64);
    Ok(figures)
}

fn a_wakee_takes_an_idle_cpu() -> Result<()> {
    let figures = wake(Policy::Nice(0), &cpus())?;
    expect("local", figures["local"], ..0.1)?;
    expect("longest", figures["max"], ..AT_ONCE)
}

fn a_wakee_takes_its_wakers_cpu() -> Result<()> {
    expect("longest", wake(Policy::Nice(0), &[0])?["max"], ..AT_ONCE)
}

/// The waker is real-time, so only other CPUs have a victim. Returns the heap's hits.
fn remote_preemption() -> Result<f64> {
    let _hogs = a_hog_on_each_cpu()?;
    let (figures, stats) = counting(|| wake(Policy::Fifo(10), &cpus()))?;
    expect("local", figures["local"], ..0.1)?;
    expect("longest", figures["max"], ..AT_ONCE)?;
    Ok(stats.heap_hits as f64)
}

fn a_wakee_takes_a_remote_cpu_through_the_heap() -> Result<()> {
    expect("heap hits", remote_preemption()?, 1.0..)
}

fn a_wakee_takes_a_remote_cpu_by_the_scan() -> Result<()> {
    expect("heap hits", remote_preemption()?, ..=0.0)
}

fn a_timer_takes_a_busy_cpu() -> Result<()> {
    expect("p99", latency::loaded()?["p99"], ..AT_ONCE)
}

/// Several at once, so that all but one have to look for a victim elsewhere.
fn a_frame_beside_hogs_is_on_time() -> Result<()> {
    let _hogs = Crowd::hogs(n() + 1)?;
    let frames =
        (0..3).map(|_| Periodic::working(us(16_667), ms(6))).collect::<Result<Vec<_>>>()?;
    frames.iter().try_for_each(|frame| expect("p50", frame.measure(30)?["p50"], ..6000.0 + AT_ONCE))
}

/// The quota allows 2 ms in every 10, and its task is then far under its share.
fn a_task_takes_a_cpu_when_its_throttling_ends() -> Result<()> {
    let (_hogs, group) = (a_hog_on_each_cpu()?, Cgroup::top()?.with("cpu.max", "2000 10000")?);
    let gaps = Latencies::new()?;
    let _task = group.inside(|| {
        Task::repeat(|| {
            let start = now();
            work(us(200));
            gaps.record(now() - start);
        })
    })?;
    sleep(WARM_UP);
    let figures = gaps.during(|| {
        sleep(ms(1000));
        Ok(())
    })?;
    // A tick of running takes four more to pay for, and the release may take one.
    expect("longest gap", figures["max"], 1000.0..21_000.0)
}

fn immediate_preemption_sends_one_interrupt() -> Result<()> {
    let figures = latency::remote()?;
    expect("interrupts", figures["interrupts"], 0.8..1.3)?;
    expect("p99", figures["p99"], ..AT_ONCE)
}

fn lazy_remote_preemption() -> Result<()> {
    let (figures, stats) = counting(latency::remote)?;
    expect("saved", stats.interrupts_saved as f64 / figures["periods"], 0.8..)?;
    expect("interrupts", figures["interrupts"], ..0.3)?;
    expect("median", figures["p50"], ..4000.0 + AT_ONCE)
}

fn the_lazy_fallback_preempts_with_no_interrupt() -> Result<()> {
    skip_unless(!Features::detect().lazy_preemption, "this kernel needs no fallback")?;
    lazy_remote_preemption()
}

fn needs_native_lazy() -> Result<()> {
    let native = Features::detect().lazy_preemption;
    skip_unless(native, "this kernel has no lazy preemption for sched_ext")
}

fn native_lazy_preemption_sends_no_interrupt() -> Result<()> {
    needs_native_lazy()?;
    lazy_remote_preemption()
}

fn native_lazy_preemption_is_as_quick_on_this_cpu() -> Result<()> {
    needs_native_lazy()?;
    let (figures, stats) = counting(|| wake(Policy::Nice(0), &[0]))?;
    expect("lazy", stats.preempt_lazy as f64, 40.0..)?;
    expect("longest", figures["max"], ..AT_ONCE)?;
    // The per-task override, and the end of a slice, must still take the CPU.
    crate::policies::sched_idle_gets_next_to_nothing()
}

/// A lazy request would be served only at the end of the call, or at the tick.
fn a_timer_does_not_wait_for_a_long_system_call() -> Result<()> {
    let preempts = !matches!(preemption_model().as_deref(), Some("none" | "voluntary"));
    skip_unless(preempts, "this kernel does not preempt a system call")?;
    expect("p99", workloads::run("syscalls")?["p99"], ..AT_ONCE)
}
