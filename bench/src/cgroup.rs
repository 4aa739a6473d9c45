// SPDX-License-Identifier: GPL-2.0-only
//! Cgroups that last as long as a workload.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::task::{Crowd, Process, THIS, Task, ms};

pub const ROOT: &str = "/sys/fs/cgroup";
const TOP: &str = "scx_now_bench";

/// Removed, with all below it, when dropped.
pub struct Cgroup {
    pub path: PathBuf,
}

fn write(directory: &Path, file: &str, value: impl ToString) -> Result<()> {
    let (path, value) = (directory.join(file), value.to_string());
    fs::write(&path, &value).with_context(|| format!("cannot write {value} to {}", path.display()))
}

fn remove_tree(path: &Path) {
    if fs::remove_dir(path).is_ok() || !path.exists() {
        return;
    }
    let _ = write(path, "cgroup.kill", 1);
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_tree(&entry.path());
        }
    }
    // Its tasks may take a moment to die.
    for _ in 0..1000 {
        if fs::remove_dir(path).is_ok() {
            return;
        }
        std::thread::sleep(ms(10));
    }
}

impl Cgroup {
    /// The one cgroup below the root that holds all others.
    pub fn top() -> Result<Self> {
        Self::create(Path::new(ROOT), TOP.as_ref())
    }

    fn create(parent: &Path, name: &OsStr) -> Result<Self> {
        write(parent, "cgroup.subtree_control", "+cpu")?;
        let path = parent.join(name);
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { path })
    }

    pub fn child(&self, name: impl AsRef<OsStr>) -> Result<Self> {
        Self::create(&self.path, name.as_ref())
    }

    pub fn set(&self, file: &str, value: impl ToString) -> Result<()> {
        write(&self.path, file, value)
    }

    pub fn with(self, file: &str, value: impl ToString) -> Result<Self> {
        self.set(file, value).map(|()| self)
    }

    /// Offers another controller to the children of the top cgroup.
    pub fn enable(&self, controller: &str) -> Result<()> {
        write(Path::new(ROOT), "cgroup.subtree_control", format!("+{controller}"))?;
        self.set("cgroup.subtree_control", format!("+{controller}"))
    }

    pub fn add(&self, process: &Process) -> Result<()> {
        self.set("cgroup.procs", process.0)
    }

    /// Of all its tasks, past and present.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(self.path.join("cpu.stat"))?;
        Ok(Duration::from_micros(stat.split_whitespace().nth(1).context("no usage")?.parse()?))
    }

    pub fn hogs(&self, count: usize) -> Result<Crowd> {
        self.inside(|| Crowd::of(count, |_| Task::hog()))
    }

    /// Runs `body` with this process in the cgroup, so that the tasks it starts are born there.
    pub fn inside<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut own = procfs::process::Process::myself()?.cgroups()?.into_iter();
        let home = own.find(|cgroup| cgroup.hierarchy == 0).context("no cgroup v2")?.pathname;
        self.add(&THIS)?;
        let result = body();
        write(&PathBuf::from(format!("{ROOT}{home}")), "cgroup.procs", 0)?;
        result
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove_tree(&self.path);
    }
}

/// Puts the cgroup tree back as it was when dropped, even if a workload was killed half-way.
pub struct Restore {
    had_cpu: bool,
}

impl Restore {
    pub fn new() -> Result<Self> {
        let enabled = fs::read_to_string(Path::new(ROOT).join("cgroup.subtree_control"))
            .with_context(|| format!("the benchmark needs cgroup v2 at {ROOT}"))?;
        Ok(Self { had_cpu: enabled.split_whitespace().any(|name| name == "cpu") })
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        remove_tree(&Path::new(ROOT).join(TOP));
        if !self.had_cpu {
            let _ = write(Path::new(ROOT), "cgroup.subtree_control", "-cpu");
        }
    }
}
