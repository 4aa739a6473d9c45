// SPDX-License-Identifier: GPL-2.0-only
//! Tests on real kernels. On the host this program boots a guest for each kernel and shape of
//! machine; in the guest, a copy of it runs that shape's tests.
//!
//! Arguments are parts of test names. `KERNEL` lists kernels, `LONG=1` adds the slow tests and
//! runs all the others on every kernel, and `REPEAT=N` runs each test N times.

mod cgroups;
mod compare;
mod cores;
#[path = "../fixtures/mod.rs"]
mod fixtures;
mod hardware;
mod harness;
mod host;
mod latency;
mod limits;
mod loader;
mod locks;
mod machines;
mod moves;
mod nodes;
mod observe;
mod observer;
mod placement;
mod pods;
mod policies;
mod power;
mod preemption;
mod pressure;
mod quotas;
mod realtime;
mod services;
mod stalls;
mod status;
mod weights;

use std::process::ExitCode;

fn all_tests() -> Vec<harness::Test> {
    [
        latency::TESTS,
        preemption::TESTS,
        policies::TESTS,
        cgroups::TESTS,
        weights::TESTS,
        placement::TESTS,
        moves::TESTS,
        locks::TESTS,
        quotas::TESTS,
        limits::TESTS,
        stalls::TESTS,
        hardware::TESTS,
        realtime::TESTS,
        pressure::TESTS,
        machines::TESTS,
        nodes::TESTS,
        cores::TESTS,
        power::TESTS,
        observe::TESTS,
        observer::TESTS,
        services::TESTS,
        pods::TESTS,
        status::TESTS,
        compare::TESTS,
        loader::TESTS,
    ]
    .concat()
}

fn main() -> anyhow::Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    // Only a guest is booted with this word, so no argument can load a scheduler on the host.
    if std::fs::read_to_string("/proc/cmdline")?.contains(host::GUEST_MARK) {
        harness::run(&all_tests(), &args)?;
        return Ok(ExitCode::SUCCESS);
    }
    host::run(&all_tests(), &args)
}
