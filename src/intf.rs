// SPDX-License-Identifier: GPL-2.0-only
//! The types and limits of `src/bpf/intf.h`.

#[allow(warnings, clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/bpf_intf.rs"));
}
pub use generated::*;

macro_rules! plain_data {
    ($($name:ty),*) => {$(
        // SAFETY: these hold only integers, with any padding spelled out as a field.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl bytemuck::Pod for $name {}
    )*};
}
plain_data!(cpu_place, llc_shape, notice, counters, wait_slot, cgroup_totals, tally);
