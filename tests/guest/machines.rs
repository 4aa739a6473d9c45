// SPDX-License-Identifier: GPL-2.0-only
//! Topology, hotplug, suspend, the tick, and frequency.

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::{self, Scheduler, wait_for};
use scx_now_bench::task::{
    Crowd, Policy, THIS, Task, ms, now, sleep_until, switches, us, usage, usage_of_each,
};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::shares::{Watchers, settled};
use scx_now_bench::workloads::tools::shell;
use scx_now_bench::workloads::{WARM_UP, interrupts};

use crate::harness::{Test, counting, expect, expect_near, n, start, totals};
use crate::latency::timer_median;
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Clocks, speed_requests_are_counted),
    test!(Counted, an_idle_machine_stays_idle).unattached(),
    test!(Parallel, a_known_cpu_goes_and_comes_back),
    test!(Parallel, a_cpu_that_comes_back_takes_irq_work),
    test!(Eight, suspend_and_resume).on(4),
    test!(Eight, partial_takes_only_sched_ext_tasks).with("--partial"),
    test!(TwoCaches, a_known_cpu_goes_and_comes_back).on(2),
    test!(TwoCaches, a_cpu_goes_while_its_waiters_are_rcu_readers),
    test!(Tickless, a_known_cpu_goes_and_comes_back).on(2),
    test!(Tickless, a_lone_task_stops_the_tick).unattached(),
    test!(Tickless, a_second_task_gets_its_turn_in_every_mode).unattached(),
    test!(Tickless, wakees_spare_a_lone_task),
    test!(Tickless, other_work_keeps_off),
    test!(Numa, whole_cores_come_first),
    test!(Numa, a_wakee_leaves_its_node_last),
    test!(Numa, idle_cpus_take_work_from_other_nodes),
    test!(Numa, nice_holds_within_a_crowded_cpuset),
    test!(Sparse, a_new_cpu_restarts_the_scheduler_in_place).unattached(),
];

pub fn set_online(cpu: usize, online: bool) -> Result<()> {
    Ok(fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), u8::from(online).to_string())?)
}

/// 6.12 warns if it stops a CPU's fair server twice in the period after that last had a task.
fn outwait_fair_server() {
    sleep(ms(2000));
}

pub fn cpu_of(task: &Task) -> Result<usize> {
    Ok(task.files()?.stat()?.processor.context("no CPU")? as usize)
}

fn speed_requests_are_counted() -> Result<()> {
    let mean_request = || -> Result<f64> {
        sleep(WARM_UP);
        let (_, stats) = counting(|| usage(ms(500), []))?;
        Ok(stats.speed_sum as f64 / stats.speed_requests as f64)
    };
    let light = Periodic::working(ms(10), us(100))?;
    expect("nearly idle", mean_request()?, 1.0..400.0)?;
    drop(light);
    let _hogs = Crowd::hogs(n())?;
    expect("busy", mean_request()?, 950.0..)
}

/// Each wake-up of an idle machine is two switches.
fn an_idle_machine_stays_idle() -> Result<()> {
    let wakeups = || -> Result<f64> {
        sleep(ms(30_000));
        let before = switches()?;
        sleep(ms(600_000));
        Ok((switches()? - before) / 2.0 / 600.0)
    };
    let eevdf = wakeups()?;
    let _scheduler = Scheduler::start("scx_now")?;
    // The kernel's watchdog, and the deferred chores that it sets off.
    expect("more a second", wakeups()? - eevdf, ..1.0)
}

fn a_known_cpu_goes_and_comes_back() -> Result<()> {
    outwait_fair_server();
    let capped = Cgroup::top()?.with("cpu.max", "5000 100000")?;
    let (hogs, throttled) = (Watchers::start(4)?, capped.hogs(2)?);
    for _ in 0..3 {
        hogs.tasks[0].pin(&[1])?;
        hogs.tasks[1].pin(&[1])?;
        throttled[0].pin(&[1])?;
        sleep(ms(100));
        set_online(1, false)?;
        sleep(ms(100));
        set_online(1, true)?;
    }
    expect("longest wait", hogs.longest_wait().as_secs_f64(), ..3.0)?;
    hogs.tasks.iter().try_for_each(|hog| hog.pin(&[0, 1]))?;
    // A kick that was lost as the CPU went would keep its timers from ever starting again.
    throttled.iter().try_for_each(|hog| hog.pin(&[1]))?;
    // A stall of the host counts as run time, and takes twenty times as long to pay for.
    let runs = || usage(ms(100), [&throttled]).is_ok_and(|[part]| part > 0.002);
    ensure!(wait_for(ms(10_000), runs), "they never ran again");
    let [free, throttled] = usage(ms(1000), [&hogs.tasks, &throttled])?;
    expect("CPUs in use", free, 1.1..)?;
    expect("under the quota", throttled, 0.02..0.1)
}

