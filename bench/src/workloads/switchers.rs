// SPDX-License-Identifier: GPL-2.0-only
//! Real programs that do little but switch, yield or spin. With `-hogs` there are two for each CPU.

use std::process::Command;

use anyhow::Result;

use super::setting::{Setting, number_after, program};
use super::{Figures, Workload, figures};
use crate::task::cpus;

pub const WORKLOADS: &[Workload] = &[
    ("sysbench", || Setting::new(false, false)?.run(sysbench)),
    ("sysbench-hogs", || Setting::new(false, true)?.run(sysbench)),
    ("memcached", || Setting::new(false, false)?.run(memcached)),
    ("memcached-hogs", || Setting::new(false, true)?.run(memcached)),
    ("tbench", || Setting::new(false, false)?.run(tbench)),
    ("tbench-hogs", || Setting::new(false, true)?.run(tbench)),
    ("openmp", || Setting::new(false, false)?.run(openmp)),
    ("openmp-hogs", || Setting::new(false, true)?.run(openmp)),
];

/// The only one that `tbench_srv` listens on.
const TBENCH_PORT: u16 = 7003;

fn sysbench(setting: &mut Setting) -> Result<Figures> {
    let arguments = "threads --threads=16 --thread-yields=100 --time=1 run";
    let text = setting.load("sysbench", arguments, None)?;
    let seconds = number_after(&text.replace("s\n", "\n"), &["total time:"])?;
    Ok(figures([("rate", number_after(&text, &["total number of events:"])? / seconds)]))
}

fn memcached(setting: &mut Setting) -> Result<Figures> {
    let arguments = format!("-u root -l 127.0.0.1 -p {} -t 4", setting.port);
    let _server = setting.serve(Command::new(program("memcached")?).args(arguments.split(' ')))?;
    let arguments = format!("-s 127.0.0.1:{} -T 2 -c 16 -w 1k -t 1s", setting.port);
    setting.client_threads = 3;
    let text = setting.load("memcaslap", &arguments, None)?;
    Ok(figures([("rate", number_after(&text, &["Run time:", "TPS:"])?)]))
}

fn tbench(setting: &mut Setting) -> Result<Figures> {
    setting.port = TBENCH_PORT;
    let _server = setting.serve(&mut Command::new(program("tbench_srv")?))?;
    let arguments = format!("-c {} -t 2 4 127.0.0.1", program("client.txt")?.display());
    let text = setting.load("tbench", &arguments, None)?;
    Ok(figures([("rate", number_after(&text, &["Throughput"])?)]))
}

fn openmp(setting: &mut Setting) -> Result<Figures> {
    let text = setting.load("stencil", &cpus().len().to_string(), None)?;
    Ok(figures([("rate", number_after(&text, &["sweeps a second:"])?)]))
}
