// SPDX-License-Identifier: GPL-2.0-only
//! Placement on unequal cores. QEMU's are all the same, so the loader is shown a made-up sysfs.

use std::path::Path;
use std::thread::sleep;

use anyhow::{Result, ensure};
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::Scheduler;
use scx_now_bench::task::{Crowd, Policy, THIS, Task, ms, take_control};
use scx_now_bench::workloads::WARM_UP;
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::tools::shell;

use crate::fixtures::{self, AMD_RANK, Tree, X3D_MODE};
use crate::harness::{Test, expect};
use crate::machines::{cpu_of, set_online};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Numa, a_ryzen_fills_whole_cores_by_their_ranking).unattached(),
    test!(Numa, an_x3d_follows_its_mode).unattached().once(),
    test!(Numa, a_hybrid_fills_p_cores_then_e_cores_then_siblings).unattached().once(),
    test!(Eight, three_sizes_are_used_by_need_and_by_uclamp).unattached().once(),
];

pub const FAKE: &str = "/tmp/fake";
/// The loader looks at sysfs every two seconds.
pub const NOTICED: std::time::Duration = ms(2300);

pub fn start_on(tree: &Tree, options: &str) -> Result<Scheduler> {
    let _ = std::fs::remove_dir_all(FAKE);
    tree.write(Path::new(FAKE));
    Scheduler::start(&format!("SCX_TIMEOUT_MS=5000 SCX_SYSFS_PREFIX={FAKE} scx_now {options}"))
}

/// Of twenty looks, in how many the tasks' CPUs, in order, were as `right` wants them.
pub fn expect_placed(what: &str, tasks: &[Task], right: impl Fn(&[usize]) -> bool) -> Result<()> {
    // A real-time process would push a task off its CPU by looking.
    THIS.set_policy(Policy::Nice(0))?;
    sleep(WARM_UP);
    let (mut count, mut cpus) = (0.0, Vec::new());
    for _ in 0..20 {
        sleep(ms(13));
        cpus = tasks.iter().map(cpu_of).collect::<Result<_>>()?;
        cpus.sort_unstable();
        count += f64::from(right(&cpus));
    }
    take_control()?;
    expect(what, count, 18.0..).map_err(|error| error.context(format!("last on {cpus:?}")))
}

fn on_cores(cores: &[usize]) -> impl Fn(&[usize]) -> bool {
    move |cpus| cpus.iter().map(|cpu| cpu / 2).eq(cores.iter().copied())
}

fn a_ryzen_fills_whole_cores_by_their_ranking() -> Result<()> {
    let _scheduler = start_on(&fixtures::ryzen(), "")?;
    expect_placed("four hogs", &Crowd::hogs(4)?, on_cores(&[0, 1, 2, 3]))?;
    let hogs = Crowd::hogs(2)?;
    expect_placed("two hogs", &hogs, on_cores(&[0, 1]))?;
    (0..4).for_each(|id| fixtures::write_cpu(Path::new(FAKE), id, AMD_RANK, 100));
    sleep(NOTICED);
    expect_placed("ranked anew", &hogs, on_cores(&[2, 3]))
}

fn an_x3d_follows_its_mode() -> Result<()> {
    let _scheduler = start_on(&fixtures::x3d(), "")?;
    let hogs = Crowd::hogs(2)?;
    expect_placed("cache", &hogs, on_cores(&[2, 3]))?;
    fixtures::write(Path::new(FAKE), X3D_MODE, "frequency");
    sleep(NOTICED);
    expect_placed("frequency", &hogs, on_cores(&[0, 1]))
}

fn a_hybrid_fills_p_cores_then_e_cores_then_siblings() -> Result<()> {
    let set_siblings = |online| [5, 7].into_iter().try_for_each(|cpu| set_online(cpu, online));
    set_siblings(false)?;
    let result = start_on(&fixtures::intel(), "").and_then(|_scheduler| {
        let mut hogs = Crowd::hogs(6)?;
        expect_placed("six hogs", &hogs, |cpus| cpus == [0, 1, 2, 3, 4, 6])?;
        hogs.0.truncate(4);
        expect_placed("four", &hogs, on_cores(&[0, 1, 2, 3]))?;
        hogs.0.truncate(2);
        expect_placed("two", &hogs, on_cores(&[0, 1]))
    });
    set_siblings(true)?;
    result
}

fn three_sizes_are_used_by_need_and_by_uclamp() -> Result<()> {
    let _scheduler = start_on(&fixtures::arm(), "")?;
    let (on_big, on_little) = (|cpus: &[usize]| cpus == [7], |cpus: &[usize]| cpus[0] < 4);
    expect_placed("four hogs", &Crowd::hogs(4)?, |cpus| cpus == [4, 5, 6, 7])?;

    let hog = Crowd::of(1, |_| Task::hog()?.on(&[0])?.on(&Vec::from_iter(0..8)))?;
    expect_placed("one hog", &hog, on_big)?;
    let group = Cgroup::top()?.with("cpu.uclamp.max", 20)?;
    group.add(&hog[0])?;
    expect_placed("cpu.uclamp.max", &hog, on_little)?;
    drop(hog);

    let timer = Periodic::timer(ms(5))?;
    for (clamp, right) in
        [("-m 0 -M 200", on_little as fn(&[usize]) -> bool), ("-m 900 -M 1024", on_big)]
    {
        ensure!(shell(&format!("uclampset {clamp} -p {}", timer.task.0))?.is_empty());
        expect_placed(clamp, std::slice::from_ref(&timer.task), right)?;
    }
    Ok(())
}
