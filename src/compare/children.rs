// SPDX-License-Identifier: GPL-2.0-only
//! The programs that a comparison starts: the user's command, and a rival scheduler. Neither gets
//! a shell, and neither outlives this process.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Gid, Pid, Uid, User, getgrouplist, setgid, setgroups, setuid};

use crate::{kernel, text};

/// For a rival to attach or to detach.
const PATIENCE: Duration = Duration::from_secs(60);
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
        ctrlc::set_handler(move || _ = sender.send(Event::Interrupted))?;
        Ok(Self(own, receiver))
    }

    pub fn sleep(&self, span: Duration) -> Result<()> {
        ensure!(self.1.recv_timeout(span).is_err(), INTERRUPTED);
        Ok(())
    }
}

#[derive(Clone)]
struct Identity {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    user: Option<User>,
}

/// The user who called sudo, if one did.
fn caller() -> Result<Option<Identity>> {
    let id = |name| {
        let parse = |text: OsString| text.to_string_lossy().parse::<u32>();
        let id = std::env::var_os(name).map(parse).transpose();
        id.with_context(|| format!("{name} is no number; unset it, or run this with sudo"))
    };
    let Some(uid) = id("SUDO_UID")?.map(Uid::from_raw) else { return Ok(None) };
    let user = User::from_uid(uid)?;
    let gid = id("SUDO_GID")?.map(Gid::from_raw).or(user.as_ref().map(|user| user.gid));
    let gid = gid.context("SUDO_UID is set and SUDO_GID is not; run this with sudo")?;
    let groups = match &user {
        Some(user) => getgrouplist(&CString::new(user.name.as_str())?, gid)?,
        None => vec![gid],
    };
    Ok(Some(Identity { uid, gid, groups, user }))
}

/// In a process group of its own. Its output goes to standard error, which leaves the report alone.
fn spawn(words: &[impl AsRef<OsStr>], identity: Option<Identity>) -> Result<Child> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(std::io::stderr()).process_group(0);
    if let Some(user) = identity.as_ref().and_then(|identity| identity.user.as_ref()) {
        command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    }
    let prepare = move || {
        if let Some(Identity { uid, gid, groups, .. }) = &identity {
            setgroups(groups).and_then(|()| setgid(*gid)).and_then(|()| setuid(*uid))?;
        }
        Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: `prepare` makes only system calls, and allocates nothing.
    let child = unsafe { command.pre_exec(prepare) }.spawn();
    child.with_context(|| format!("cannot run {}; give its full path", name(words)))
}

fn name(words: &[impl AsRef<OsStr>]) -> String {
    text::printable(words[0].as_ref().as_encoded_bytes())
}

/// Runs the command once, and again until `span` is over. Returns the mean seconds of a run.
pub fn time(command: &[OsString], span: Duration, events: &Events) -> Result<f64> {
    let (identity, began, mut runs) = (caller()?, Instant::now(), 0);
    while runs == 0 || began.elapsed() < span {
        let (mut child, done) = (spawn(command, identity.clone())?, events.0.clone());
        let group = Pid::from_raw(child.id() as i32);
        std::thread::spawn(move || drop(done.send(Event::Exited(child.wait()))));
        let Event::Exited(status) = events.1.recv()? else {
            let _ = killpg(group, Signal::SIGTERM);
            bail!(INTERRUPTED);
        };
        let status = status?;
        ensure!(
            status.success(),
            "{} failed ({status}); make it succeed by itself first",
            name(command)
        );
        runs += 1;
    }
    Ok(began.elapsed().as_secs_f64() / f64::from(runs))
}

/// Another sched_ext scheduler, which is attached until this is dropped.
pub struct Rival {
    child: Child,
    name: String,
}

impl Rival {
    pub fn start(words: &[String], events: &Events) -> Result<Self> {
        let (mut rival, began) =
            (Self { child: spawn(words, None)?, name: name(words) }, Instant::now());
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
        while matches!(self.child.try_wait(), Ok(None)) && began.elapsed() < PATIENCE / 6 {
            std::thread::sleep(POLL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
        while kernel::attached_scheduler().is_some() && began.elapsed() < PATIENCE {
            std::thread::sleep(POLL);
        }
    }
}
