// SPDX-License-Identifier: GPL-2.0-only
//! The kernel's trace of wake-ups, switches and interrupts. Nothing reads it while it is being
//! written, so it wakes nobody.

use std::collections::HashMap;
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result, ensure};

use crate::recording::Recording;

const TRACING: &str = "/sys/kernel/tracing";
const PAGE: usize = 4096;
const BUFFERS_KB: usize = 48 << 10;
/// On a large machine one CPU may have far more than its part of the events.
const LEAST_BUFFER_KB: usize = 2 << 10;
/// No scheduler sends `call_function`. The kernel does, to all CPUs, when it patches its own code.
const EVENTS: [&str; 8] = [
    "sched/sched_switch",
    "sched/sched_wakeup",
    "sched/sched_wakeup_new",
    "sched/sched_migrate_task",
    "irq_vectors/local_timer_entry",
    "irq_vectors/reschedule_entry",
    "irq_vectors/irq_work_entry",
    "irq_vectors/call_function_single_entry",
];

fn set(file: &str, value: impl ToString) -> Result<()> {
    fs::write(format!("{TRACING}/{file}"), value.to_string()).context(file.to_string())
}

/// Returns the formats of the events. Nothing is recorded until [`resume`].
pub fn prepare(cpus: usize) -> Result<Vec<String>> {
    set("tracing_on", 0)?;
    set("trace_clock", "mono")?;
    set("options/record-cmd", 0)?;
    set("buffer_size_kb", (BUFFERS_KB / cpus).max(LEAST_BUFFER_KB))?;
    let enable = |event: &&str| {
        set(&format!("events/{event}/enable"), 1)?;
        Ok(fs::read_to_string(format!("{TRACING}/events/{event}/format"))?)
    };
    EVENTS.iter().map(enable).collect()
}

pub fn resume() -> Result<()> {
    set("tracing_on", 1)
}

