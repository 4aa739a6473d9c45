// SPDX-License-Identifier: GPL-2.0-only
//! The names that people have for cgroups and tasks: units, containers, pods and programs.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use procfs::process::all_processes;

use crate::{cgroups, text};

/// As many digits of a container's id as crictl prints.
const SHORT_ID: usize = 13;
/// Fewer digits than this could as well be a word.
const SHORTEST_PREFIX: usize = 4;
const MOST_CANDIDATES: usize = 20;
/// The kernel keeps so much of a task's name.
const COMM_LEN: usize = 15;

fn stem(name: &str) -> &str {
    [".service", ".scope", ".slice"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
}

/// From `cri-containerd-ID.scope`, `docker-ID.scope` and their like, or a bare id. CRI-O's monitor of
/// a container has the same id, and is not that container.
fn container_in(name: &str) -> Option<&str> {
    let id = stem(name).rsplit('-').next().filter(|_| !name.contains("-conmon-"))?;
    (id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(id)
}

/// From `kubepods-burstable-podUID.slice` or `podUID`. A static pod's UID has no dashes.
fn pod_in(name: &str) -> Option<String> {
    let uid = stem(name).rsplit_once("pod")?.1.replace('_', "-");
    let is_uid = uid.bytes().all(|digit| digit.is_ascii_hexdigit() || digit == b'-');
    (is_uid && [32, 36].contains(&uid.len())).then_some(uid)
}

/// The innermost, since a node may itself run in a container.
pub fn container_id(path: &str) -> Option<&str> {
    let mut inside_the_pod = path.rsplit('/').take_while(|name| pod_in(name).is_none());
    inside_the_pod.find_map(container_in)
}

/// Whether the id is in the cgroup's own name, and not in that of one above it.
pub fn is_container(path: &str) -> bool {
    path.rsplit('/').next().and_then(container_in).is_some()
}

/// How far below a pod's cgroup this one is, if it is in a pod.
pub fn depth_in_pod(path: &str) -> Option<usize> {
    path.rsplit('/').position(|name| pod_in(name).is_some())
}

pub fn pod_uid(path: &str) -> Option<String> {
    path.rsplit('/').find_map(pod_in)
}

/// A printable path in at most `width` columns. Ids are cut short first, and then its beginning.
pub fn short(path: &str, width: usize) -> String {
    let cut = |name: &str| match (container_in(name), pod_in(name)) {
        (Some(id), _) => id[..SHORT_ID].into(),
        (_, Some(uid)) => format!("pod{}", &uid[..8]),
        _ => name.to_string(),
    };
    match console::measure_text_width(path) <= width {
        true => path.into(),
        false => text::tail(&path.split('/').map(cut).collect::<Vec<_>>().join("/"), width),
    }
}

fn answers_to(path: &Path, named: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let begins = |id: &str| named.len() >= SHORTEST_PREFIX && id.starts_with(named);
    stem(&name) == named
        || container_in(&name).is_some_and(begins)
        || pod_in(&name).is_some_and(|uid| begins(&uid) || begins(&format!("pod{uid}")))
}

/// Those that `named` may mean. A path, or the end of one, goes before any other name.
fn candidates(all: &[PathBuf], named: &Path) -> Vec<PathBuf> {
    let outermost = |is_meant: &dyn Fn(&Path) -> bool| {
        let is_first = |path: &&PathBuf| is_meant(path) && !path.ancestors().skip(1).any(is_meant);
        all.iter().filter(is_first).cloned().collect::<Vec<_>>()
    };
    let mut found = outermost(&|path| cgroups::is_within(path, named));
    if found.is_empty() {
        // Kubernetes writes a container's id as `containerd://ID`.
        let named = named.to_str().and_then(|named| named.rsplit("://").next());
        found = outermost(&|path| named.is_some_and(|named| answers_to(path, named)));
    }
    found.sort();
    found
}

/// The one cgroup that a user means, if there is any.
pub fn find_cgroup(named: &Path) -> Result<Option<PathBuf>> {
    let mut found = candidates(&Vec::from_iter(cgroups::all().into_values()), named);
    if found.len() > 1 {
        let shown: Vec<_> =
            found.iter().take(MOST_CANDIDATES).map(|path| cgroups::printable(path)).collect();
        bail!(
            "{} cgroups are called {}; give --cgroup one of these:\n{}",
            found.len(),
            cgroups::printable(named),
            shown.join("\n")
        );
    }
    Ok(found.pop())
}

/// The same for one that has to be there.
pub fn require_cgroup(named: &Path) -> Result<PathBuf> {
    find_cgroup(named)?.ok_or_else(|| no_cgroup(named))
}

/// A slip of the keyboard must not pass for a service that never waits.
pub fn no_cgroup(named: &Path) -> anyhow::Error {
    let named = cgroups::printable(named);
    anyhow::anyhow!("there is no cgroup {named}; `scx_now --top` lists the busy ones")
}

/// A number as it is, and for a name each process that has it, or else each thread.
pub fn find_pids(named: &str) -> Result<Vec<u32>> {
    if let Ok(pid) = named.parse() {
        return Ok(vec![pid]);
    }
    let comm = &named.as_bytes()[..named.len().min(COMM_LEN)];
    let matching = |stat: procfs::ProcResult<procfs::process::Stat>| {
        stat.ok().filter(|stat| stat.comm.as_bytes() == comm).map(|stat| stat.pid as u32)
    };
    let mut pids: Vec<u32> =
        all_processes()?.flatten().filter_map(|one| matching(one.stat())).collect();
    if pids.is_empty() {
        let threads = all_processes()?.flatten().flat_map(|one| one.tasks()).flatten().flatten();
        pids.extend(threads.filter_map(|thread| matching(thread.stat())));
    }
    let shown = text::printable(named.as_bytes());
    ensure!(!pids.is_empty(), "no task is called {shown}; give --pid a name or a number from `ps`");
    Ok(pids)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "1a2b3c4d-0000-4000-8000-00805f9b34fb";

    fn pod() -> String {
        format!("/kubepods.slice/kubepods-burstable-pod{}.slice", UID.replace('-', "_"))
    }

    fn container() -> String {
        format!("{}/cri-containerd-{}.scope", pod(), "0123456789abcdef".repeat(4))
    }

    #[test]
    fn a_cgroup_is_found_by_its_unit_its_container_or_its_pod() {
        let paths = ["/", "/a", "/a/api.service", "/a/db.service", "/b", "/b/db.service"];
        let all: Vec<PathBuf> = paths
            .map(String::from)
            .into_iter()
            .chain([pod(), container(), container().replace("cri-containerd", "crio-conmon")])
            .map(From::from)
            .collect();
        let find = |named: &str| {
            let found = candidates(&all, named.as_ref());
            found.iter().map(|path| path.display().to_string()).collect::<Vec<_>>()
        };
        assert_eq!([find("api"), find("api.service")], [["/a/api.service"]; 2]);
        assert_eq!(find("db"), ["/a/db.service", "/b/db.service"]);
        assert_eq!(
            [find(UID), find("pod1a2b3c4d"), find("0123456")],
            [[pod()], [pod()], [container()]]
        );
        assert_eq!(find(&format!("containerd://{}", "0123456789abcdef".repeat(4))), [container()]);
        assert!(find("01").is_empty() && find("ap").is_empty());
    }

    #[test]
    fn ids_are_read_from_a_path_and_kept_when_it_is_cut() {
        assert_eq!(pod_uid(&container()).as_deref(), Some(UID));
        assert_eq!(container_id(&container()).map(str::len), Some(64));
        assert_eq!(container_id(&format!("/docker/{}{}", "f".repeat(64), pod())), None);
        assert_eq!(short(&container(), 27), "…/pod1a2b3c4d/0123456789abc");
    }
}
