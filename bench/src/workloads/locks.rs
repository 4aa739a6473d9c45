// SPDX-License-Identifier: GPL-2.0-only
//! A light task that needs a lock which a task with little claim to a CPU may hold.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::latency::Periodic;
use super::{Figures, Workload};
use crate::cgroup::Cgroup;
use crate::sync::Mutex;
use crate::task::{Crowd, Policy, THIS, Task, cpus, ms, now, us, work};

pub const WORKLOADS: &[Workload] = &[
    ("lock-quota", || in_a_cgroup("cpu.max", "5000 100000")),
    ("lock-nice", || with_policy(Policy::Nice(19))),
    ("mutex", mutex),
];

const SPAN: Duration = ms(2000);

/// Two tasks rewrite a file without end, which holds its inode's lock, and a third writes a little.
/// `hold_back` is given the two. The figure `holders` is their work, in CPUs.
pub fn contend(span: Duration, hold_back: impl Fn(&Task) -> Result<()>) -> Result<Figures> {
    let file: File = tempfile::tempfile_in("/dev/shm")?;
    let _hogs = Crowd::hogs(2 * cpus().len())?;
    let block = vec![1; 256 << 10];
    let holders = Crowd::of(2, |_| Task::repeat_call(|| drop(file.write_all_at(&block, 0))))?;
    holders.iter().try_for_each(hold_back)?;
    let writer = Periodic::start(ms(5), || Ok(file.write_all_at(&[0; 64], 0)?))?;
    thread::sleep(super::WARM_UP);

    let used = || holders.iter().map(|task| task.work_done()).sum::<Duration>();
    let (start, before) = (now(), used());
    let mut figures = writer.watch(|| {
        thread::sleep(span);
        Ok(())
    })?;
    figures.insert("holders".into(), (used() - before).div_duration_f64(now() - start));
    Ok(figures)
}

pub fn in_a_cgroup(file: &str, value: &str) -> Result<Figures> {
    let group = Cgroup::top()?.with(file, value)?;
    contend(SPAN, |task| group.add(task))
}

pub fn with_policy(policy: Policy) -> Result<Figures> {
    contend(SPAN, |task| task.set_policy(policy))
}

/// A nice-19 thread holds a plain mutex half of the time, and a normal one takes it every 5 ms.
pub fn mutex() -> Result<Figures> {
    let _hogs = Crowd::hogs(2 * cpus().len())?;
    let mut started = None;
    let start = || {
        let mutex: &Mutex = Box::leak(Box::new(Mutex::new(libc::PTHREAD_PRIO_NONE)));
        thread::spawn(move || -> Result<()> {
            THIS.set_policy(Policy::Nice(19))?;
            loop {
                mutex.hold(|| work(us(100)));
                work(us(100));
            }
        });
        mutex
    };
    let normal = Periodic::start(ms(5), || {
        started.get_or_insert_with(start).hold(|| work(us(10)));
        Ok(())
    })?;
    normal.measure(600)
}
