// SPDX-License-Identifier: GPL-2.0-only
//! One queue for the whole machine, in order of virtual deadline. The arithmetic is all in C.

use std::collections::{BTreeMap, HashMap};

use crate::bpf::{DispatchedTask, QueuedTask};

/// `struct runq` in `account.h`.
#[repr(C)]
#[derive(Default)]
struct Runq {
    level: u64,
    load: u64,
    /// Only urgent tasks and partners use these, and there are none here.
    pool: [u64; 5],
}

/// `struct account` there.
#[repr(C)]
#[derive(Default)]
struct Account {
    vtime: u64,
    share: u64,
    cohort: u64,
    key: u64,
    burst_ns: u64,
    usual_ns: u64,
    slice_ns: u64,
    left_ns: u64,
    owed_ns: u64,
    loan_ns: u64,
    light_load: u64,
    grain_ns: u32,
    class: u32,
}

// SAFETY: these match `policy.c`, and touch nothing but their arguments.
unsafe extern "C" {
    safe fn policy_start() -> u64;
    safe fn policy_share(reported: u32) -> u64;
    safe fn policy_return(
        account: &mut Account,
        runq: &mut Runq,
        ran_ns: u64,
        slept: bool,
        slice_ns: u64,
    ) -> u64;
    safe fn policy_is_due(account: &Account, level: u64) -> bool;
    safe fn policy_offset(a: u64, b: u64) -> i64;
}

/// The framework does not report exits, so accounts that have been quiet for this long are closed.
const FORGET_NS: i64 = 60_000_000_000;

const ENQUEUE_WAKEUP: u64 = 1;

struct Record {
    account: Account,
    /// When the last run that it was charged for ended.
    stopped_at: u64,
}

/// A time that sorts correctly across the wrap.
#[derive(Clone, Copy, Eq, PartialEq)]
struct Deadline(u64);

impl Ord for Deadline {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        policy_offset(self.0, other.0).cmp(&0)
    }
}

impl PartialOrd for Deadline {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

pub struct Queue {
    slice_ns: u64,
    /// The whole machine counts as one CPU, whose load is the tasks that wait here.
    runq: Runq,
    records: HashMap<i32, Record>,
    tidied_at: u64,
    /// By deadline and pid, each with the share that it adds to the load.
    waiting: BTreeMap<(Deadline, i32), (DispatchedTask, u64)>,
}

impl Queue {
    pub fn new(slice_ns: u64) -> Self {
        let (records, waiting) = Default::default();
        let runq = Runq { level: policy_start(), ..Runq::default() };
        Self { slice_ns, runq, records, tidied_at: 0, waiting }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Charges a task for its last run, and queues it.
    pub fn push(&mut self, task: &QueuedTask) {
        self.tidy(task.stop_ts);
        let account = Account { vtime: self.runq.level, ..Account::default() };
        let record = self.records.entry(task.pid).or_insert(Record { account, stopped_at: 0 });
        // A change of affinity queues a task again without its having run.
        let ran_ns = match std::mem::replace(&mut record.stopped_at, task.stop_ts) {
            before if before == task.stop_ts => 0,
            _ => policy_offset(task.stop_ts, task.start_ts).max(0) as u64,
        };
        let (account, slept) = (&mut record.account, task.flags & ENQUEUE_WAKEUP != 0);
        account.share = policy_share(task.weight as u32);

        let mut entry = DispatchedTask::new(task);
        entry.vtime = policy_return(account, &mut self.runq, ran_ns, slept, self.slice_ns);
        entry.slice_ns = account.left_ns;
        let key = (Deadline(entry.vtime), task.pid);
        if let Some((_, share)) = self.waiting.insert(key, (entry, account.share)) {
            self.runq.load -= share;
        }
    }

    /// The earliest deadline among the tasks that are due, or else among all.
    pub fn first(&self) -> Option<DispatchedTask> {
        let tasks = || self.waiting.values().map(|(task, _)| task);
        let due = |task: &&DispatchedTask| {
            let record = self.records.get(&task.pid);
            record.is_none_or(|record| policy_is_due(&record.account, self.runq.level))
        };
        tasks().find(due).or(tasks().next()).cloned()
    }

    /// That task has been sent.
    pub fn remove(&mut self, task: &DispatchedTask) {
        if let Some((_, share)) = self.waiting.remove(&(Deadline(task.vtime), task.pid)) {
            self.runq.load -= share;
        }
    }

    fn tidy(&mut self, now: u64) {
        if policy_offset(now, self.tidied_at) > FORGET_NS {
            self.records.retain(|_, record| policy_offset(now, record.stopped_at) < FORGET_NS);
            self.tidied_at = now;
        }
    }
}
