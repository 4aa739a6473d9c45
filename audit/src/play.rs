// SPDX-License-Identifier: GPL-2.0-only
//! The guest's side: set the scenario up, sleep through it, and hand over what was recorded.

use std::cell::Cell;
use std::ffi::CStr;
use std::fs;
use std::time::Duration;

use anyhow::Result;
use nix::unistd::Pid;
use scx_now_bench::cgroup::ROOT;
use scx_now_bench::generated::{Meter, Program};
use scx_now_bench::scheduler::{self, Scheduler};
use scx_now_bench::task::{self, Board, Policy, Process, THIS, Task, ms, now, sleep_until};
use scx_now_bench::workloads::tools::shell;
use scx_now_bench::{host, kernel_log};

use crate::recording::{self, Counts, Notes, Recording};
use crate::scenario::{Change, Group, PERIOD_US, Scenario};
use crate::trace;

/// Two seconds, after a start in which shares may still be settling.
pub const SPAN: Duration = ms(2300);
/// With parallel CPUs a scenario lasts for longer than this limit of the watchdog.
const WATCHDOG_MS: u64 = 10_000;
/// Begins the name of each task of a program.
pub const MARK: &str = "@";

fn set(group: &str, file: &str, value: impl ToString) -> Result<()> {
    Ok(fs::write(format!("{ROOT}/{}/{file}", group.replace('.', "/")), value.to_string())?)
}

fn set_group(Group { name, weight, quota, idle }: &Group) -> Result<()> {
    let quota = quota.map_or("max".into(), |cpus| format!("{:.0}", cpus * PERIOD_US as f64));
    set(name, "cpu.max", format!("{quota} {PERIOD_US}"))?;
    set(name, "cpu.idle", u8::from(*idle))?;
    if *idle { Ok(()) } else { set(name, "cpu.weight", weight.unwrap_or(100)) }
}

/// Only what `change` names is set.
fn set_thread(
    thread: Process,
    scenario: &Scenario,
    program: &Program,
    change: &Change,
) -> Result<()> {
    if change.cpus.is_some() {
        thread.pin(&Vec::from_iter(scenario.cpus_of(program).each()))?;
    }
    if change.nice.is_some() || change.policy.is_some() || change.slice.is_some() {
        thread.set_policy(program.attributes())?;
    }
    Ok(())
}

/// A process and all its descendants, each with its threads.
fn family(process: i32) -> Vec<(i32, Vec<i32>)> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let threads = Vec::from_iter(threads.filter_map(|it| it.file_name().to_str()?.parse().ok()));
    let children = fs::read_to_string(format!("/proc/{process}/task/{process}/children"));
    let children = children.unwrap_or_default();
    let below = children.split_whitespace().flat_map(str::parse).flat_map(family);
    [(process, threads)].into_iter().chain(below).collect()
}

/// Makes the target of `change` as it is in `state`. Tasks may exit meanwhile, which is no error.
fn make(change: &Change, state: &Scenario, made: bool, tasks: &[Task]) -> Result<()> {
    if let Some(cpu) = change.offline {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/online");
        return Ok(fs::write(path, u8::from(!made).to_string())?);
    }
    if let Some(group) = state.groups.iter().find(|group| group.name == change.target) {
        return match change {
            Change { kill: true, .. } => set(&group.name, "cgroup.kill", 1),
            Change { freeze: true, .. } => set(&group.name, "cgroup.freeze", u8::from(made)),
            _ => set_group(group),
        };
    }
    for (program, task) in state.programs.iter().zip(tasks).filter(|it| it.0.name == change.target)
    {
        for (process, threads) in family(task.0.as_raw()) {
            if change.group.is_some() {
                let _ = set(&program.group, "cgroup.procs", process);
            }
            for thread in threads {
                let _ = set_thread(Process(Pid::from_raw(thread)), state, program, change);
            }
        }
    }
    Ok(())
}

fn start_program(scenario: &Scenario, index: usize, meter: &Meter) -> Result<Task> {
    let program = &scenario.programs[index];
    let own = scenario.changes.iter().find(|it| it.itself && it.target == program.name);
    let own = own.map(|change| (change, [scenario.clone(), scenario.after(change)]));
    let after_job = || {
        thread_local!(static MADE: Cell<bool> = const { Cell::new(false) });
        if let Some((change, states)) = &own {
            MADE.set(!MADE.get());
            let state = &states[usize::from(MADE.get())];
            let _ = set_thread(THIS, state, &state.programs[index], change);
        }
    };
    Task::spawn(|| {
        fs::write("/proc/self/comm", format!("{MARK}{}", program.name))?;
        set(&program.group, "cgroup.procs", 0)?;
        THIS.pin(&Vec::from_iter(scenario.cpus_of(program).each()))?;
        THIS.set_policy(program.attributes())?;
        program.run(meter, &after_job)
    })
}

