// SPDX-License-Identifier: GPL-2.0-only
//! What the host and a guest hand each other: a scenario, and its recording. A serial port would
//! take longer than the scenario, so both go through memory that the guest's kernel leaves alone.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};
use serde::{Deserialize, Serialize};

pub const MAILBOX_AT: u64 = 512 << 20;
pub const MAILBOX_BYTES: usize = 64 << 20;

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Counts {
    /// By thread, and then by `generated::BIN`.
    pub work_ns: Vec<Vec<u64>>,
    /// Of the jobs of an open loop.
    pub longest_ns: u64,
}

/// Moments are nanoseconds of `CLOCK_MONOTONIC`.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Notes {
    pub origin: u64,
    pub end: u64,
    pub tick_ns: u64,
    pub preempt_rt: bool,
    /// For each program.
    pub counts: Vec<Counts>,
    /// For each change, when it had been made, or 0 if it had not.
    pub changed_at: Vec<u64>,
    /// An ejection, and whatever the kernel or the loader warned of.
    pub complaints: Vec<String>,
    /// The kernel's description of each event that was traced.
    pub formats: Vec<String>,
    /// The bytes of trace that follow for each CPU.
    pub trace_bytes: Vec<usize>,
}

pub struct Recording {
    pub notes: Notes,
    /// The pages of each CPU's trace buffer.
    pub traces: Vec<Vec<u8>>,
}

impl Recording {
    pub fn write(&self, mut out: impl Write) -> Result<()> {
        let notes = serde_json::to_vec(&self.notes)?;
        out.write_all(&(notes.len() as u32).to_le_bytes())?;
        Ok([&notes].into_iter().chain(&self.traces).try_for_each(|part| out.write_all(part))?)
    }

    pub fn read(mut source: impl Read) -> Result<Self> {
        let mut take = |length: usize| {
            let mut bytes = vec![0; length];
            source.read_exact(&mut bytes).context("the recording is cut short").map(|()| bytes)
        };
        let length = u32::from_le_bytes(take(4)?[..].try_into()?);
        let notes: Notes = serde_json::from_slice(&take(length as usize)?)?;
        let traces = notes.trace_bytes.iter().map(|&length| take(length)).collect::<Result<_>>()?;
        Ok(Self { notes, traces })
    }
}

/// In the guest, and only once. It holds the scenario, which ends with a zero.
pub fn open_mailbox() -> Result<&'static mut [u8]> {
    let memory = File::options().read(true).write(true).open("/dev/mem")?;
    let length = NonZeroUsize::try_from(MAILBOX_BYTES)?;
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: a new mapping of memory that nothing else in the guest uses, and never unmapped.
    unsafe {
        let start = mmap(None, length, access, MapFlags::MAP_SHARED, memory, MAILBOX_AT as i64)?;
        Ok(std::slice::from_raw_parts_mut(start.as_ptr().cast(), MAILBOX_BYTES))
    }
}
