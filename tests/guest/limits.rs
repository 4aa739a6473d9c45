// SPDX-License-Identifier: GPL-2.0-only
//! Ways past `cpu.max` and `cpu.idle`: dead cgroups, locks, signals, and trees that are very large.

use std::fs;
use std::io::{Read, Write, pipe};
use std::slice::from_ref;
use std::thread::{self, sleep};

use anyhow::{Context, Result, ensure};
use libbpf_rs::query::MapInfoIter;
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use nix::sys::signal::{SigHandler, Signal, signal};
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::wait_for;
use scx_now_bench::sync::{Mutex, Semaphore};
use scx_now_bench::task::{Crowd, Policy, THIS, Task, exit, ms, now, split, usage, work};
use scx_now_bench::workloads::WARM_UP;
use scx_now_bench::workloads::shares::{Watchers, settled};

use crate::harness::{Test, expect, expect_near, n, start};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, a_sleeper_follows_into_a_cgroup_at_its_old_address).on(2),
    test!(Eight, threads_that_wait_for_each_other_earn_nothing).on(4).and_eevdf(),
    test!(Eight, processes_that_keep_exiting_earn_little).on(4),
    test!(Eight, a_pthread_mutex_takes_no_group_past_its_quota).on(4).and_eevdf(),
    test!(Eight, signals_buy_no_time).on(4),
    test!(Eight, a_quota_holds_a_hundred_levels_down),
    test!(Eight, a_quota_holds_when_there_is_no_room_for_its_cgroup).unattached().once(),
    test!(Eight, a_quota_holds_for_tasks_past_the_limit_at_the_start).unattached().once(),
    test!(Eight, a_quota_holds_among_twenty_thousand_cgroups).long(),
];

fn a_sleeper_follows_into_a_cgroup_at_its_old_address() -> Result<()> {
    let top = Cgroup::top()?;
    let shelter = top.child("shelter")?;
    for _ in 0..4 {
        let ((gate, mut opener), old) = (pipe()?, top.child("old")?);
        let sleeper = old.inside(|| {
            Task::spawn(|| {
                (&gate).read_exact(&mut [0])?;
                work(ms(1_000_000));
                Ok(())
            })
        })?;
        sleep(ms(20));
        shelter.add(&sleeper)?;
        drop(old);
        // The kernel frees it after some grace periods.
        sleep(ms(500));
        let new = top.child("new")?.with("cpu.max", "20000 100000")?;
        new.add(&sleeper)?;
        opener.write_all(&[0])?;
        expect_near("CPUs", settled([from_ref(&sleeper)])?[0], 0.2, 0.1)?;
    }
    Ok(())
}

/// Starts a thread that holds a mutex for so much work, and waits for that mutex.
fn wait_behind_a_new_thread(work_ms: u64) {
    let (mutex, taken) = (Mutex::new(libc::PTHREAD_PRIO_NONE), Semaphore::default());
    thread::scope(|scope| {
        scope.spawn(|| {
            mutex.hold(|| {
                taken.post();
                work(ms(work_ms));
            });
        });
        taken.wait();
        mutex.hold(|| ());
    });
}

fn relay_of_lock_holders(threads: usize) -> Result<Task> {
    scx_now_bench::workloads::parallel::team(threads, || wait_behind_a_new_thread(80))
}

fn earns_little_when_idle(start: impl FnOnce() -> Result<Task>) -> Result<()> {
    let top = Cgroup::top()?;
    let (idle, normal) = (top.child("idle")?.with("cpu.idle", 1)?, top.child("normal")?);
    let (hogs, _task) = (normal.hogs(n())?, idle.inside(start)?);
    sleep(WARM_UP);
    expect("CPUs that the hogs lose", n() as f64 - usage(ms(4000), [&hogs])?[0], ..=0.07)?;
    idle.set("cgroup.kill", 1)
}

fn threads_that_wait_for_each_other_earn_nothing() -> Result<()> {
    earns_little_when_idle(|| relay_of_lock_holders(2 * n()))
}

/// Nobody waits for the children, so nobody takes over their debts.
fn processes_that_keep_exiting_earn_little() -> Result<()> {
    earns_little_when_idle(|| {
        Task::spawn(|| {
            nix::sys::prctl::set_thp_disable(true)?;
            // SAFETY: it installs no handler.
            unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
            loop {
                if split()?.is_none() {
                    let _memory = std::hint::black_box(vec![1u8; 4 << 20]);
                    exit(0);
                }
                sleep(ms(5));
            }
        })
    })
}

fn a_pthread_mutex_takes_no_group_past_its_quota() -> Result<()> {
    let group = Cgroup::top()?.with("cpu.max", "10000 100000")?;
    let neighbour = group.inside(|| Watchers::start(1))?;
    let holder = group.inside(|| Task::repeat(|| wait_behind_a_new_thread(300)))?;
    let used = usage(ms(3000), [from_ref(&holder), &neighbour.tasks])?;
    expect("CPUs", used[0] + used[1], ..0.11)?;
    expect("longest freeze", neighbour.longest_wait().as_secs_f64(), ..=0.15)
}