/// The kernel waits for a grace period after it has stopped asking that CPU for work.
fn a_cpu_goes_while_its_waiters_are_rcu_readers() -> Result<()> {
    let capped = Cgroup::top()?.with("cpu.max", "5000 100000")?;
    let path = "/tmp/..".repeat(500);
    let readers = || Crowd::of(4, |_| Task::repeat(|| drop(fs::metadata(&path))));
    let crowds = [readers()?, capped.inside(readers)?];
    let mut longest = ms(0);
    for _ in 0..4 {
        crowds.iter().flat_map(|crowd| crowd.iter()).try_for_each(|task| task.pin(&[1]))?;
        sleep(ms(50));
        let start = now();
        set_online(1, false)?;
        longest = longest.max(now() - start);
        set_online(1, true)?;
    }
    expect("longest wait", longest.as_secs_f64(), ..2.0)
}

/// Work that a CPU queues for itself as it dies blocks all that follows, a detach included.
fn a_cpu_that_comes_back_takes_irq_work() -> Result<()> {
    outwait_fair_server();
    let capped = Cgroup::top()?.with("cpu.max", "1000 10000")?;
    let (_hogs, throttled) = (Crowd::hogs(2)?, capped.hogs(1)?);
    for round in 0..20 {
        set_online(1, false)?;
        set_online(1, true)?;
        // Throttling kicks the CPU, and a kick is irq_work.
        throttled[0].pin(&[1])?;
        let before = interrupts(&["IWI"], 1)?;
        let taken = || interrupts(&["IWI"], 1).is_ok_and(|count| count > before);
        ensure!(wait_for(ms(5000), taken), "none since round {round}");
    }
    Ok(())
}

/// Goes through all of suspend, with CPUs taken down, short of asking the firmware to sleep.
fn suspend() -> Result<()> {
    shell("echo core > /sys/power/pm_test && echo deep > /sys/power/mem_sleep && echo mem > /sys/power/state").map(drop)
}

fn suspend_and_resume() -> Result<()> {
    let hogs = Crowd::hogs(3)?;
    suspend()?;
    expect("CPUs in use", usage(ms(500), [&hogs])?[0], 1.5..)?;
    expect("median", timer_median(&[0, 1])?, ..2000.0)
}

fn partial_takes_only_sched_ext_tasks() -> Result<()> {
    let timer = Periodic::timer(ms(5))?;
    let (_, stats) = counting(|| timer.measure(50))?;
    expect("wake-ups before", stats.wakeups as f64, ..=0.0)?;
    timer.task.set_policy(Policy::Ext)?;
    let (_, stats) = counting(|| timer.measure(50))?;
    expect("wake-ups after", stats.wakeups as f64, 40.0..)
}

fn a_lone_task_stops_the_tick() -> Result<()> {
    THIS.pin(&[0])?;
    let _hog = Task::hog()?.on(&[1])?;
    let rate = || -> Result<f64> {
        // The kernel has chores on a CPU for a while after it is used.
        sleep(ms(10_000));
        let taken = || interrupts(&["LOC", "RES", "CAL", "IWI"], 1);
        let before = taken()?;
        sleep(ms(10_000));
        Ok((taken()? - before) / 10.0)
    };
    let eevdf = rate()?;
    let _scheduler = start("")?;
    expect("interrupts a second", rate()?, ..=eevdf.max(2.0))?;
    // And again once a visitor has gone.
    timer_median(&[1])?;
    expect("after a visitor", rate()?, ..=eevdf.max(2.0))
}

/// Two timers fire at once on the first CPU, so the second finds no CPU idle.
fn wakees_spare_a_lone_task() -> Result<()> {
    THIS.pin(&[0])?;
    let _hog = Task::hog()?.on(&[1])?;
    let start = now() + ms(300);
    let _timers = Crowd::of(2, |_| {
        let timer = Task::spawn(|| {
            (0..1000).for_each(|period| sleep_until(start + ms(20) * period));
            Ok(())
        });
        timer?.on(&[0, 1])
    })?;
    sleep(ms(1500));
    let before = interrupts(&["RES"], 1)?;
    sleep(ms(1000));
    expect("visits in 50 periods", interrupts(&["RES"], 1)? - before, ..10.0)
}

