// SPDX-License-Identifier: GPL-2.0-only
//! Compiles the scheduler and the probe of `--compare`, and generates their skeletons and the bindings of `intf.h`.

fn main() -> anyhow::Result<()> {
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
        .enable_skel("src/compare/probe.bpf.c", "probe")
        .build()
}
