// SPDX-License-Identifier: GPL-2.0-only
//! From a cgroup's id, which is the inode number of its directory, to its path and its files.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use walkdir::{DirEntryExt, WalkDir};

use crate::text;

/// The tree that the reports follow: that of cgroup v2, unless one of v1 has the CPU controller.
pub struct Hierarchy {
    /// As in `/proc/PID/cgroup`, where v2 has 0.
    pub id: u32,
    mount: PathBuf,
}

pub static HIERARCHY: LazyLock<Hierarchy> = LazyLock::new(|| {
    let own = procfs::process::Process::myself().ok();
    let trees = own.as_ref().and_then(|own| own.cgroups().ok()).into_iter().flatten();
    let id = trees
        .filter(|tree| tree.controllers.iter().any(|it| it == "cpu"))
        .map(|it| it.hierarchy)
        .next();
    let mut mounts = own.and_then(|own| own.mountinfo().ok()).into_iter().flatten();
    let mount = mounts.find(|mount| match id {
        Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key("cpu"),
        None => mount.fs_type == "cgroup2",
    });
    Hierarchy {
        id: id.unwrap_or(0),
        mount: mount.map_or("/sys/fs/cgroup".into(), |it| it.mount_point),
    }
});

/// Paths as `/proc/PID/cgroup` gives them. Ids are never used twice, and cgroups never renamed.
#[derive(Default)]
pub struct Paths(HashMap<u64, PathBuf>);

/// Every cgroup that there is now.
pub fn all() -> HashMap<u64, PathBuf> {
    let mut found = HashMap::new();
    let mut walk = WalkDir::new(&HIERARCHY.mount)
        .same_file_system(true)
        .into_iter()
        .filter_entry(|entry| entry.file_type().is_dir());
    while let Some(entry) = walk.next() {
        let Ok(entry) = entry else { continue };
        found.insert(entry.ino(), below_mount(entry.path()));
        // It has no children, only dozens of files.
        if entry.metadata().is_ok_and(|metadata| metadata.nlink() == 2) {
            walk.skip_current_dir();
        }
    }
    found
}

fn below_mount(path: &Path) -> PathBuf {
    Path::new("/").join(path.strip_prefix(&HIERARCHY.mount).unwrap_or(path))
}

impl Paths {
    /// Walks the tree if any of these is new. One that has gone is called `id N`.
    pub fn learn(&mut self, ids: impl Iterator<Item = u64> + Clone) {
        if ids.clone().all(|id| self.0.contains_key(&id)) {
            return;
        }
        let mut before = std::mem::replace(&mut self.0, all());
        for id in ids {
            let last_known = before.remove(&id);
            self.0.entry(id).or_insert(last_known.unwrap_or(format!("id {id}").into()));
        }
    }

    /// Of an id that was last given to [`Self::learn`].
    pub fn get(&self, id: u64) -> &Path {
        self.0.get(&id).map_or(Path::new(""), |path| path)
    }
}

/// Whether `path` is in the cgroup that a user has named, by its path or by the end of it.
pub fn is_within(path: &Path, named: &Path) -> bool {
    match named.is_absolute() {
        true => path.starts_with(below_mount(named)),
        false => path.ancestors().any(|ancestor| ancestor.ends_with(named)),
    }
}

/// The cgroup that a task is in.
pub fn of_task(pid: u32) -> Result<PathBuf> {
    let lines = std::fs::read(format!("/proc/{pid}/cgroup"))?;
    let id = format!("{}:", HIERARCHY.id);
    let own = lines.split(|&byte| byte == b'\n').find(|line| line.starts_with(id.as_bytes()));
    let path = own.and_then(|line| line.splitn(3, |&byte| byte == b':').nth(2));
    Ok(std::ffi::OsStr::from_bytes(path.context("it is in no cgroup")?).into())
}

pub fn printable(path: &Path) -> String {
    text::printable(path.as_os_str().as_bytes())
}

/// One of a cgroup's files, or nothing if it lacks it.
pub fn read(path: &Path, file: &str) -> String {
    let directory = HIERARCHY.mount.join(path.strip_prefix("/").unwrap_or(path));
    std::fs::read_to_string(directory.join(file)).unwrap_or_default().trim().into()
}

/// The name of the first process in a cgroup.
pub fn first_process(path: &Path) -> Option<String> {
    let pid = read(path, "cgroup.procs").lines().next()?.parse::<u32>().ok()?;
    Some(text::printable(std::fs::read(format!("/proc/{pid}/comm")).ok()?.trim_ascii_end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_named_by_its_path_or_its_end() {
        let within =
            |named: &str| is_within("/system.slice/web.service/a".as_ref(), Path::new(named));
        let mounted = format!("{}/system.slice", HIERARCHY.mount.display());
        let yes = ["/", "/system.slice/", &mounted, "web.service", "web.service/a"];
        assert!(yes.into_iter().all(within));
        assert!(!["/web.service", "web", "/system.slice/web"].into_iter().any(within));
    }
}