pub fn stop(cpus: usize) -> Result<Vec<Vec<u8>>> {
    set("tracing_on", 0)?;
    let pages = |cpu| {
        let directory = format!("{TRACING}/per_cpu/cpu{cpu}");
        let stats = fs::read_to_string(format!("{directory}/stats"))?;
        ensure!(stats.contains("\noverrun: 0\n"), "the trace of CPU {cpu} is too long");
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        let mut pipe = options.open(format!("{directory}/trace_pipe_raw"))?;
        let (mut pages, mut page) = (Vec::new(), [0; PAGE]);
        while pipe.read_exact(&mut page).is_ok() {
            pages.extend_from_slice(&page);
        }
        Ok(pages)
    };
    (0..cpus).map(pages).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub tid: u32,
    pub comm: String,
    /// Under 100 for a real-time task.
    pub priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leaving {
    Runnable,
    Asleep,
    Dead,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Switch { prev: Name, how: Leaving, next: Name },
    Wake { task: Name, on: usize },
    Move { task: Name, to: usize },
    Interrupt(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Nanoseconds from the origin of the scenario.
    pub at: i64,
    pub cpu: usize,
    pub kind: Kind,
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.tid == 0 {
            out.write_str("idle")
        } else {
            write!(out, "{}:{}", self.comm, self.tid)
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:9.3} ms, CPU {}: ", self.at as f64 / 1e6, self.cpu)?;
        match &self.kind {
            Kind::Switch { prev, how: Leaving::Runnable, next } => {
                write!(out, "{next} takes over from {prev}")
            }
            Kind::Switch { prev, how: Leaving::Asleep, next } => {
                write!(out, "{next} runs, as {prev} sleeps")
            }
            Kind::Switch { prev, next, .. } => write!(out, "{next} runs, as {prev} exits"),
            Kind::Wake { task, on } => write!(out, "{task} wakes on CPU {on}"),
            Kind::Move { task, to } => write!(out, "{task} moves to CPU {to}"),
            Kind::Interrupt(name) => write!(out, "{name}"),
        }
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

struct Format<'a> {
    name: &'a str,
    /// Each field's offset, and whether that only says where its text is.
    fields: HashMap<&'a str, (usize, bool)>,
}

impl<'a> Format<'a> {
    fn parse(text: &'a str) -> Option<(u32, Self)> {
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
        let field = |line: &'a str| {
            let (declaration, rest) =
                line.trim().strip_prefix("field:")?.split_once(";\toffset:")?;
            let name = declaration.rsplit(' ').next()?.split('[').next()?;
            Some((
                name,
                (rest.split(';').next()?.parse().ok()?, declaration.contains("__data_loc")),
            ))
        };
        let format =
            Self { name: value("name: ")?, fields: text.lines().filter_map(field).collect() };
        Some((value("ID: ")?.parse().ok()?, format))
    }

    fn decode(&self, bytes: &[u8]) -> Option<Kind> {
        let number = |field| word(bytes, self.fields.get(field)?.0);
        let name = |[tid, comm, priority]: [&'a str; 3]| {
            let (at, indirect) = *self.fields.get(comm)?;
            let at = if indirect { word(bytes, at)? as u16 as usize } else { at };
            let comm = std::ffi::CStr::from_bytes_until_nul(bytes.get(at..)?).ok()?;
            let (tid, priority) = (number(tid)?, number(priority)? as i32);
            Some(Name { tid, comm: comm.to_string_lossy().into(), priority })
        };
        let task = || name(["pid", "comm", "prio"]);
        Some(match self.name {
            "sched_switch" => Kind::Switch {
                prev: name(["prev_pid", "prev_comm", "prev_prio"])?,
                how: match number("prev_state")? & 0xff {
                    0 => Leaving::Runnable,
                    0x10 | 0x20 => Leaving::Dead,
                    _ => Leaving::Asleep,
                },
                next: name(["next_pid", "next_comm", "next_prio"])?,
            },
            "sched_wakeup" | "sched_wakeup_new" => {
                Kind::Wake { task: task()?, on: number("target_cpu")? as usize }
            }
            "sched_migrate_task" => Kind::Move { task: task()?, to: number("dest_cpu")? as usize },
            other => Kind::Interrupt(other.trim_end_matches("_entry").into()),
        })
    }
}

/// The records of one page of the ring buffer, each with its time. A record begins with a word of
/// 5 bits for its kind or length, and 27 for the time since the one before.
fn records(page: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    let mut time = u64::from_le_bytes(*page.first_chunk()?);
    let (mut at, end, mut records) = (16, 16 + (word(page, 8)? & 0xffff) as usize, Vec::new());
    while at < end {
        let (head, extra) = (word(page, at)?, word(page, at + 4).unwrap_or(0));
        let (kind, delta) = (head as usize & 31, u64::from(head >> 5));
        let (body, next) = match kind {
            0 | 29 => (at + 8, at + 4 + extra as usize),
            30 | 31 => (at + 8, at + 8),
            words => (at + 4, at + 4 + 4 * words),
        };
        match kind {
            29 if delta == 0 => break,
            29 => {}
            30 => time += u64::from(extra) << 27 | delta,
            31 => time = u64::from(extra) << 27 | delta,
            _ => {
                time += delta;
                records.push((time, page.get(body..next)?));
            }
        }
        at = next;
    }
    Some(records)
}

/// The events of all CPUs, in order of time.
pub fn decode(recording: &Recording) -> Result<Vec<Event>> {
    let formats = recording.notes.formats.iter().map(|text| Format::parse(text));
    let formats: HashMap<_, _> = formats.collect::<Option<_>>().context("an unknown format")?;
    let mut events = Vec::new();
    for (cpu, trace) in recording.traces.iter().enumerate() {
        for page in trace.chunks(PAGE) {
            for (time, bytes) in records(page).context("a page of the trace is damaged")? {
                let Some(format) = word(bytes, 0).and_then(|id| formats.get(&(id & 0xffff))) else {
                    continue;
                };
                let kind =
                    format.decode(bytes).with_context(|| format!("a bad {}", format.name))?;
                events.push(Event { at: time as i64 - recording.notes.origin as i64, cpu, kind });
            }
        }
    }
    events.sort_by_key(|event| event.at);
    Ok(events)
}
