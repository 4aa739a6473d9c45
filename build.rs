// SPDX-License-Identifier: GPL-2.0-only
//! Compiles the scheduler and the probe, generates their skeletons and the bindings of `intf.h`, and
//! finds the commit for the version.

use std::path::Path;
use std::process::Command;

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok().filter(|it| it.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

/// Its time, so that a later one sorts higher, and its hash. `git archive` writes them into a file.
fn commit() -> Option<String> {
    println!("cargo:rerun-if-env-changed=SCX_NOW_COMMIT");
    let archived =
        || Some(include_str!(".commit").trim().into()).filter(|it: &String| !it.contains('$'));
    std::env::var("SCX_NOW_COMMIT").ok().or_else(archived).or_else(|| {
        let log = Path::new(".git")
            .exists()
            .then(|| git(&["rev-parse", "--git-path", "logs/HEAD"]))??;
        if Path::new(&log).exists() {
            println!("cargo:rerun-if-changed={log}");
        }
        git(&["log", "-1", "--no-show-signature", "--format=%ct.g%h"])
    })
}

fn main() -> anyhow::Result<()> {
    let commit = commit().map(|commit| format!("+{commit}")).unwrap_or_default();
    println!("cargo:rustc-env=SCX_NOW_VERSION={}{commit}", env!("CARGO_PKG_VERSION"));
    // The builder tracks only the directory of the source file.
    println!("cargo:rerun-if-changed=include");
    println!("cargo:rerun-if-changed=src/bpf");
    scx_cargo::BpfBuilder::new()?
        .add_include_path("include")
        .add_cflag("-Werror")
        .enable_intf("src/bpf/intf.h", "bpf_intf.rs")
        .enable_skel("src/bpf/main.bpf.c", "bpf")
        .build()?;
    scx_cargo::BpfBuilder::new()?
        .add_include_path("include")
        .add_cflag("-Werror")
        // Kernels before 6.6 lack the instructions of v4.
        .add_cflag("-mcpu=v3")
        .enable_skel("src/probe/probe.bpf.c", "probe")
        .build()
}
