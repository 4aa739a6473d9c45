// SPDX-License-Identifier: GPL-2.0-only
//! A task under its share runs now. The margins are wide: a slice is 3 ms, and a tick 4 ms.

use std::io::{Read, Write, pipe};
use std::slice::from_ref;
use std::thread::sleep;

use anyhow::Result;
use scx_now::kernel::Features;
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::generated::{Meter, Program, line};
use scx_now_bench::task::{
    Board, Crowd, Policy, THIS, Task, cpus, ms, now, sleep_until, us, usage, work,
};
use scx_now_bench::workloads::latency::{self, Periodic};
use scx_now_bench::workloads::messages::{Line, chatter};
use scx_now_bench::workloads::shares::SPAN;
use scx_now_bench::workloads::{WARM_UP, desktop, reports, throughput};

use crate::harness::{Test, counting, expect, expect_near, n, start};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, a_timer_is_as_quick_as_under_eevdf).unattached(),
    test!(Eight, without_preemption_a_timer_waits_for_the_slice)
        .with("--preempt off -s 20000")
        .on(4)
        .once(),
    test!(Eight, audio_is_far_quicker_than_under_eevdf).unattached().and_rt(),
    test!(Counted, an_interrupt_is_told_from_a_conversation),
    test!(Counted, urgency_follows_a_request_through_processes),
    test!(Eight, a_request_preempts_hogs_that_serve_others).on(4),
    test!(Eight, a_request_is_on_time_though_sleepers_have_emptied_the_pool).on(4),
    test!(Eight, a_frame_has_its_credit_beside_a_closed_loop).on(4),
    test!(Eight, one_pair_does_not_keep_passing_a_frame).on(1),
    test!(Eight, a_frame_is_no_closed_loop_beside_a_crowd).on(4),
    test!(Eight, equal_sleepers_do_not_stop_each_other).on(4),
    test!(Eight, a_timer_of_the_cpu_does_not_cut_an_urgent_turn_short).on(1),
    test!(Eight, a_hog_is_preempted_by_its_own_wakee).on(1),
    test!(Eight, pollers_are_preempted_by_those_that_they_serve).on(4),
    test!(Eight, consumers_on_a_busy_machine_work_in_batches).on(4),
    test!(Eight, a_waker_that_does_not_sleep_gives_way_at_the_tick).on(1),
    test!(Eight, a_timer_over_its_share_waits_for_ticks_and_not_slices).on(1),
    test!(Eight, work_on_an_idle_cpu_leaves_no_debt).on(4),
    test!(Counted, a_timer_soon_recovers_from_forking_a_crowd).and_eevdf(),
    test!(Eight, per_cpu_kernel_threads_run_promptly),
    test!(Counted, the_clock_is_mostly_cached).with("--count-clock"),
];

/// The median latency of a 1 ms timer, in microseconds.
pub fn timer_median(cpus: &[usize]) -> Result<f64> {
    let timer = Periodic::timer(ms(1))?;
    timer.task.pin(cpus)?;
    Ok(timer.measure(300)?["p50"])
}

fn a_timer_soon_recovers_from_forking_a_crowd() -> Result<()> {
    THIS.set_policy(Policy::Nice(0))?;
    let _crowd = chatter(u64::MAX)?;
    let is_late = |_: &u32| {
        let due = now() + ms(10);
        sleep_until(due);
        now() > due + ms(1)
    };
    expect("late of 150", (0..150).filter(is_late).count() as f64, ..15.0)
}

fn a_timer_is_as_quick_as_under_eevdf() -> Result<()> {
    let _hogs = Crowd::hogs(n())?;
    let eevdf = timer_median(&cpus())?;
    let _scheduler = start("")?;
    // The callbacks add as much on any kernel, while EEVDF's own time follows its configuration.
    expect("µs more", timer_median(&cpus())? - eevdf, ..5.0)
}

fn audio_is_far_quicker_than_under_eevdf() -> Result<()> {
    let eevdf = desktop::audio()?["p99"];
    let _scheduler = start("")?;
    expect("p99 over EEVDF's", desktop::audio()?["p99"] / eevdf, ..0.3)
}

fn without_preemption_a_timer_waits_for_the_slice() -> Result<()> {
    let _hogs = Crowd::of(n(), |cpu| Task::hog()?.on(&[cpu]))?;
    expect("median", timer_median(&[0])?, 15_000.0..30_000.0)
}

/// Fails one way or the other if the kernel's interrupt bits have moved.
fn an_interrupt_is_told_from_a_conversation() -> Result<()> {
    let (figures, stats) = counting(throughput::messaging)?;
    expect("switches a message", figures["switches"] / 30_000.0, ..0.3)?;
    expect("preemptions a wake-up", stats.dispatch_preempt as f64 / stats.wakeups as f64, ..0.3)?;
    expect("p99", latency::noisy()?["p99"], ..1000.0)
}

