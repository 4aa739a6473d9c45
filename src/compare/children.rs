// SPDX-License-Identifier: GPL-2.0-only
//! The programs that a comparison starts: the user's command, and a rival scheduler. Neither gets
//! a shell, and each is told to end if this process dies.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, setgid, setgroups, setsid, setuid};

use super::caller::Caller;
use crate::{kernel, service, text};

/// For a rival to attach or to detach.
const PATIENCE: Duration = Duration::from_secs(60);
/// For a program to clean up.
const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

enum Event {
    Interrupted,
    Exited(std::io::Result<ExitStatus>),
}

/// All waiting goes through this, so that a signal ends any of it.
pub struct Events(Sender<Event>, Receiver<Event>);

const INTERRUPTED: &str = "interrupted; the kernel's scheduler is back";

impl Events {
    pub fn catch_signals() -> Result<Self> {
        let (sender, receiver) = channel();
        let own = sender.clone();
        service::on_signal(move || _ = sender.send(Event::Interrupted))?;
        Ok(Self(own, receiver))
    }

    pub fn sleep(&self, span: Duration) -> Result<()> {
        ensure!(self.1.recv_timeout(span).is_err(), INTERRUPTED);
        Ok(())
    }

    /// At a signal its whole group is told to end. That is killed after a while, or at a second.
    pub fn wait_for(&self, mut child: Child) -> Result<ExitStatus> {
        let (group, done) = (Pid::from_raw(child.id() as i32), self.0.clone());
        std::thread::spawn(move || drop(done.send(Event::Exited(child.wait()))));
        if let Event::Exited(status) = self.1.recv()? {
            return Ok(status?);
        }
        let (mut is_there, began) = (killpg(group, Signal::SIGTERM).is_ok(), Instant::now());
        log::info!("waiting for the command to end");
        while is_there
            && began.elapsed() < GRACE
            && !matches!(self.1.recv_timeout(POLL), Ok(Event::Interrupted))
        {
            is_there = killpg(group, None).is_ok();
        }
        if is_there {
            let _ = killpg(group, Signal::SIGKILL);
        }
        bail!(INTERRUPTED)
    }
}

/// In a session of its own, where a prompt fails and cannot hang. Unless there is a file for its
/// `output`, that goes to standard error, which leaves the report alone.
pub fn spawn(
    words: &[impl AsRef<OsStr>],
    caller: Option<Caller>,
    output: Option<&File>,
) -> Result<Child> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(std::io::stderr());
    command.envs(caller.iter().flat_map(|caller| &caller.environment));
    if let Some(file) = output {
        command.stdout(file.try_clone()?).stderr(file.try_clone()?);
    }
    let prepare = move || {
        setsid()?;
        if let Some(Caller { uid, gid, groups, .. }) = &caller {
            setgroups(groups).and_then(|()| setgid(*gid)).and_then(|()| setuid(*uid))?;
        }
        Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
    };
    // SAFETY: `prepare` makes only system calls, and allocates nothing.
    let child = unsafe { command.pre_exec(prepare) }.spawn();
    child.with_context(|| format!("cannot run {}; give its full path", name(words)))
}

pub fn name(words: &[impl AsRef<OsStr>]) -> String {
    text::printable(words[0].as_ref().as_encoded_bytes())
}

/// Another sched_ext scheduler, which is attached until this is dropped.
pub struct Rival {
    child: Child,
    name: String,
}

impl Rival {
    pub fn start(words: &[String], events: &Events) -> Result<Self> {
        let (mut rival, began) =
            (Self { child: spawn(words, None, None)?, name: name(words) }, Instant::now());
        while !kernel::is_scheduler_enabled() {
            if let Some(status) = rival.child.try_wait()? {
                bail!("{} ended before it attached ({status}); see what it says above", rival.name);
            }
            ensure!(
                began.elapsed() < PATIENCE,
                "{} never attached; give --with a sched_ext scheduler",
                rival.name
            );
            events.sleep(POLL)?;
        }
        Ok(rival)
    }

    pub fn check(&mut self) -> Result<()> {
        let is_there = self.child.try_wait()?.is_none() && kernel::is_scheduler_enabled();
        ensure!(is_there, "{} was taken off in the middle of a round; run this again", self.name);
        Ok(())
    }
}

impl Drop for Rival {
    fn drop(&mut self) {
        let began = Instant::now();
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill(Pid::from_raw(self.child.id() as i32), Signal::SIGINT);
        }
        while matches!(self.child.try_wait(), Ok(None)) && began.elapsed() < GRACE {
            std::thread::sleep(POLL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
        while kernel::attached_scheduler().is_some() && began.elapsed() < PATIENCE {
            std::thread::sleep(POLL);
        }
    }
}
