// SPDX-License-Identifier: GPL-2.0-only
//! What a generated program counts about itself, in memory that it shares with whoever started it.

use std::time::Duration;

use anyhow::Result;

use crate::task::{Board, ms, now, work};
use crate::workloads::latency::Latencies;

/// Work is counted for each thread and each span of this length.
pub const BIN: Duration = ms(100);

pub struct Meter {
    pub origin: Duration,
    bins: usize,
    threads: usize,
    work_ns: Board,
    /// Of a closed loop.
    pub rounds: Board,
    /// Of an open one.
    pub latencies: Latencies,
}

impl Meter {
    /// For the `span` from `origin`.
    pub fn new(threads: usize, origin: Duration, span: Duration) -> Result<Self> {
        let bins = span.div_duration_f64(BIN).ceil() as usize;
        let (work_ns, rounds) = (Board::new(threads * bins)?, Board::new(1)?);
        Ok(Self { origin, bins, threads, work_ns, rounds, latencies: Latencies::new()? })
    }

    pub(super) fn work(&self, thread: usize, mut span: Duration) {
        while !span.is_zero() {
            let piece = span.min(ms(1));
            work(piece);
            span -= piece;
            let bin = now().checked_sub(self.origin).map(|time| time.as_nanos() / BIN.as_nanos());
            if let Some(bin) = bin.map(|bin| bin as usize).filter(|&bin| bin < self.bins) {
                self.work_ns.add(thread % self.threads * self.bins + bin, piece.as_nanos() as u64);
            }
        }
    }

    /// Nanoseconds, by thread and then by bin.
    pub fn work_ns(&self) -> Vec<Vec<u64>> {
        let of = |thread: usize| (0..self.bins).map(move |bin| thread * self.bins + bin);
        (0..self.threads).map(|thread| of(thread).map(|i| self.work_ns.get(i)).collect()).collect()
    }
}