fn urgency_follows_a_request_through_processes() -> Result<()> {
    let _noise = chatter(u64::MAX)?;
    let line = Line::new()?;
    let _server = line.serve(|| Ok(()))?;
    expect("p50", Periodic::start(ms(20), || line.call())?.measure(50)?["p50"], ..1000.0)
}

/// A consumer that preempted for each item would find one at a time.
fn consumers_on_a_busy_machine_work_in_batches() -> Result<()> {
    expect("items a batch", reports::streams(4, 0)?["batch"], 4.0..)?;
    expect("items a batch beside hogs", reports::streams(2, 4)?["batch"], 4.0..)
}

/// Three pollers leave one CPU free, on which all their clients would get about 28 answers a ms.
fn pollers_are_preempted_by_those_that_they_serve() -> Result<()> {
    expect("answers a ms", reports::poller()?["rate"], 36.0..)
}

fn generated(line: &str) -> Result<Task> {
    let program: Program = line::read(line)?;
    Task::spawn(|| program.run(&Meter::new(1, now(), ms(1000))?, &|| ()))
}

/// The p99 of a request that a timer begins, and that passes through two more processes and back.
fn time_a_request() -> Result<f64> {
    let (first, second) = (Line::new()?, Line::new()?);
    let job = || {
        work(us(50));
        Ok(())
    };
    let _servers = [first.serve(|| job().and_then(|()| second.call()))?, second.serve(job)?];
    let request = Periodic::start(us(2900), || first.call())?;
    sleep(ms(100));
    Ok(request.measure(200)?["p99"])
}

fn a_request_preempts_hogs_that_serve_others() -> Result<()> {
    let feeder = |_| {
        let (mut reader, mut writer) = pipe()?;
        let consumer = Task::repeat(|| _ = reader.read(&mut [0; 64]))?;
        let producer = Task::repeat(|| {
            work(us(200));
            _ = writer.write(&[0]);
        })?;
        Ok([producer, consumer])
    };
    let _feeders = (0..n()).map(feeder).collect::<Result<Vec<_>>>()?;
    expect("p99", time_a_request()?, ..1000.0)
}

fn a_request_is_on_time_though_sleepers_have_emptied_the_pool() -> Result<()> {
    let _threads = generated("shape=locks threads=32 work=400 hold=60")?;
    expect("p99", time_a_request()?, ..1000.0)
}

/// Eight pairs take turns, so the frame is due 0.44 of a CPU, and asks for half of that.
fn a_frame_has_its_credit_beside_a_closed_loop() -> Result<()> {
    let _pairs = generated("shape=calls threads=16 work=150 width=1")?;
    let frame = Periodic::working(us(17_100), ms(4))?;
    sleep(ms(100));
    expect("p50", frame.measure(30)?["p50"], ..5000.0)
}

/// Each of the two sleeps for half of the time, so both have credit, as the frame has.
fn one_pair_does_not_keep_passing_a_frame() -> Result<()> {
    let _pair = generated("shape=calls threads=2 work=150 width=1")?;
    let frame = Periodic::working(us(17_100), ms(4))?;
    sleep(ms(100));
    expect("p50", frame.measure(30)?["p50"], ..5000.0)
}

/// The crowd borrows from its own members, beyond what a closed loop may. The frame's steps take 6 ms.
fn a_frame_is_no_closed_loop_beside_a_crowd() -> Result<()> {
    let top = Cgroup::top()?;
    let (own, other) = (top.child("frame")?, top.child("crowd")?);
    let _crowd = other.inside(|| generated("shape=crowd threads=60 work=3000 rest=60000"))?;
    let (line, step) = (Line::new()?, || {
        work(us(1500));
        Ok(())
    });
    let _server = own.inside(|| line.serve(step))?;
    let steps = || (0..2).try_for_each(|_| step().and_then(|()| line.call()));
    let frame = own.inside(|| Periodic::start(us(16_667), steps))?;
    sleep(ms(200));
    expect("mean", frame.measure(90)?["mean"], ..6750.0)
}

fn preemptions(task: &Task) -> Result<u64> {
    Ok(task.files()?.status()?.nonvoluntary_ctxt_switches.unwrap_or(0))
}

