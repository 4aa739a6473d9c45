// SPDX-License-Identifier: GPL-2.0-only
//! A process does most of its work on the NUMA node that has its memory.

use std::hint::black_box;
use std::thread::sleep;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sched::sched_getcpu;
use scx_now_bench::task::{Board, Crowd, THIS, Task, cpus, ms, us, work};
use scx_now_bench::workloads::tools::shell;

use crate::harness::{Test, expect};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Numa, processes_that_sleep_work_at_home),
    test!(Numa, busy_processes_work_at_home),
    test!(Numa, a_lone_process_comes_home),
    test!(Numa, a_process_goes_to_the_node_of_its_memory_policy),
    test!(Numa, faults_count_where_they_happen),
    test!(Numa, new_processes_start_where_there_is_most_room),
    test!(Numa, check_says_that_pages_stay_put).once(),
];

const CPUS_A_NODE: usize = 4;

/// Each process first touches its memory on the node that `home` gives it. Returns the part of their
/// work that they do there, and the work of the least over the mean.
fn at_home(
    count: usize,
    home: fn(usize) -> usize,
    mean_sleep_us: u64,
    start: impl Fn(&Crowd) -> Result<()>,
) -> Result<[f64; 2]> {
    let (all, steps) = (cpus(), Board::new(2 * count)?);
    let process = |index: usize| {
        Task::spawn(|| {
            THIS.pin(&all[home(index) * CPUS_A_NODE..][..CPUS_A_NODE])?;
            let _memory = black_box(vec![1u8; 1 << 20]);
            sleep(ms(50));
            THIS.pin(&all)?;
            let mut random = fastrand::Rng::with_seed(index as u64);
            loop {
                for _ in 0..random.u32(4..=12) {
                    work(us(500));
                    steps.add(
                        2 * index + usize::from(sched_getcpu()? / CPUS_A_NODE == home(index)),
                        1,
                    );
                }
                sleep(us(random.u64(mean_sleep_us / 2..=mean_sleep_us * 3 / 2)));
            }
        })
    };
    let crowd = Crowd::of(count, process)?;
    sleep(ms(500));
    start(&crowd)?;
    (0..2 * count).for_each(|cell| steps.set(cell, 0));
    sleep(ms(2000));
    let (each, all) = (0..count, steps.sum() as f64);
    let least = each.clone().map(|it| steps.get(2 * it) + steps.get(2 * it + 1)).min().unwrap_or(0);
    Ok([
        each.map(|it| steps.get(2 * it + 1)).sum::<u64>() as f64 / all,
        (least * count as u64) as f64 / all,
    ])
}

fn processes_that_sleep_work_at_home() -> Result<()> {
    expect("part", at_home(16, |index| index % 2, 8000, |_| Ok(()))?[0], 0.65..)
}

fn busy_processes_work_at_home() -> Result<()> {
    let [part, least] = at_home(13, |index| index % 2, 0, |_| Ok(()))?;
    expect("part", part, 0.75..)?;
    expect("the least over the mean", least, 0.85..)
}

fn a_lone_process_comes_home() -> Result<()> {
    let send_abroad =
        |crowd: &Crowd| crowd[0].pin(&[CPUS_A_NODE]).and_then(|()| crowd[0].pin(&cpus()));
    expect("part", at_home(1, |_| 0, 0, send_abroad)?[0], 0.95..)
}

/// A task that works, and shows on `board` the node that it is on.
fn located(board: &Board, cell: usize, prepare: impl FnOnce() -> Result<()>) -> Result<Task> {
    Task::spawn(|| {
        prepare()?;
        loop {
            work(ms(1));
            board.set(cell, (sched_getcpu()? / CPUS_A_NODE) as u64);
        }
    })
}

fn a_process_goes_to_the_node_of_its_memory_policy() -> Result<()> {
    let (all, board) = (cpus(), Board::new(1)?);
    let _task = located(&board, 0, || {
        THIS.pin(&all[..CPUS_A_NODE])?;
        // SAFETY: the mask has as many bits as the last argument says.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, &2u64, 64)
        })?;
        std::mem::forget(black_box(vec![1u8; 1 << 20]));
        THIS.pin(&all)
    })?;
    sleep(ms(200));
    expect("its node", board.get(0) as f64, 1.0..)
}

/// Each process is moved to the other node before it has slept, and most before they meet a tick.
fn faults_count_where_they_happen() -> Result<()> {
    let (all, mut at_home) = (cpus(), 0);
    for _ in 0..6 {
        let board = Board::new(1)?;
        let _task = located(&board, 0, || {
            THIS.pin(&all[CPUS_A_NODE..])?;
            std::mem::forget(black_box(vec![1u8; 1 << 19]));
            THIS.pin(&all[..CPUS_A_NODE])?;
            THIS.pin(&all)
        })?;
        sleep(ms(100));
        at_home += board.get(0);
    }
    expect("processes of six that came home", at_home as f64, 6.0..)
}

/// A kernel thread that runs at the instant of a fork makes its cache look fuller, so this counts.
fn new_processes_start_where_there_is_most_room() -> Result<()> {
    let mut apart = 0;
    for _ in 0..10 {
        let board = Board::new(2)?;
        sleep(ms(20));
        let _tasks = Crowd::of(2, |cell| located(&board, cell, || Ok(())))?;
        sleep(ms(50));
        apart += u32::from(board.sum() == 1);
    }
    expect("pairs of ten on different nodes", apart.into(), 7.0..)
}

fn check_says_that_pages_stay_put() -> Result<()> {
    let text = shell("scx_now --check")?;
    ensure!(text.contains("several NUMA nodes"), "{text}");
    Ok(())
}
