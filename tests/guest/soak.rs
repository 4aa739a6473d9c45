// SPDX-License-Identifier: GPL-2.0-only
//! `make soak`: random mixes of every kind of load, with random disturbances, for a long time.

use std::any::Any;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nix::sys::signal::Signal;
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::{self, Scheduler};
use scx_now_bench::task::{Crowd, Policy, THIS, Task, cpus, ms, now, work};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::messages::chatter;
use scx_now_bench::workloads::shares::napper;
use scx_now_bench::workloads::tools::shell;

use crate::harness::{OutOfRange, Test, check_kernel_log, expect, start, totals, under_scx_now};
use crate::observe::resident_mb;
use crate::{limits, locks, machines, pressure, stalls, test, weights};

pub const TESTS: &[Test] = &[test!(Soak, soak).unattached()];

const CPUS: usize = 4;

fn some_cpus(random: &mut Rng) -> Vec<usize> {
    let count = random.usize(1..=CPUS);
    random.choose_multiple(0..CPUS, count)
}

fn some_policy(random: &mut Rng) -> Policy {
    match random.u8(..6) {
        0 => Policy::Batch,
        1 => Policy::Idle,
        2 => Policy::Slice(ms(random.u64(1..=100))),
        _ => Policy::Nice(random.i32(-20..20)),
    }
}

fn some_tasks(random: &mut Rng) -> Result<Crowd> {
    let (kind, count) = (random.u8(..12), random.usize(1..25));
    if kind == 0 {
        return chatter(u64::MAX);
    }
    if kind == 4 {
        return Crowd::of(1, |_| weights::crowd(10 * count, now() + ms(1000)));
    }
    if kind == 9 {
        return Crowd::of(1, |_| limits::relay_of_lock_holders(count));
    }
    Crowd::of(count, |_| match kind {
        1 => napper(),
        2 => Task::repeat(|| nix::sched::sched_yield().unwrap_or(())),
        3 => Task::repeat(|| drop(Task::spawn(|| Ok(())).map(Task::join))),
        5 => weights::session(2),
        6 => Task::repeat(|| _ = std::fs::write("/tmp/contended", [0; 1 << 16])),
        7 if count < 5 => locks::boosted_hog(),
        8 => limits::hog_that_catches(Signal::SIGTSTP),
        _ => Task::hog(),
    })
}

/// If the loader does not answer, the error shows what it and all blocked tasks are waiting for.
fn question(loader: &Scheduler, target: &str) -> Result<()> {
    let state = format!(
        "cat /proc/{}/task/*/stat /proc/{0}/task/*/stack; echo w >/proc/sysrq-trigger; dmesg",
        loader.process().0
    );
    let answer = scheduler::ask::<serde_json::Value>(target);
    answer.map(drop).with_context(|| shell(&state).unwrap_or_default())
}

fn disturb(
    random: &mut Rng,
    tasks: &[&Task],
    groups: &[&Cgroup],
    loader: &Scheduler,
) -> Result<()> {
    let (task, group) = (tasks[random.usize(..tasks.len())], groups[random.usize(..groups.len())]);
    match random.u16(..400) {
        0..20 => {
            let signal = [Signal::SIGTSTP, Signal::SIGSTOP, Signal::SIGCHLD][random.usize(..3)];
            task.signal(signal).and_then(|()| task.signal(Signal::SIGCONT))
        }
        20..120 => task.pin(&some_cpus(random)),
        120..220 => task.set_policy(some_policy(random)),
        220..300 => group.add(task),
        300..340 => group.child("passing").map(drop).or(Ok(())),
        // The kernel refuses a weight for an idle group.
        340..365 => group.set("cpu.weight", random.u32(1..=10_000)).or(Ok(())),
        365..372 => group.set("cpu.idle", random.u8(..2)),
        372..384 => group.set("cpu.max", format!("{} 100000", random.u32(1000..200_000))),
        384..392 => group.set("cpu.max", "max"),
        392..396 => {
            let cpu = random.usize(1..CPUS);
            // The kernel refuses to take down the CPU that keeps time.
            machines::set_online(cpu, false)
                .map_or(Ok(()), |()| machines::set_online(cpu, true))?;
            THIS.pin(&Vec::from_iter(0..CPUS))
        }
        396..398 => {
            loader.process().signal(Signal::SIGSTOP)?;
            sleep(ms(200));
            loader.process().signal(Signal::SIGCONT)
        }
        398 => question(loader, "cgroups"),
        _ => question(loader, "waits"),
    }
}

/// A cgroup whose quota stays as it is, while all else is done to it and to its tasks.
struct Capped {
    group: Cgroup,
    cpus: f64,
    since: Duration,
}

impl Capped {
    /// What a group may owe: its overdraft, and a stall of the host on each CPU.
    const OWED_SECONDS: f64 = 0.3;

