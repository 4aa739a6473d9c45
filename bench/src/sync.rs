// SPDX-License-Identifier: GPL-2.0-only
//! The C library's semaphore, barrier and mutex, for the threads of one process. Rust's own wake
//! and spin differently from what the programs that the workloads stand for use.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::thread;
use std::time::Duration;

use crate::task::work;

/// An object of the C library, at an address that does not change.
struct Shared<T>(Box<UnsafeCell<MaybeUninit<T>>>);

// SAFETY: it is only ever handed to functions that are made to be called from many threads.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    fn new(init: impl FnOnce(*mut T) -> i32) -> Self {
        let shared = Self(Box::new(UnsafeCell::new(MaybeUninit::zeroed())));
        assert_eq!(init(shared.get()), 0);
        shared
    }

    fn get(&self) -> *mut T {
        self.0.get().cast()
    }
}

pub struct Semaphore(Shared<libc::sem_t>);

impl Default for Semaphore {
    fn default() -> Self {
        Self::with(0)
    }
}

impl Semaphore {
    pub fn with(permits: usize) -> Self {
        // SAFETY: the pointer is to room for one.
        Self(Shared::new(|semaphore| unsafe { libc::sem_init(semaphore, 0, permits as u32) }))
    }

    pub fn post(&self) {
        // SAFETY: it was initialised at this address.
        unsafe { libc::sem_post(self.0.get()) };
    }

    pub fn wait(&self) {
        // SAFETY: as above.
        while unsafe { libc::sem_wait(self.0.get()) } != 0 {}
    }
}

pub struct Barrier(Shared<libc::pthread_barrier_t>);

impl Barrier {
    pub fn new(threads: usize) -> Self {
        // SAFETY: the pointer is to room for one, and no attributes are the defaults.
        Self(Shared::new(|barrier| unsafe {
            libc::pthread_barrier_init(barrier, std::ptr::null(), threads as u32)
        }))
    }

    /// True for one of the threads.
    pub fn wait(&self) -> bool {
        // SAFETY: it was initialised at this address.
        unsafe { libc::pthread_barrier_wait(self.0.get()) != 0 }
    }
}

pub struct Mutex(Shared<libc::pthread_mutex_t>);

impl Mutex {
    /// `libc::PTHREAD_PRIO_NONE` for a plain one, or `libc::PTHREAD_PRIO_INHERIT`.
    pub fn new(protocol: i32) -> Self {
        // SAFETY: each pointer is to room for its type, and the attributes are initialised first.
        Self(Shared::new(|mutex| unsafe {
            let attributes = Shared::new(|attributes| libc::pthread_mutexattr_init(attributes));
            libc::pthread_mutexattr_setprotocol(attributes.get(), protocol);
            libc::pthread_mutex_init(mutex, attributes.get())
        }))
    }

    pub fn hold(&self, body: impl FnOnce()) {
        // SAFETY: it was initialised at this address.
        unsafe { libc::pthread_mutex_lock(self.0.get()) };
        body();
        // SAFETY: this thread holds it.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
    }
}

/// Threads that each do a piece of work when they are asked to.
pub struct Helpers {
    count: usize,
    asked: &'static Semaphore,
    done: &'static Semaphore,
}

impl Helpers {
    pub fn start(count: usize, span: Duration) -> Self {
        let (asked, done): &'static (Semaphore, Semaphore) = Box::leak(Box::default());
        for _ in 0..count {
            thread::spawn(move || {
                loop {
                    asked.wait();
                    work(span);
                    done.post();
                }
            });
        }
        Self { count, asked, done }
    }

    pub fn run(&self) {
        (0..self.count).for_each(|_| self.asked.post());
        (0..self.count).for_each(|_| self.done.wait());
    }
}