/// The light task is not short enough to preempt, but would win a pick. The quota keeps bringing one about.
fn a_timer_of_the_cpu_does_not_cut_an_urgent_turn_short() -> Result<()> {
    let top = Cgroup::top()?;
    let limited = top.child("limited")?.with("cpu.max", "1000 2000")?.with("cpu.weight", 1)?;
    let _hogs = limited.hogs(2)?;
    let long = Periodic::working(us(7100), us(1500))?;
    let _light = Periodic::working(us(3300), us(450))?;
    sleep(ms(200));
    let before = preemptions(&long.task)?;
    sleep(ms(3000));
    expect("preemptions in 420 bursts", (preemptions(&long.task)? - before) as f64, ..12.0)
}

/// Their bursts are alike and they use half of the machine, in the root and then in a cgroup.
fn equal_sleepers_do_not_stop_each_other() -> Result<()> {
    let sleeper = |seed| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        Task::repeat(move || {
            sleep(us(random.u64(..7500)));
            work(us(250));
        })
    };
    let stops = || {
        let sleepers = Crowd::of(8 * n(), sleeper)?;
        let count = || sleepers.iter().map(preemptions).sum::<Result<u64>>();
        sleep(ms(200));
        let before = count()?;
        sleep(ms(1000));
        expect("preemptions in 8000 bursts", (count()? - before) as f64, ..20.0)
    };
    stops()?;
    Cgroup::top()?.child("pool")?.inside(stops)
}

/// Beside four hogs a share is a fifth, and this timer asks for over a quarter.
fn a_timer_over_its_share_waits_for_ticks_and_not_slices() -> Result<()> {
    let _hogs = latency::four_hogs_a_cpu()?;
    let timer = Periodic::start(ms(1), || {
        work(us(200));
        Ok(())
    })?;
    expect("p99", timer.measure(1500)?["p99"], 1000.0..8000.0)?;
    expect_near("share", usage(SPAN, [from_ref(&timer.task)])?[0], 0.2, 0.1)
}

/// A task works alone until most of a slice has gone, and next wakes soon after some hogs have, once their urgency is over.
fn work_on_an_idle_cpu_leaves_no_debt() -> Result<()> {
    let (start, late_us) = (now() + ms(300), Board::new(1)?);
    let _hogs = Crowd::of(3 * n(), |_| {
        Task::spawn(|| {
            sleep_until(start + ms(200));
            loop {
                work(ms(100));
            }
        })
    })?;
    let worker = Task::spawn(|| {
        late_us.set(0, 0);
        sleep_until(start);
        work(ms(135));
        sleep_until(start + ms(240));
        late_us.set(0, (now() - start - ms(240)).as_micros() as u64);
        Ok(())
    })?;
    worker.join()?;
    expect("late by", late_us.get(0) as f64, 1.0..1000.0)
}

/// The mean wait, in microseconds, of a task that a hog wakes after each of these spells of work.
fn wait_behind_waker(before_us: u64, after_us: u64, then_sleep: bool) -> Result<f64> {
    let ((reader, writer), board) = (pipe()?, Board::new(3)?);
    let _wakee = Task::spawn(|| {
        loop {
            (&reader).read_exact(&mut [0])?;
            board.add(1, now().as_micros() as u64 - board.get(0));
            board.add(2, 1);
        }
    })?;
    sleep(ms(50));
    let _waker = Task::spawn(|| {
        loop {
            work(us(before_us));
            board.set(0, now().as_micros() as u64);
            (&writer).write_all(&[0])?;
            work(us(after_us));
            if then_sleep {
                sleep(ms(30));
            }
        }
    })?;
    sleep(ms(1000));
    Ok(board.get(1) as f64 / board.get(2) as f64)
}

fn a_hog_is_preempted_by_its_own_wakee() -> Result<()> {
    expect("mean", wait_behind_waker(2000, 0, false)?, ..400.0)
}

fn a_waker_that_does_not_sleep_gives_way_at_the_tick() -> Result<()> {
    expect("mean", wait_behind_waker(0, 18_000, true)?, ..8000.0)
}

fn per_cpu_kernel_threads_run_promptly() -> Result<()> {
    let _hogs = Crowd::hogs(8 * n())?;
    sleep(WARM_UP);
    let start = now();
    for _ in 0..20 {
        // This waits for a worker on each CPU.
        std::fs::write("/proc/sys/vm/stat_refresh", "1")?;
        sleep(ms(10));
    }
    expect("ms for each", (now() - start).as_secs_f64() * 1e3 / 20.0 - 10.0, ..2.0)
}

fn the_clock_is_mostly_cached() -> Result<()> {
    let (_, stats) = counting(throughput::pipe)?;
    let part = stats.clock_reads as f64 / stats.clock_calls as f64;
    expect(
        "reads a call",
        part,
        if Features::detect().cached_clock { 0.0..=0.1 } else { 1.0..=1.0 },
    )
}
