// SPDX-License-Identifier: GPL-2.0-only
//! Wraps each inline function of `include/` in one that Rust can call, and compiles them with UBSan.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=../../include");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let bindings = bindgen::Builder::default()
        .allowlist_file(".*/\\.\\./include/.*")
        .rustified_enum(".*")
        .derive_partialeq(true)
        .derive_default(true)
        .clang_macro_fallback()
        .clang_macro_fallback_build_dir(&out)
        .wrap_static_fns(true)
        .wrap_static_fns_path(out.join("wrappers"));
    let mut includes = String::new();
    for header in std::fs::read_dir(std::env::current_dir()?.join("../../include"))? {
        includes += &format!("#include {:?}\n", header?.path());
    }
    std::fs::write(out.join("all.h"), includes)?;
    let bindings = bindings.header(out.join("all.h").to_string_lossy());
    // They are pure functions of their arguments, so only those that take pointers are unsafe.
    let declarations = bindings.generate()?.to_string();
    let mut safe = String::new();
    for (i, item) in declarations.split("pub fn ").enumerate() {
        let signature = item.split(';').next().unwrap_or_default();
        let pointers = signature.contains("*const") || signature.contains("*mut");
        safe += match (i, pointers) {
            (0, _) => "",
            (_, true) => "pub fn ",
            (_, false) => "pub safe fn ",
        };
        safe += item;
    }
    std::fs::write(out.join("policy.rs"), safe)?;

    cc::Build::new()
        .file(out.join("wrappers.c"))
        .flags(["-fsanitize=undefined", "-fno-sanitize-recover=all"])
        .warnings_into_errors(true)
        .compile("policy");
    println!("cargo:rustc-link-lib=ubsan");
    Ok(())
}
