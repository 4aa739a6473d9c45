// SPDX-License-Identifier: GPL-2.0-only
//! From a cgroup's id, which is the inode number of its directory, to its path and its files.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::{DirEntryExt, WalkDir};

use crate::text;

const MOUNT: &str = "/sys/fs/cgroup";

/// Paths as `/proc/PID/cgroup` gives them. Ids are never used twice, and cgroups never renamed.
#[derive(Default)]
pub struct Paths(HashMap<u64, PathBuf>);

/// Every cgroup that there is now.
pub fn all() -> HashMap<u64, PathBuf> {
    let mut found = HashMap::new();
    let mut walk = WalkDir::new(MOUNT).into_iter().filter_entry(|entry| entry.file_type().is_dir());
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
    Path::new("/").join(path.strip_prefix(MOUNT).unwrap_or(path))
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
    let own = lines.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"0::"));
    Ok(std::ffi::OsStr::from_bytes(own.context("it is in no cgroup of version 2")?).into())
}

pub fn printable(path: &Path) -> String {
    text::printable(path.as_os_str().as_bytes())
}

/// One of a cgroup's files, or nothing if it lacks it.
pub fn read(path: &Path, file: &str) -> String {
    let directory = Path::new(MOUNT).join(path.strip_prefix("/").unwrap_or(path));
    std::fs::read_to_string(directory.join(file)).unwrap_or_default().trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_named_by_its_path_or_its_end() {
        let within = |named| is_within("/system.slice/web.service/a".as_ref(), Path::new(named));
        let yes =
            ["/", "/system.slice/", "/sys/fs/cgroup/system.slice", "web.service", "web.service/a"];
        assert!(yes.into_iter().all(within));
        assert!(!["/web.service", "web", "/system.slice/web"].into_iter().any(within));
    }
}
