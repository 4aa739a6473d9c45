// SPDX-License-Identifier: GPL-2.0-only
//! The statistics, each named and described once. Names are an interface: add, but never change.

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags};
use scx_stats_derive::Stats;
use serde::{Deserialize, Serialize};

use super::{Maps, histogram};
use crate::intf;

macro_rules! counters {
    ($($name:ident: $description:tt,)*) => {
        /// What happened in some span of time, on all CPUs.
        #[derive(Clone, Debug, Default, Deserialize, Serialize, Stats)]
        #[serde(default)]
        #[stat(top)]
        pub struct Stats {
            #[stat(desc = "The span that these figures cover, in seconds")]
            pub seconds: f64,
            #[stat(desc = "The median wait from wake-up to running, in microseconds")]
            pub wait_p50_us: f64,
            #[stat(desc = "The 99th percentile of that wait")]
            pub wait_p99_us: f64,
            #[stat(desc = "The longest such wait")]
            pub wait_max_us: f64,
            #[stat(desc = "Waits by bucket: 16 of 1.024 us, then 8 to each doubling")]
            pub wait_histogram: Vec<u64>,
            #[stat(desc = "The cgroups that are tracked now")]
            pub cgroups: u64,
            $(
                #[stat(desc = $description)]
                pub $name: u64,
            )*
        }

        impl Stats {
            /// Each counter's name, description and value.
            pub fn counters(&self) -> Vec<(&'static str, &'static str, u64)> {
                vec![$((stringify!($name), $description, self.$name),)*]
            }

            fn add_counters(&mut self, cpu: &intf::counters) {
                $(self.$name = self.$name.wrapping_add(cpu.$name);)*
            }

            fn subtract_counters(&mut self, earlier: &Self) {
                $(self.$name = self.$name.saturating_sub(earlier.$name);)*
            }
        }
    };
}

counters! {
    wakeups: "Tasks that woke and ran",
    wait_ns: "The time from wake-up to running, added up",
    dispatch_idle: "Wakees sent straight to an idle CPU",
    dispatch_preempt: "Wakees sent straight to a busy CPU",
    dispatch_next: "Wakees queued on the CPU that their waker was about to leave",
    dispatch_shared: "Tasks that could run elsewhere, taken from a CPU's own queue",
    dispatch_pinned: "Pinned tasks, taken from a CPU's own queue",
    dispatch_stolen: "Tasks taken from the queue of a CPU with another cache",
    steals: "Tasks taken from the queue of any other CPU",
    preempt_immediate: "Immediate preemptions",
    preempt_lazy: "Lazy preemptions, native or by the fallback",
    preempt_none: "Wakees that found no idle CPU and preempted nobody",
    preempt_remote: "Preemptions on another CPU than the waker's",
    interrupts_saved: "Preemptions on another CPU that sent no interrupt",
    slice_expiries: "Slices that were used up or yielded",
    migrations: "Times that a task ran on another CPU than before",
    heap_hits: "Searches of the CPU heap that ended with a victim",
    heap_misses: "Searches of the CPU heap that did not",
    rescues: "Starved tasks that were moved to the front",
    loans: "Boosts of a task because another waited for its lock",
    throttles: "Times that a task was held back by cpu.max",
    throttled_ns: "The time that tasks were held back, added up",
    quota_overruns: "Throttled tasks that were let run to keep the watchdog quiet",
    cgroups_added: "Cgroups that began to be tracked",
    cgroups_removed: "Tracked cgroups that were removed",
    cgroups_untracked: "Times that there was no room for the cgroup of a task; it is tried again",
    cgroups_unlisted: "Reports of a task to a cgroup for which there was no room; an ancestor has them",
    degraded: "Times that a failure, such as a lack of memory, was worked around",
    waits_lost: "Long waits that had to share a place in the table with another task",
    speed_requests: "Times that a CPU worked out the speed that its tasks need",
    speed_sum: "Those speeds added up, with 1024 for full speed",
    clock_calls: "Calls of the clock; counted only for the benchmark",
    clock_reads: "Those calls that read the hardware",
}

impl Stats {
    pub(super) fn read(maps: &Maps) -> Result<Self> {
        let cpus = maps.counters.lookup_percpu(&0u32.to_ne_bytes(), MapFlags::ANY)?;
        let mut stats = Self {
            seconds: maps.attached_at.elapsed().as_secs_f64(),
            wait_histogram: vec![0; intf::limits_WAIT_BUCKETS as usize],
            ..Self::default()
        };
        for bytes in cpus.context("the counters are missing")? {
            let cpu: intf::counters = bytemuck::pod_read_unaligned(&bytes);
            stats.add_counters(&cpu);
            for (total, count) in stats.wait_histogram.iter_mut().zip(cpu.waits) {
                *total += count;
            }
        }
        stats.cgroups = stats.cgroups_added.saturating_sub(stats.cgroups_removed);
        Ok(stats.with_percentiles())
    }

    /// What happened between two readings of the totals. After a restart, all of the later one.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut span = self.clone();
        if self.seconds < earlier.seconds {
            return span;
        }
        span.seconds -= earlier.seconds;
        span.subtract_counters(earlier);
        for (count, before) in span.wait_histogram.iter_mut().zip(&earlier.wait_histogram) {
            *count = count.saturating_sub(*before);
        }
        span.with_percentiles()
    }

    fn with_percentiles(mut self) -> Self {
        [self.wait_p50_us, self.wait_p99_us, self.wait_max_us] =
            [0.5, 0.99, 1.0].map(|part| histogram::percentile_us(&self.wait_histogram, part));
        self
    }
}
