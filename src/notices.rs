// SPDX-License-Identifier: GPL-2.0-only
//! What the BPF side tells the loader: failures to log and, on PREEMPT_RT, when to wake up.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, RingBufferBuilder};

use crate::intf;

/// The scheduler's clock is not the one that a sleep goes by, so one wake-up may be early.
const SECOND_TRY: Duration = Duration::from_millis(2);

fn warning(kind: u32) -> Option<&'static str> {
    Some(match kind {
        intf::notice_kind_NOTICE_NO_TASK => {
            "there is no memory for a task's account, so it has the default weight until there is"
        }
        intf::notice_kind_NOTICE_NO_GROUP => {
            "there is no room for a cgroup, so until there is, its weight is its ancestor's and \
             it shares the least quota of all such cgroups; remove some cgroups"
        }
        intf::notice_kind_NOTICE_NO_TASK_WORK => {
            "there is no room for task work, so a task may be stopped inside the kernel"
        }
        intf::notice_kind_NOTICE_NO_TIMER => "a timer could not be started; the tick stands in",
        _ => return None,
    })
}

/// Starts a thread that ends with the scheduler. Waking up is all that a timer needs of it, since
/// that makes some CPU call the scheduler; see `core/timer.bpf.h`.
pub fn attend(map: &dyn MapCore) -> Result<()> {
    let (sender, notices) = channel::<intf::notice>();
    let mut builder = RingBufferBuilder::new();
    builder.add(map, move |bytes| {
        sender.send(bytemuck::pod_read_unaligned(bytes)).map_or(-1, |()| 0)
    })?;
    let ring = builder.build().context("cannot listen to the scheduler")?;
    std::thread::spawn(move || {
        let mut wake_at: Vec<Instant> = Vec::new();
        loop {
            wake_at.retain(|at| *at > Instant::now());
            // The kernel counts whole milliseconds here.
            let left = |at: &Instant| *at - Instant::now() + Duration::from_micros(999);
            let _ = ring.poll(wake_at.iter().min().map_or(Duration::MAX, left));
            for intf::notice { kind, delay_ns } in notices.try_iter() {
                match kind as u32 {
                    intf::notice_kind_NOTICE_EXIT => return,
                    intf::notice_kind_NOTICE_TIMER => {
                        let at = Instant::now() + Duration::from_nanos(delay_ns);
                        wake_at = vec![at, at + SECOND_TRY];
                    }
                    kind => warning(kind).into_iter().for_each(|text| log::warn!("{text}")),
                }
            }
        }
    });
    Ok(())
}