    fn new(parent: &Cgroup, random: &mut Rng) -> Result<Self> {
        let (quota_us, since) = (random.u32(5000..50_000), now());
        let group = parent.child("capped")?.with("cpu.max", format!("{quota_us} 100000"))?;
        Ok(Self { group, cpus: f64::from(quota_us) / 1e5, since })
    }

    fn check(&self) -> Result<()> {
        let (used, span) = (self.group.cpu_time()?, now() - self.since);
        let (used, span) = (used.as_secs_f64(), span.as_secs_f64());
        let most = self.cpus * (span + 0.1) + Self::OWED_SECONDS;
        ensure!(used <= most, "a quota of {} got {used:.2} s in {span:.2} s", self.cpus);
        Ok(())
    }
}

fn mix(random: &mut Rng, loader: &Scheduler) -> Result<()> {
    let top = Cgroup::top()?;
    let (a, b) = (top.child("a")?, top.child("b")?);
    let (c, d) = (b.child("c")?, b.child("d")?);
    let crowds = (0..random.usize(1..4)).map(|_| some_tasks(random)).collect::<Result<Vec<_>>>()?;
    let tasks: Vec<&Task> = crowds.iter().flat_map(|crowd| crowd.iter()).collect();
    let mut extras: Vec<Box<dyn Any>> = vec![Box::new(Periodic::frame()?)];
    if random.bool() {
        let audio = Periodic::start(ms(20), || {
            work(ms(5));
            Ok(())
        })?;
        audio.task.pin(&[random.usize(..CPUS)])?;
        audio.task.set_policy(Policy::Fifo(10))?;
        extras.push(Box::new(audio));
    }
    top.enable("pids")?;
    top.enable("cpuset")?;
    let capped = Capped::new(&top, random)?;
    capped.group.set("pids.max", 300)?;
    let inmates = if random.u8(..4) == 0 {
        Crowd::of(1, |_| {
            Task::spawn(|| capped.group.add(&THIS).and_then(|()| stalls::fork_storm()?.join()))
        })?
    } else {
        let count = random.usize(1..10);
        let inmates =
            [limits::relay_of_lock_holders(count)?, limits::hog_that_catches(Signal::SIGTSTP)?];
        inmates.iter().try_for_each(|task| capped.group.add(task))?;
        Crowd(inmates.into())
    };
    let end = now() + ms(random.u64(2000..12_000));
    while now() < end {
        disturb(random, &tasks, &[&a, &c, &d], loader)?;
        match random.u8(..8) {
            0 => capped.group.set("cpuset.cpus", format!("0-{}", random.usize(..CPUS)))?,
            _ => inmates.iter().try_for_each(|task| {
                task.signal(Signal::SIGTSTP).and_then(|()| task.signal(Signal::SIGCONT))
            })?,
        }
        sleep(ms(random.u64(..40)));
    }
    capped.check()?;
    capped.group.set("cgroup.kill", 1)
}

fn soak() -> Result<()> {
    let seconds: u64 = std::env::var("SOAK")?.parse()?;
    let mut random = Rng::with_seed(std::env::var("SEED")?.parse()?);
    THIS.pin(&Vec::from_iter(0..CPUS))?;
    ensure!(cpus().len() == CPUS);
    let mut loader = start("--force-heap --metrics 9477 --exit-dump-len 200000")?;
    let (began, attachments) = (now(), scheduler::attachments());
    let (mut early_mb, mut reported) = (0.0, began);

    while now() < began + Duration::from_secs(seconds) {
        // Their own figures mean little with more CPUs than the host has. Survival is the test.
        let result = match random.u8(..16) {
            0 => pressure::hackbench_and_stress_ng(),
            1 => pressure::affinity_and_cpuset_churn(),
            2 => pressure::a_fork_storm_with_little_memory(),
            3 => machines::suspend().and_then(|()| THIS.pin(&Vec::from_iter(0..CPUS))),
            4 => stalls::a_quota_is_served_beside_a_real_time_poller(),
            _ => mix(&mut random, &loader),
        };
        if !under_scx_now() || scheduler::attachments() != attachments {
            let _ = loader.wait(ms(60_000));
            anyhow::bail!(
                "ejected after {:?}:\n{}{}",
                now() - began,
                shell("dmesg")?,
                loader.log()
            );
        }
        result.or_else(|error| if error.is::<OutOfRange>() { Ok(()) } else { Err(error) })?;
        check_kernel_log()?;
        shell("wget -qO- http://127.0.0.1:9477/metrics")?;
        question(&loader, "waits")?;

        let resident = resident_mb(loader.process())?;
        if now() < began + Duration::from_secs(seconds / 3) {
            early_mb = resident;
        }
        if now() > reported + Duration::from_secs(60) {
            let stats = totals()?;
            println!(
                "progress {:.0} s: {} wake-ups, {} rescues, {resident:.1} MB",
                stats.seconds, stats.wakeups, stats.rescues
            );
            reported = now();
        }
    }
    let resident = resident_mb(loader.process())?;
    expect("MB", resident, ..20.0)?;
    expect("MB grown", resident - early_mb, ..1.0)
}
