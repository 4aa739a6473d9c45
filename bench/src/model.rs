// SPDX-License-Identifier: GPL-2.0-only
//! The guest's side of the cache model, `scripts/lockstep/caches.c`. The model is slow, so it runs
//! only for the span that a workload measures.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;

use anyhow::Result;

use crate::task::{ms, switches};

/// Set, by the kernel's command line, in a guest whose emulator has the model.
pub const PRESENT: &str = "SCX_NOW_CACHES";

static OBSERVING: AtomicBool = AtomicBool::new(false);
static WINDOWS: Mutex<Vec<Window>> = Mutex::new(Vec::new());

/// What happened while the model ran.
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub switches: f64,
    /// The workload's own operations, if it counts any.
    pub operations: f64,
}

const START: u8 = 1;
const CLEAR: u8 = 2;
const REPORT: u8 = 3;

fn tell<const COMMAND: u8>() {
    // SAFETY: a no-op, which only the emulator looks at.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(".byte 0x0f, 0x1f, 0x80, {}, 0, 0x4b, 0x4c", const COMMAND);
    }
}

/// Runs `body` under the model, if there is one. `operations` says how many `body` has seen.
pub fn observe<T>(
    body: impl FnOnce() -> Result<T>,
    operations: impl FnOnce(&T) -> f64,
) -> Result<T> {
    if std::env::var_os(PRESENT).is_none() || OBSERVING.swap(true, Ordering::Relaxed) {
        return body();
    }
    tell::<START>();
    // The caches start empty.
    sleep(ms(10));
    let before = switches();
    tell::<CLEAR>();
    let value = body();
    tell::<REPORT>();
    OBSERVING.store(false, Ordering::Relaxed);
    let (value, switches) = (value?, switches()? - before?);
    if let Ok(mut windows) = WINDOWS.lock() {
        windows.push(Window { switches, operations: operations(&value) });
    }
    Ok(value)
}

/// All windows since the last call, added up.
pub fn take_windows() -> Option<Window> {
    WINDOWS.lock().ok()?.drain(..).reduce(|a, b| Window {
        switches: a.switches + b.switches,
        operations: a.operations + b.operations,
    })
}