/// It is real-time, so that it keeps time under any scheduler.
fn start_change(
    scenario: &Scenario,
    change: &Change,
    tasks: &[Task],
    origin: Duration,
    on_made: impl Fn(),
) -> Result<Task> {
    let states = [scenario.clone(), scenario.after(change)];
    let task = Task::spawn(|| {
        sleep_until(origin + ms(change.at));
        for made in [true, false].into_iter().cycle().take_while(|_| !change.itself) {
            make(change, &states[usize::from(made)], made, tasks)?;
            on_made();
            sleep_until(now() + change.every.map_or(100 * SPAN, ms));
        }
        Ok(())
    });
    task?.with(Policy::Fifo(50))
}

fn complaints(loader: Option<&Scheduler>, attachments: u64) -> Result<Vec<String>> {
    let mut complaints = Vec::from_iter(kernel_log::check().err().map(|error| error.to_string()));
    if let Some(log) = loader.map(Scheduler::log) {
        if scheduler::state() != "enabled" || scheduler::attachments() != attachments {
            complaints.push("the scheduler was ejected".into());
        }
        let warnings =
            log.lines().filter(|it| it.starts_with("warning:") || it.starts_with("error:"));
        complaints.extend(warnings.map(String::from));
    }
    Ok(complaints)
}

/// Plays the scenario in the mailbox, under scx_now or else under EEVDF.
pub fn play(under_scx_now: bool, parallel: bool) -> Result<()> {
    let (command, span, cpus) = match parallel {
        true => (format!("SCX_TIMEOUT_MS={WATCHDOG_MS} scx_now"), ms(WATCHDOG_MS * 3 / 2), 0),
        false => ("scx_now".into(), SPAN, task::cpus().len()),
    };
    task::take_control()?;
    shell("dmesg -c")?;
    let loader = under_scx_now.then(|| Scheduler::start(&command)).transpose()?;
    THIS.pin(&[0])?;
    let attachments = scheduler::attachments();
    let formats = if parallel { Vec::new() } else { trace::prepare(cpus)? };
    // Until the kernel's chores after a start are over.
    sleep_until(now() + ms(500));
    task::offer_snapshot();

    let mailbox = recording::open_mailbox()?;
    let scenario: &Scenario = &CStr::from_bytes_until_nul(mailbox)?.to_str()?.parse()?;
    trace::resume()?;
    for group in &scenario.groups {
        set(crate::scenario::parent_of(&group.name), "cgroup.subtree_control", "+cpu")?;
        fs::create_dir(format!("{ROOT}/{}", group.name.replace('.', "/")))?;
        set_group(group)?;
    }

    // A move to a cgroup waits for a grace period.
    let origin = now() + ms(150);
    let meters = scenario.programs.iter().map(|it| Meter::new(it.threads, origin, SPAN));
    let meters = meters.collect::<Result<Vec<_>>>()?;
    let tasks = (0..meters.len()).map(|index| start_program(scenario, index, &meters[index]));
    let (tasks, made) =
        (tasks.collect::<Result<Vec<_>>>()?, Board::new(1 + scenario.changes.len())?);
    let changers = scenario.changes.iter().enumerate().map(|(index, change)| {
        let on_made = || made.set(index, now().as_nanos() as u64);
        start_change(scenario, change, &tasks, origin, on_made)
    });
    let changers = changers.collect::<Result<Vec<_>>>()?;
    sleep_until(origin + span);

    let (end, traces) = (now(), trace::stop(cpus)?);
    let count = |meter: &Meter| Counts {
        work_ns: meter.work_ns(),
        longest_ns: meter.latencies.longest().as_nanos() as u64,
    };
    let notes = Notes {
        origin: origin.as_nanos() as u64,
        end: end.as_nanos() as u64,
        tick_ns: 1_000_000_000 / u64::from(host::own_hz().unwrap_or(250)),
        preempt_rt: fs::read_to_string("/proc/version")?.contains("PREEMPT_RT"),
        counts: meters.iter().map(count).collect(),
        changed_at: (0..changers.len()).map(|index| made.get(index)).collect(),
        complaints: complaints(loader.as_ref(), attachments)?,
        formats,
        trace_bytes: traces.iter().map(Vec::len).collect(),
    };
    Recording { notes, traces }.write(mailbox)?;
    // Waiting for tasks that are frozen or throttled would only cost time.
    std::mem::forget((tasks, changers, loader));
    Ok(())
}