fn a_second_task_gets_its_turn_in_every_mode() -> Result<()> {
    THIS.pin(&[0])?;
    for mode in ["auto", "immediate", "lazy", "off"] {
        let _scheduler = start(&format!("--preempt {mode}"))?;
        let first = Task::hog()?.on(&[1])?;
        let visitor = Periodic::timer(ms(70))?;
        visitor.task.pin(&[1])?;
        expect(mode, visitor.measure(7)?["p50"], ..25_000.0)?;
        let second = Task::hog()?.on(&[1])?;
        let [first, second] = usage(ms(600), [&[first], &[second]])?;
        expect_near("ratio", second / first, 1.0, 0.35)?;
    }
    Ok(())
}

fn other_work_keeps_off() -> Result<()> {
    THIS.pin(&[1])?;
    let timer = Periodic::timer(ms(5))?;
    timer.task.pin(&[0, 1])?;
    let mut visits = 0.0;
    for _ in 0..30 {
        sleep(ms(17));
        visits += cpu_of(&timer.task)? as f64;
    }
    expect("visits of 30", visits, ..6.0)
}

fn whole_cores_come_first() -> Result<()> {
    let mut spread = 0.0;
    for _ in 0..5 {
        THIS.pin(&[6])?;
        let hogs = Crowd::of(3, |_| {
            let hog = Task::spawn(|| {
                THIS.pin(&[0])?;
                THIS.pin(&[0, 1, 2, 3, 4, 5])?;
                sleep(ms(20));
                loop {
                    scx_now_bench::task::work(ms(100));
                }
            });
            sleep(ms(100));
            hog
        })?;
        let cores = hogs.iter().map(|hog| Ok(cpu_of(hog)? / 2)).collect::<Result<BTreeSet<_>>>()?;
        spread += f64::from(cores.len() == 3);
    }
    expect("rounds of 5 on three cores", spread, 5.0..)
}

/// CPUs 0 to 3 are one node, on which 2 and 3 share a core. Now and then a kernel thread has CPU 3.
fn a_wakee_leaves_its_node_last() -> Result<()> {
    // Its first page faults decide which node is its own.
    THIS.pin(&[0])?;
    let timer = Periodic::timer(ms(5))?;
    THIS.pin(&[7])?;
    let stays_of_20 = || -> Result<f64> {
        let mut stays = 0.0;
        for _ in 0..20 {
            timer.task.pin(&[0])?;
            sleep(ms(21));
            timer.task.pin(&Vec::from_iter(0..7))?;
            sleep(ms(11));
            stays += f64::from(cpu_of(&timer.task)? < 4);
        }
        Ok(stays)
    };
    let _hogs = Crowd::of(3, |cpu| Task::hog()?.on(&[cpu]))?;
    expect("with a thread idle there", stays_of_20()?, 15.0..)?;
    let _last = Task::hog()?.on(&[3])?;
    expect("with its node full", stays_of_20()?, ..=5.0)
}

fn idle_cpus_take_work_from_other_nodes() -> Result<()> {
    let hogs = Crowd::of(4, |_| Task::hog()?.on(&[0]))?;
    sleep(ms(100));
    let (used, stats) = counting(|| {
        hogs.iter().try_for_each(|hog| hog.pin(&[0, 1, 4, 7]))?;
        sleep(ms(500));
        hogs.iter().map(cpu_of).collect::<Result<BTreeSet<_>>>()
    })?;
    expect("stolen", stats.dispatch_stolen as f64, 1.0..)?;
    ensure!(used == [0, 1, 4, 7].into(), "they are on {used:?}");
    Ok(())
}

fn nice_holds_within_a_crowded_cpuset() -> Result<()> {
    let _ahead = Task::hog()?.on(&[3])?.with(Policy::Nice(10))?;
    let hogs = |nice| Crowd::of(3, |_| Task::hog()?.on(&[0, 1])?.with(Policy::Nice(nice)));
    let [a, b] = settled([&hogs(0)?, &hogs(5)?])?;
    expect_near("ratio", a / b, 3.06, 0.2)
}

fn a_new_cpu_restarts_the_scheduler_in_place() -> Result<()> {
    set_online(2, false)?;
    let scheduler = start("")?;
    let attachments = scheduler::attachments();
    set_online(100, true)?;
    ensure!(
        wait_for(ms(60_000), || scheduler.log().matches(" attached: ").count() == 2),
        "{}",
        scheduler.log()
    );
    ensure!(scheduler::attachments() == attachments + 1);

    let hogs = [Task::hog()?.on(&[100])?, Task::hog()?.on(&[100])?];
    let used = usage_of_each(ms(1000), &hogs.each_ref())?;
    expect_near("ratio on the new CPU", used[0] / used[1], 1.0, 0.3)?;
    expect("expiries", totals()?.slice_expiries as f64, 10.0..)
}
