// SPDX-License-Identifier: GPL-2.0-only
//! Files that describe the hardware, below `SCX_SYSFS_PREFIX` if that is set.

use std::fmt::Display;

use anyhow::{Context, Result};
use scx_utils::ROOT_PREFIX;

pub fn path(name: impl Display) -> String {
    format!("{}/sys/{name}", *ROOT_PREFIX)
}

pub fn read(name: impl Display) -> Option<String> {
    Some(std::fs::read_to_string(path(name)).ok()?.trim().into())
}

pub fn cpu_list(name: &str) -> Result<Vec<usize>> {
    let list = read(name).with_context(|| format!("cannot read {}", path(name)))?;
    scx_utils::read_cpulist(&list).with_context(|| format!("cannot understand {}", path(name)))
}
