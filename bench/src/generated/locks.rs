// SPDX-License-Identifier: GPL-2.0-only
//! The ways in which the threads of a generated program wait for each other.

use std::sync::RwLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{sleep, yield_now};
use std::time::Duration;

use super::Lock;
use crate::sync::{self, Semaphore};
use crate::task::{us, work};

/// Each look costs the emulator dearly, so looks come less often as the wait grows.
fn spin_until(how: Lock, done: impl Fn() -> bool) {
    let mut spun = Duration::ZERO;
    while !done() {
        let pause = (spun / 8).clamp(us(2), us(250));
        work(pause);
        spun += pause;
        match how {
            Lock::Yield => yield_now(),
            Lock::Nap if spun > us(20) => sleep(us(50)),
            _ => {}
        }
    }
}

/// A lock of any kind, and a barrier, for so many threads.
pub struct Gate {
    kind: Lock,
    mutex: sync::Mutex,
    rwlock: RwLock<()>,
    permits: Semaphore,
    taken: AtomicBool,
    tickets: AtomicUsize,
    /// The turn of a ticket, by its number.
    turns: Vec<Semaphore>,
    barrier: sync::Barrier,
}

impl Gate {
    pub fn new(kind: Lock, threads: usize) -> Self {
        let gate = Self {
            kind,
            mutex: sync::Mutex::new(libc::PTHREAD_PRIO_NONE),
            rwlock: RwLock::default(),
            permits: Semaphore::with(2),
            taken: AtomicBool::new(false),
            tickets: AtomicUsize::new(0),
            turns: (0..threads).map(|_| Semaphore::default()).collect(),
            barrier: sync::Barrier::new(threads),
        };
        gate.turns[0].post();
        gate
    }

    pub fn hold(&self, body: impl FnOnce()) {
        let ticket = self.tickets.fetch_add(1, SeqCst);
        match self.kind {
            Lock::Mutex => self.mutex.hold(body),
            Lock::Rwlock if ticket.is_multiple_of(4) => drop((self.rwlock.write(), body())),
            Lock::Rwlock => drop((self.rwlock.read(), body())),
            Lock::Semaphore => {
                self.permits.wait();
                body();
                self.permits.post();
            }
            Lock::Fair => {
                self.turns[ticket % self.turns.len()].wait();
                body();
                self.turns[(ticket + 1) % self.turns.len()].post();
            }
            Lock::Spin | Lock::Yield | Lock::Nap => {
                spin_until(self.kind, || !self.taken.swap(true, SeqCst));
                body();
                self.taken.store(false, SeqCst);
            }
        }
    }

    /// Waits for all threads, and is true for one of them.
    pub fn meet(&self) -> bool {
        if !matches!(self.kind, Lock::Spin | Lock::Yield | Lock::Nap) {
            return self.barrier.wait();
        }
        let (ticket, threads) = (self.tickets.fetch_add(1, SeqCst), self.turns.len());
        spin_until(self.kind, || self.tickets.load(SeqCst) / threads > ticket / threads);
        ticket.is_multiple_of(threads)
    }
}
