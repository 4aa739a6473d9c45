// SPDX-License-Identifier: GPL-2.0-only
//! What `scripts/setup.sh` says on distributions where it installs nothing itself.

use std::os::unix::fs::symlink;
use std::process::Command;

use scx_now_bench::host::which;

/// With an `os-release` of its own, and no tool on its path but those that the script itself runs.
fn advice(os_release: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    std::fs::write(path.join("os-release"), os_release).unwrap();
    for tool in ["bash", "cut", "dirname", "grep", "mkdir", "sed", "sort"] {
        symlink(which(tool).unwrap(), path.join(tool)).unwrap();
    }
    symlink(env!("CARGO"), path.join("cargo")).unwrap();
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/setup.sh"))
        .arg("test")
        .envs([("PATH", path), ("SCX_NOW_CACHE", path), ("OS_RELEASE", &path.join("os-release"))])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn fedora_and_arch_get_the_exact_command() {
    let fedora = advice("ID=bazzite\nID_LIKE=fedora\n");
    assert!(fedora.contains("sudo dnf install ShellCheck clang-tools-extra "), "{fedora}");
    let arch = advice("ID=cachyos\nID_LIKE=arch\n");
    assert!(arch.contains("sudo pacman -S --needed clang "), "{arch}");
}
