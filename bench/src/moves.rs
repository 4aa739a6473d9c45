// SPDX-License-Identifier: GPL-2.0-only
//! Counting the moves of tasks between CPUs, by the kernel's tracepoint, under any scheduler.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::task::{Task, cpus};

const INSTANCES: &str = "/sys/kernel/tracing/instances";
const EVENT: &str = "events/sched/sched_migrate_task";

/// A trace buffer of its own, of which only the length is read.
struct Counter(PathBuf);

impl Counter {
    fn new(name: &str, filter: &str) -> Result<Self> {
        let counter = Self(Path::new(INSTANCES).join(name));
        // A run that was killed has left it.
        let _ = fs::remove_dir(&counter.0);
        fs::create_dir(&counter.0).context("cannot count moves; mount tracefs")?;
        fs::write(counter.0.join(EVENT).join("filter"), filter)?;
        fs::write(counter.0.join(EVENT).join("enable"), "1")?;
        Ok(counter)
    }

    fn read(&self) -> Result<f64> {
        let mut count = 0.0;
        for cpu in fs::read_dir(self.0.join("per_cpu"))? {
            for line in fs::read_to_string(cpu?.path().join("stats"))?.lines() {
                if let Some(("entries" | "overrun", number)) = line.split_once(": ") {
                    count += number.parse::<f64>()?;
                }
            }
        }
        Ok(count)
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

pub struct Moves {
    all: Counter,
    /// `None` on a machine with one last-level cache.
    between_caches: Option<Counter>,
}

impl Moves {
    /// Of these tasks, or of all if there are none.
    pub fn of(tasks: &[Task]) -> Result<Self> {
        let pids: Vec<_> = tasks.iter().map(|task| format!("pid == {}", task.0)).collect();
        let who = if pids.is_empty() { "pid > 0".into() } else { pids.join(" || ") };
        let cache_of = |cpu| {
            fs::read_to_string(format!(
                "/sys/devices/system/cpu/cpu{cpu}/cache/index3/shared_cpu_list"
            ))
        };
        let caches: BTreeSet<String> = cpus().into_iter().flat_map(cache_of).collect();
        let leaves = |list: &String| {
            format!("(orig_cpu & CPUS{{{0}}} && !(dest_cpu & CPUS{{{0}}}))", list.trim())
        };
        let far = caches.iter().map(leaves).collect::<Vec<_>>().join(" || ");
        let far = || Counter::new("scx_now_bench_far", &format!("({who}) && ({far})"));
        Ok(Self {
            all: Counter::new("scx_now_bench", &who)?,
            between_caches: (caches.len() > 1).then(far).transpose()?,
        })
    }

    fn read(&self) -> Result<[f64; 2]> {
        Ok([self.all.read()?, self.between_caches.as_ref().map_or(Ok(0.0), Counter::read)?])
    }

    /// What `body` returns, and the moves meanwhile: all, and those between caches.
    pub fn during<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<(T, [f64; 2])> {
        let before = self.read()?;
        let value = crate::model::observe(body, |_| 0.0)?;
        let after = self.read()?;
        Ok((value, [after[0] - before[0], after[1] - before[1]]))
    }
}
