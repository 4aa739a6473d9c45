// SPDX-License-Identifier: GPL-2.0-only
//! The run loop: keep the scheduler attached until a signal or the kernel ends it.

use std::io::{PipeReader, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};

use crate::cli::{Clock, Opts};
use crate::exit::Next;
use crate::handover::{self, Predecessor};
use crate::history::History;
use crate::kernel::{self, Features};
use crate::scheduler::Scheduler;
use crate::stats::{self, Source};

const FOLLOW_MS: u16 = 2000;

static ATTACHED: AtomicBool = AtomicBool::new(false);
static SIGNALLED: AtomicBool = AtomicBool::new(false);

/// For SIGINT, SIGTERM and, except under nohup, SIGHUP. Call before any other thread starts.
pub fn on_signal(handler: impl FnMut() + Send + 'static) -> Result<()> {
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    if status.is_ok_and(|status| status.sigign >> (Signal::SIGHUP as u32 - 1) & 1 == 1) {
        SigSet::from(Signal::SIGHUP).thread_block()?;
    }
    Ok(ctrlc::set_handler(handler)?)
}

/// Does nothing unless systemd has asked for it.
pub fn report_ready() {
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        log::warn!("cannot tell systemd that scx_now has started: {error}");
    }
}

/// Until the scheduler is attached there is nothing to undo, and loading can take seconds, so a
/// signal ends the process there and then. The kernel detaches whatever a process leaves behind.
/// After that, a signal makes the returned pipe readable.
fn catch_signals() -> Result<PipeReader> {
    let (reader, mut writer) = std::io::pipe()?;
    on_signal(move || {
        SIGNALLED.store(true, Ordering::SeqCst);
        if !ATTACHED.load(Ordering::SeqCst) {
            std::process::exit(0);
        }
        let _ = writer.write(&[0]);
    })?;
    Ok(reader)
}

/// Sleeps until a signal comes or the scheduler exits. The files of the power profile and of the
/// ranking of cores announce no change, so only a machine that has them is woken to look.
fn attend(scheduler: &mut Scheduler, signal: BorrowedFd) -> Result<()> {
    let timeout = scheduler.has_machine_to_follow().then_some(FOLLOW_MS);
    loop {
        let files = [signal, scheduler.exit_bell()];
        let mut files = files.map(|file| PollFd::new(file, PollFlags::POLLIN));
        match poll(&mut files, timeout) {
            Ok(0) => scheduler.follow_machine()?,
            Err(Errno::EINTR) => {}
            result => return result.map(drop).context("cannot wait for the scheduler to end"),
        }
    }
}

fn announce(opts: &Opts, has: Features) {
    let clock = match has.cached_clock && opts.clock == Clock::Auto {
        true => "scx_bpf_now",
        false => "ktime",
    };
    let lazy = if has.lazy_preemption { "native" } else { "fallback" };
    let (version, release) = (crate::VERSION, kernel::release());
    log::info!(
        "scx_now {version} attached: Linux {release}, clock {clock}, lazy preemption {lazy}"
    );
}

pub fn run(opts: &Opts) -> Result<()> {
    crate::memory::share_one_arena();
    let signal = catch_signals()?;
    let mut predecessor = Predecessor::inherit()?;
    if predecessor.is_some() { kernel::require_able(true) } else { kernel::require_ready(true) }?;
    opts.check_files()?;
    let has = Features::detect();
    let source = Source::default();
    if let Some(address) = opts.metrics {
        stats::http::serve(address, &source)?;
    }
    if let Some(interval) = opts.stats {
        stats::table::print_in_background(interval, opts.json, source.clone());
    }

    let mut socket = None;
    loop {
        let mut object = MaybeUninit::uninit();
        let hotplugs = kernel::hotplugs();
        let mut scheduler = match Scheduler::load(&mut object, opts, has) {
            // A CPU's files in sysfs come and go with it.
            Err(_) if kernel::hotplugs() != hotplugs => continue,
            loaded => loaded?,
        };
        predecessor.take().into_iter().for_each(Predecessor::dismiss);
        if let Err(error) = scheduler.attach() {
            // A CPU may have come or gone, or another scheduler got there first.
            if scheduler.has_exited() && matches!(scheduler.detach()?, Next::Restart(_)) {
                continue;
            }
            kernel::require_ready(true)?;
            return Err(error.context("cannot attach the scheduler; dmesg may say why"));
        }
        ATTACHED.store(true, Ordering::SeqCst);
        source.set(Some(scheduler.maps()?));
        // Only now, since launching takes the socket away from whoever has it.
        socket = socket.or_else(|| stats::socket::launch(&source, stats::socket::SCHEDULER));
        crate::memory::release();
        handover::take_restart_mark();
        History::note_attach();
        announce(opts, has);
        report_ready();

        attend(&mut scheduler, signal.as_fd())?;
        source.set(None);
        if !scheduler.has_exited() && handover::take_restart_mark() {
            History::note_exit("a restart of the service".into(), false);
            return scheduler.hand_over();
        }
        let next = scheduler.detach();
        match &next {
            Ok(Next::Stop(why) | Next::Restart(why)) => History::note_exit(why.clone(), false),
            Err(ejection) => History::note_exit(ejection.to_string(), true),
        }
        ATTACHED.store(false, Ordering::SeqCst);
        if matches!(next?, Next::Stop(_)) || SIGNALLED.load(Ordering::SeqCst) {
            return Ok(());
        }
    }
}
