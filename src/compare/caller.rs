// SPDX-License-Identifier: GPL-2.0-only
//! The user who became root in order to run this, and whose command it is.

use std::collections::HashMap;
use std::ffi::{CString, OsString};
use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, getgrouplist};
use procfs::process::Process;

#[derive(Clone)]
pub struct Caller {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    /// What to lay over this process's environment.
    pub environment: HashMap<OsString, OsString>,
}

fn number(name: &str) -> Result<Option<u32>> {
    let id = std::env::var_os(name).map(|text| text.to_string_lossy().parse()).transpose();
    id.with_context(|| format!("{name} is no number; unset it, or run this with sudo"))
}

/// sudo, doas and pkexec each leave a variable.
fn caller_uid() -> Result<Option<Uid>> {
    if let Some(uid) = number("SUDO_UID")?.or(number("PKEXEC_UID")?) {
        return Ok(Some(Uid::from_raw(uid)));
    }
    let Some(name) = std::env::var_os("DOAS_USER") else { return Ok(None) };
    let user = User::from_name(&name.to_string_lossy())?;
    Ok(Some(user.context("DOAS_USER names no user; unset it, or run this with doas")?.uid))
}

/// As the user's shell gave it to sudo. doas and pkexec leave no process behind, so for them it is
/// the one with which that shell began.
fn lost_environment(uid: Uid) -> Option<HashMap<OsString, OsString>> {
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let mut below = None;
    for process in std::iter::successors(parent(&Process::myself().ok()?), parent) {
        if process.status().ok()?.euid == uid.as_raw() {
            return below.unwrap_or(process).environ().ok();
        }
        below = Some(process);
    }
    None
}

impl Caller {
    pub fn find() -> Result<Option<Self>> {
        let Some(uid) = caller_uid()? else { return Ok(None) };
        let user = User::from_uid(uid)?;
        let gid = number("SUDO_GID")?.map(Gid::from_raw).or(user.as_ref().map(|user| user.gid));
        let gid = gid.with_context(|| format!("user {uid} is unknown; run this with sudo"))?;

        let mut environment = lost_environment(uid).unwrap_or_default();
        let paths = [environment.remove(&OsString::from("PATH")), std::env::var_os("PATH")];
        environment.retain(|name, _| std::env::var_os(name).is_none());
        let paths = Vec::from_iter(paths.into_iter().flatten());
        environment.extend((!paths.is_empty()).then(|| ("PATH".into(), paths.join(":".as_ref()))));
        let runtime = format!("/run/user/{uid}");
        if Path::new(&runtime).is_dir() {
            environment.insert("XDG_RUNTIME_DIR".into(), runtime.into());
        }
        let mut groups = vec![gid];
        if let Some(User { name, dir, .. }) = user {
            groups = getgrouplist(&CString::new(name.as_str())?, gid)?;
            let own =
                [("HOME", dir.into()), ("USER", name.clone().into()), ("LOGNAME", name.into())];
            environment.extend(own.map(|(name, value)| (name.into(), value)));
        }
        Ok(Some(Self { uid, gid, groups, environment }))
    }
}
