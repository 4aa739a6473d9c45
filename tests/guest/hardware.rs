// SPDX-License-Identifier: GPL-2.0-only
//! The model of the hardware does what the benchmark's manual says. No scheduler is attached.

use std::fs;
use std::thread::sleep;

use anyhow::Result;
use scx_now_bench::model::observe;
use scx_now_bench::task::{Board, Policy, THIS, Task, ms, now, work};
use scx_now_bench::workloads::caches::touch;

use crate::harness::{Test, expect_near};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Caches, a_line_that_another_cpu_wrote_costs_what_the_table_says).unattached().once(),
    test!(Clocks, work_at_two_fifths_of_the_clock_takes_longer).unattached().once(),
    test!(Siblings, a_busy_sibling_slows_a_cpu).unattached().once(),
];

fn a_line_that_another_cpu_wrote_costs_what_the_table_says() -> Result<()> {
    const LINES: usize = 4096;
    let table = Board::new(LINES * Board::LINE)?;
    // The least of a few tries, since a tick may fall into one.
    let ns_after = |writer: usize| -> Result<f64> {
        let mut least = f64::MAX;
        for _ in 0..5 {
            THIS.pin(&[writer])?;
            touch(&table, LINES);
            THIS.pin(&[1])?;
            let start = now();
            touch(&table, LINES);
            least = least.min((now() - start).as_nanos() as f64 / LINES as f64);
        }
        Ok(least)
    };
    let [own, near, far] = observe(|| Ok([ns_after(1)?, ns_after(2)?, ns_after(5)?]), |_| 0.0)?;
    expect_near("ns from a neighbour", near - own, 25.0, 0.1)?;
    expect_near("ns from the other die", far - own, 80.0, 0.1)
}

/// How many times longer than at full speed some work takes on CPU 0.
fn slowdown() -> Result<f64> {
    THIS.pin(&[0])?;
    sleep(ms(20));
    let start = now();
    work(ms(50));
    Ok((now() - start).div_duration_f64(ms(50)))
}

fn work_at_two_fifths_of_the_clock_takes_longer() -> Result<()> {
    // schedutil gives a real-time task the highest clock that it may.
    let limit = |khz: &str| fs::write("/sys/devices/system/cpu/cpu0/cpufreq/scaling_max_freq", khz);
    limit("1600000")?;
    let slow = slowdown()?;
    limit("4000000")?;
    expect_near("at 40%", slow, 2.5, 0.03)?;
    expect_near("at 100%", slowdown()?, 1.0, 0.05)
}

fn a_busy_sibling_slows_a_cpu() -> Result<()> {
    let hog = Task::hog()?.on(&[2])?.with(Policy::Nice(0))?;
    expect_near("beside another core", slowdown()?, 1.0, 0.02)?;
    hog.pin(&[1])?;
    expect_near("beside its sibling", slowdown()?, 1.0 / 0.62, 0.02)
}
