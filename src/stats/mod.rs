// SPDX-License-Identifier: GPL-2.0-only
//! Reporting. Everything here reads the BPF maps from its own thread when it is asked, so no
//! client can hold up the run loop, and with no client nothing runs.

mod cgroup_metrics;
pub(crate) mod client;
mod entitlement;
mod fields;
pub(crate) mod histogram;
pub(crate) mod http;
mod metrics;
mod services;
pub(crate) mod socket;
pub(crate) mod status;
pub(crate) mod table;
pub(crate) mod top;
pub(crate) mod wait_table;
mod waits;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libbpf_rs::{Map, MapCore, MapFlags, MapHandle, libbpf_sys};
use nix::time::ClockId;

pub use fields::Stats;
pub use histogram::bucket_end_ns;
pub(crate) use services::add_existing_cgroups;
pub use top::{Top, TopRow};
pub use waits::Wait;

use crate::cgroups::Paths;
use crate::power::Power;

/// What fills the maps.
pub(crate) enum Origin {
    Scheduler {
        /// The `read_clock` program.
        clock: OwnedFd,
        power: Power,
        saving_power: Arc<AtomicBool>,
    },
    /// The probe of `--observe`, with its `flush` program.
    Probe { flush: OwnedFd },
}

/// The maps of one attached scheduler or probe.
pub(crate) struct Maps {
    counters: MapHandle,
    long_waits: MapHandle,
    cgroup_totals: MapHandle,
    roster: Mutex<services::Roster>,
    attached_at: Instant,
    origin: Origin,
}

/// The maps of whichever scheduler or probe is attached. It outlives restarts.
#[derive(Clone, Default)]
pub(crate) struct Source {
    maps: Arc<Mutex<Option<Arc<Maps>>>>,
    paths: Arc<Mutex<Paths>>,
}

/// A thread that panicked while it reported has spoilt no more than its report.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Source {
    pub fn set(&self, maps: Option<Maps>) {
        *lock(&self.maps) = maps.map(Arc::new);
    }

    fn maps(&self) -> Result<Arc<Maps>> {
        lock(&self.maps).clone().context("the scheduler is not attached")
    }

    /// Everything since the scheduler attached.
    fn totals(&self) -> Result<Stats> {
        Stats::read(&*self.maps()?)
    }

    fn waits(&self, filter: &waits::Filter) -> Result<Vec<Wait>> {
        waits::read(&*self.maps()?, &mut lock(&self.paths), filter)
    }

    fn services(&self) -> Result<services::Services> {
        let maps = self.maps()?;
        if let Origin::Probe { flush } = &maps.origin {
            crate::probe::flush(flush.as_fd())?;
        }
        lock(&maps.roster).read(&maps, &mut lock(&self.paths))
    }

    /// What the socket says to one of its `TARGETS`.
    fn answer(&self, target: &str, filter: Option<&str>) -> Result<serde_json::Value> {
        let answer = match target {
            "cgroups" => serde_json::to_value(self.services()?),
            "status" => serde_json::to_value(status::Status::read(&*self.maps()?)?),
            "waits" => {
                let filter = filter.map(serde_json::from_str).transpose()?.unwrap_or_default();
                let answer = serde_json::to_value(waits::shortlist(self.waits(&filter)?));
                crate::memory::release();
                answer
            }
            _ => serde_json::to_value(self.totals()?),
        };
        Ok(answer?)
    }
}

/// All that a hash holds. The kernel ends a batch before a bucket that does not fit, and libbpf-rs
/// takes any short batch for the last. So only one that had ample room is known to be complete.
pub fn entries<T: bytemuck::Pod>(map: &impl MapCore, flags: MapFlags) -> Result<Vec<(u64, T)>> {
    let read = |(key, value): (Vec<u8>, Vec<u8>)| {
        (bytemuck::pod_read_unaligned(&key), bytemuck::pod_read_unaligned(&value))
    };
    let mut room = 128;
    loop {
        let batch = map.lookup_batch(room as u32, flags, MapFlags::ANY)?;
        let found: Vec<_> = batch.take(room).map(read).collect();
        if found.len() + 32 < room {
            return Ok(found);
        }
        room *= 4;
    }
}

/// Runs a BPF program, which may write to its `context`.
pub(crate) fn run_program(
    program: BorrowedFd,
    flags: u32,
    cpu: u32,
    context: &mut [u8],
) -> Result<()> {
    let mut run = libbpf_sys::bpf_test_run_opts {
        sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
        ctx_in: if context.is_empty() { std::ptr::null() } else { context.as_mut_ptr().cast() },
        ctx_size_in: context.len() as _,
        flags,
        cpu,
        ..Default::default()
    };
    // SAFETY: the kernel writes only to `context` and `run`, which outlive the call. The safe
    // wrapper borrows the skeleton, which cannot be shared with the reporting threads.
    let status = unsafe { libbpf_sys::bpf_prog_test_run_opts(program.as_raw_fd(), &mut run) };
    ensure!(status == 0, "cannot run a BPF program: {}", std::io::Error::last_os_error());
    Ok(())
}

impl Maps {
    pub fn new([counters, long_waits, cgroup_totals]: [&Map; 3], origin: Origin) -> Result<Self> {
        Ok(Self {
            counters: counters.try_into()?,
            long_waits: long_waits.try_into()?,
            cgroup_totals: cgroup_totals.try_into()?,
            roster: Default::default(),
            attached_at: Instant::now(),
            origin,
        })
    }

    fn is_observed(&self) -> bool {
        matches!(self.origin, Origin::Probe { .. })
    }

    /// The clock of the times in the maps. No system call reads the scheduler's.
    fn now(&self) -> Result<u64> {
        let Origin::Scheduler { clock, .. } = &self.origin else {
            return Ok(Duration::from(ClockId::CLOCK_MONOTONIC.now()?).as_nanos() as u64);
        };
        let mut now = [0; 8];
        run_program(clock.as_fd(), 0, 0, &mut now).map(|()| u64::from_ne_bytes(now))
    }
}