fn hog_that_catches(caught: Signal) -> Result<Task> {
    extern "C" fn nothing(_: i32) {}
    Task::spawn(|| {
        // SAFETY: the handler touches nothing.
        unsafe { signal(caught, SigHandler::Handler(nothing)) }?;
        work(ms(1_000_000));
        Ok(())
    })
}

fn signals_buy_no_time() -> Result<()> {
    use Signal::*;
    for signals in [&[SIGTSTP][..], &[SIGUSR1], &[SIGSTOP, SIGCONT]] {
        let group = Cgroup::top()?.with("cpu.max", "1000 100000")?;
        let hogs = Crowd::of(10, |_| hog_that_catches(signals[signals.len() - 1]))?;
        sleep(ms(50));
        hogs.iter().try_for_each(|hog| group.add(hog))?;
        let mut next = signals.iter().cycle();
        let sender = Task::repeat(|| {
            next.next().inspect(|&&signal| hogs.iter().for_each(|hog| _ = hog.signal(signal)));
            sleep(ms(5));
        })?;
        sleep(WARM_UP);
        expect(signals[0].as_str(), usage(ms(3000), [&hogs])?[0], ..=0.02)?;
        drop(sender);
    }
    Ok(())
}

fn a_quota_holds_a_hundred_levels_down() -> Result<()> {
    let top = Cgroup::top()?;
    let line = crate::cgroups::nest(&top, 99)?;
    let deepest = line.last().context("no cgroup")?;
    let (hogs, others) = (deepest.hogs(4 * n())?, top.child("plain")?);
    let [deep, plain] = settled([&hogs, &others.hogs(n())?])?;
    // Visits to a hundred groups take up to a tenth of a task's time, in which it does no work.
    expect("ratio", deep / plain, 0.85..=1.1)?;
    deepest.set("cpu.max", "20000 100000")?;
    expect("CPUs", settled([&hogs])?[0], 0.165..=0.21)
}

pub fn map_named(name: &str) -> Result<MapHandle> {
    let map = MapInfoIter::default().filter(|map| map.name == name).last().context("no map")?;
    Ok(MapHandle::from_map_id(map.id)?)
}

/// The table is filled from outside, which is quicker than making that many busy cgroups.
fn a_quota_holds_when_there_is_no_room_for_its_cgroup() -> Result<()> {
    let scheduler = start("")?;
    let (groups, top) = (map_named("groups")?, Cgroup::top()?);
    let (key, junk) = (|n: u64| (1 << 40 | n).to_ne_bytes(), vec![0; groups.value_size() as usize]);
    let filled = (0..).take_while(|&n| groups.update(&key(n), &junk, MapFlags::NO_EXIST).is_ok());
    let filled = filled.count() as u64;

    let capped = |name, limit| top.child(name)?.with("cpu.max", limit);
    let (small, large) = (capped("small", "20000 100000")?, capped("large", "50000 100000")?);
    let hogs = [small.hogs(2)?, large.hogs(2)?];
    let used = settled([&hogs[0], &hogs[1]])?;
    expect("the small one's CPUs", used[0], 0.01..=0.21)?;
    expect("the large one's", used[1], 0.01..=0.52)?;
    let logged = || scheduler.log().contains("warning: there is no room for a cgroup");
    ensure!(wait_for(ms(5000), logged), "{}", scheduler.log());

    (0..filled.min(10)).try_for_each(|n| groups.delete(&key(n)))?;
    let used = settled([&hogs[0], &hogs[1]])?;
    expect_near("with room", used[0], 0.2, 0.1)?;
    expect_near("and", used[1], 0.5, 0.1)
}

fn a_quota_holds_for_tasks_past_the_limit_at_the_start() -> Result<()> {
    const LIMIT: &str = "/proc/sys/kernel/threads-max";
    let (usual, tasks) = (fs::read_to_string(LIMIT)?, procfs::process::all_processes()?.count());
    fs::write(LIMIT, (tasks + 30).to_string())?;
    let scheduler = start("");
    fs::write(LIMIT, usual)?;
    let (_scheduler, group) = (scheduler?, Cgroup::top()?.with("cpu.max", "20000 100000")?);
    let _sleepers = Crowd::of(100, |_| Task::repeat(|| sleep(ms(100_000))))?;
    expect_near("CPUs", settled([&group.hogs(2)?])?[0], 0.2, 0.1)
}

/// A task has run in each of them.
fn a_quota_holds_among_twenty_thousand_cgroups() -> Result<()> {
    THIS.set_policy(Policy::Nice(0))?;
    let (top, began) = (Cgroup::top()?, now());
    let visitor = Task::repeat(|| sleep(ms(1)))?;
    let mut groups = Vec::new();
    for number in 0..20_000 {
        groups.push(top.child(number.to_string())?);
        groups[number].add(&visitor)?;
        sleep(ms(2));
    }
    println!("figure seconds to make them {:.0}", (now() - began).as_secs_f64());
    let last = top.child("last")?.with("cpu.max", "20000 100000")?;
    expect_near("CPUs", settled([&last.hogs(2)?])?[0], 0.2, 0.1)?;
    expect("tracked", crate::harness::totals()?.cgroups as f64, 20_000.0..)
}
