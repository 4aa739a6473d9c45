// SPDX-License-Identifier: GPL-2.0-only
//! Reporting. Everything here reads the BPF maps from its own thread when it is asked, so no
//! client can hold up the run loop, and with no client nothing runs.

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

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use libbpf_rs::{MapCore, MapFlags, MapHandle, libbpf_sys};

pub use fields::Stats;
pub use histogram::bucket_end_ns;
pub(crate) use services::add_existing_cgroups;
pub use top::{Top, TopRow};
pub use waits::Wait;

use crate::cgroups::Paths;
use crate::power::Power;

/// The maps of one attached scheduler.
pub(crate) struct Maps {
    pub counters: MapHandle,
    pub long_waits: MapHandle,
    pub cgroup_totals: MapHandle,
    pub roster: Mutex<services::Roster>,
    /// The `read_clock` program.
    pub clock: OwnedFd,
    pub attached_at: Instant,
    pub power: Power,
    pub saving_power: Arc<AtomicBool>,
}

/// The maps of whichever scheduler is attached. It outlives restarts.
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
        lock(&maps.roster).read(&maps, &mut lock(&self.paths))
    }
}

/// All that a hash holds. The kernel ends a batch before a bucket that does not fit, and libbpf-rs
/// takes any short batch for the last. So only one that had ample room is known to be complete.
pub fn entries<T: bytemuck::Pod>(map: &MapHandle, flags: MapFlags) -> Result<Vec<(u64, T)>> {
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

impl Maps {
    /// The scheduler's clock, which no system call reads.
    fn now(&self) -> Result<u64> {
        let mut now = 0u64;
        let mut run = libbpf_sys::bpf_test_run_opts {
            sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
            ctx_in: (&raw mut now).cast(),
            ctx_size_in: size_of::<u64>() as _,
            ..Default::default()
        };
        // SAFETY: the kernel writes only to `now` and `run`, which outlive the call. The safe
        // wrapper borrows the skeleton, which cannot be shared with the reporting threads.
        let status =
            unsafe { libbpf_sys::bpf_prog_test_run_opts(self.clock.as_raw_fd(), &mut run) };
        ensure!(status == 0, "cannot read the scheduler's clock");
        Ok(now)
    }
}
