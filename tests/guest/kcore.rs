// SPDX-License-Identifier: GPL-2.0-only
//! Reading a run queue's frequency request out of the kernel's memory, since no file shows it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use libbpf_rs::btf::Btf;
use libbpf_rs::btf::types::{MemberAttr, Struct};

const ELF_PHOFF: u64 = 32;
const ELF_PHNUM: u64 = 56;
const PHDR_LEN: u64 = 56;

/// Where in `/proc/kcore` one CPU's `cpuperf_target` is.
pub struct SpeedRequest {
    core: File,
    offset: u64,
}

fn word(core: &File, offset: u64) -> Result<u64> {
    let mut bytes = [0; 8];
    core.read_exact_at(&mut bytes, offset)?;
    Ok(u64::from_ne_bytes(bytes))
}

fn offset_in_core(core: &File, address: u64) -> Result<u64> {
    for index in 0..word(core, ELF_PHNUM)? & 0xffff {
        let header = word(core, ELF_PHOFF)? + index * PHDR_LEN;
        let [offset, start, len] = [8, 16, 40].map(|field| word(core, header + field));
        let within = address.wrapping_sub(start?);
        if within < len? {
            return Ok(offset? + within);
        }
    }
    anyhow::bail!("/proc/kcore lacks {address:#x}")
}

fn field_offset(btf: &Btf, name: &str, field: &str) -> Option<u64> {
    let layout: Struct = btf.type_by_name(name)?;
    match layout.iter().find(|member| member.name == Some(field.as_ref()))?.attr {
        MemberAttr::Normal { offset } => Some(u64::from(offset) / 8),
        MemberAttr::BitField { .. } => None,
    }
}

impl SpeedRequest {
    pub fn of(cpu: u64) -> Result<Self> {
        let (core, btf) = (File::open("/proc/kcore")?, Btf::from_vmlinux()?);
        let symbols = fs::read_to_string("/proc/kallsyms")?;
        let symbol = |name: &str| {
            let line = symbols.lines().find(|line| line.get(19..) == Some(name))?;
            u64::from_str_radix(&line[..16], 16).ok()
        };
        let bases = symbol("__per_cpu_offset").context("no per-CPU areas")?;
        let parts = [
            Some(word(&core, offset_in_core(&core, bases + 8 * cpu)?)?),
            symbol("runqueues"),
            field_offset(&btf, "rq", "scx"),
            field_offset(&btf, "scx_rq", "cpuperf_target"),
        ];
        let address = parts.into_iter().try_fold(0u64, |sum, part| Some(sum.wrapping_add(part?)));
        Ok(Self { offset: offset_in_core(&core, address.context("no such field")?)?, core })
    }

    pub fn read(&self) -> Result<f64> {
        Ok(f64::from(word(&self.core, self.offset)? as u32))
    }
}
