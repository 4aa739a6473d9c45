// SPDX-License-Identifier: GPL-2.0-only
//! What scx_now says of itself, what it admits that it cannot see, and what it costs to leave on.

use std::io::{Read, Write, pipe};
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use libbpf_rs::query::MapInfoIter;
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, libbpf_sys};
use scx_now::kernel::Features;
use scx_now_bench::task::{Board, Policy, Task, ms, now, us, work};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::tools::shell;
use serde_json::Value;
use std::os::fd::{AsFd, AsRawFd};

use crate::harness::{Test, expect, skip_unless, start};
use crate::observe::{METRICS, scrape, waits};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, it_knows_itself).unattached().once(),
    test!(Eight, a_crowded_table_is_read_to_its_end).once(),
    test!(Eight, a_real_time_thread_gets_no_all_clear).on(2).once(),
    test!(Eight, a_short_wait_has_its_time_of_day_and_its_waker).on(2).unattached().once(),
    test!(Eight, it_is_cheap_to_leave_on).unattached().once(),
];

fn it_knows_itself() -> Result<()> {
    let absent = shell("scx_now --status --json 2>&1; echo code $?")?;
    ensure!(absent.contains(r#""running":false"#) && absent.contains("code 1"), "{absent}");

    let (_scheduler, began) = (start("--power save --metrics localhost:9477")?, now());
    sleep(ms(3000));
    let status: Value = serde_json::from_str(&shell("scx_now --status --json")?)?;
    let uptime = status["uptime_seconds"].as_f64().context("no uptime")?;
    expect("seconds more than ours", uptime - (now() - began).as_secs_f64(), -1.1..0.5)?;
    let version = scx_now::VERSION;
    ensure!(status["version"] == version && status["saving_power"] == true, "{status}");
    let text = shell("scx_now --status")?;
    ensure!(
        text.contains("degraded: nothing") && text.contains("options: --power save --m"),
        "{text}"
    );
    ensure!(
        scrape()?
            .contains(&format!("_build_info{{scheduler=\"scx_now\",version=\"{version}\"}} 1"))
    );

    ensure!(shell("scx_now --check")?.contains("and is running"));
    for option in ["--stats 1", "--compare 2"] {
        let text = shell(&format!("scx_now {option} 2>&1; true"))?;
        ensure!(
            text.contains("already running") && text.contains("systemctl stop scx_now"),
            "{text}"
        );
    }
    Ok(())
}

fn a_real_time_thread_gets_no_all_clear() -> Result<()> {
    let real_time = |task: Periodic, priority| {
        task.task.pin(&[1])?;
        task.task.set_policy(Policy::Fifo(priority)).map(|()| task)
    };
    let _blocker = real_time(Periodic::working(ms(23), ms(8))?, 20)?;
    let audio = real_time(Periodic::working(us(2667), us(300))?, 10)?;
    expect("its own longest", audio.measure(200)?["max"], 5000.0..)?;
    let text = shell(&format!("scx_now --waits --pid {} 2>&1", audio.task.0))?;
    let named = text.contains(&format!("[{}]", audio.task.0)) && text.contains("real-time");
    ensure!(named && text.contains("perf sched"), "{text}");
    Ok(())
}

/// A real-time task wakes another on its own CPU, and works on for 0.8 ms. The scheduler is new, so
/// no longer wait has that task's place in the table.
fn a_short_wait_has_its_time_of_day_and_its_waker() -> Result<()> {
    let _scheduler = start("")?;
    let ((reader, writer), ran_at) = (pipe()?, Board::new(1)?);
    let wakee = Task::spawn(|| {
        loop {
            (&reader).read_exact(&mut [0])?;
            ran_at.set(0, jiff::Timestamp::now().as_microsecond() as u64);
        }
    })?
    .on(&[1])?;
    let waker = Task::spawn(|| {
        sleep(ms(1500));
        (&writer).write_all(&[0])?;
        work(us(800));
        sleep(ms(100_000));
        Ok(())
    })?;
    let waker = waker.on(&[1])?.with(Policy::Fifo(10))?;
    sleep(ms(1700));
    let found = waits(&format!("--since 1 --pid {}", wakee.0))?;
    let wait = found.first().context("no wait")?;
    ensure!(wait.waker_pid == Some(waker.0.as_raw() as u32) && wait.waker == "tests", "{wait:?}");
    expect("µs", wait.wait_us, 800.0..1100.0)?;
    let ended_at = wait.ended_at.parse::<jiff::Timestamp>()?.as_microsecond();
    expect("µs from its own clock", (ended_at - ran_at.get(0) as i64) as f64, -3000.0..3000.0)
}

fn locked_mb() -> Result<f64> {
    let locked = |id| -> Option<f64> {
        let map = MapHandle::from_map_id(id).ok()?;
        let info =
            std::fs::read_to_string(format!("/proc/self/fdinfo/{}", map.as_fd().as_raw_fd()));
        info.ok()?.lines().find_map(|line| line.strip_prefix("memlock:")?.trim().parse().ok())
    };
    Ok(MapInfoIter::default().filter_map(|map| locked(map.id)).sum::<f64>() / f64::from(1 << 20))
}

/// An instruction takes a nanosecond.
fn it_is_cheap_to_leave_on() -> Result<()> {
    skip_unless(Features::detect().safe_task_storage, "this kernel needs a table of all tasks")?;
    // The maps of an earlier scheduler take some grace periods to go.
    sleep(ms(2000));
    let scheduler = start(METRICS)?;
    scrape()?;
    sleep(ms(2000));
    expect("MB locked", locked_mb()?, 0.1..2.0)?;
    let before = scheduler.process().cpu_time()?;
    scrape()?;
    let spent = scheduler.process().cpu_time()? - before;
    expect("million instructions a scrape", spent.as_secs_f64() * 1e3, ..5.0)
}

/// Most of its buckets hold several entries, so that batches come out short.
fn a_crowded_table_is_read_to_its_end() -> Result<()> {
    let sz = size_of::<libbpf_sys::bpf_map_create_opts>() as _;
    let options = libbpf_sys::bpf_map_create_opts { sz, ..Default::default() };
    let map = MapHandle::create(MapType::Hash, Some("crowded"), 8, 8, 2048, &options)?;
    for key in 0..2048u64 {
        map.update(&key.to_ne_bytes(), &key.to_ne_bytes(), MapFlags::ANY)?;
    }
    let found = scx_now::stats::entries::<u64>(&map, MapFlags::ANY)?;
    expect("entries", found.len() as f64, 2048.0..=2048.0)
}
