// SPDX-License-Identifier: GPL-2.0-only
//! What it means when the kernel takes the scheduler off.

use std::io::Write;

use anyhow::{Result, bail};
use scx_utils::ScxExitKind;

use crate::kernel::Features;
use crate::text;

/// The kernel's account of an exit. scx_utils has a type for this, but it panics if a task in the
/// dump has a name that is not UTF-8.
pub struct Exit<'a> {
    pub kind: i32,
    pub code: i64,
    pub reason: &'a [u8],
    pub message: &'a [u8],
    pub dump: &'a [u8],
}

/// What to do after an exit that was no failure, and its reason.
#[derive(Debug, PartialEq)]
pub enum Next {
    Stop(String),
    Restart(String),
}

/// Builds an [`Exit`] from a loaded skeleton that has `UEI_DEFINE(uei)`.
#[macro_export]
macro_rules! exit_of {
    ($skel:expr) => {{
        let uei = &$skel.maps.data_data.as_ref().expect("UEI_DEFINE has data").uei;
        let dump = ::libbpf_rs::MapCore::lookup(
            &$skel.maps.data_uei_dump,
            &0u32.to_ne_bytes(),
            ::libbpf_rs::MapFlags::ANY,
        );
        $crate::exit::Exit {
            kind: uei.kind,
            code: uei.exit_code,
            reason: &uei.reason.map(|c| c as u8),
            message: &uei.msg.map(|c| c as u8),
            dump: &dump.ok().flatten().unwrap_or_default(),
        }
        .report()
    }};
}

impl Exit<'_> {
    /// Tells the user. An ejection is an error, and comes with the kernel's dump.
    pub fn report(&self) -> Result<Next> {
        let mut why = text::printable(text::until_nul(self.reason));
        let message = text::printable(text::until_nul(self.message));
        if !message.is_empty() {
            why = format!("{why} ({message})");
        }
        if self.kind < ScxExitKind::Error as i32 {
            if self.code as u64 & *scx_utils::SCX_ECODE_ACT_RESTART != 0 {
                log::info!("restarting: {why}");
                return Ok(Next::Restart(why));
            }
            log::info!("detached: {why}");
            return Ok(Next::Stop(why));
        }

        let lines = text::until_nul(self.dump).split(|&byte| byte == b'\n');
        let dump = lines.map(text::printable).collect::<Vec<_>>().join("\n");
        let _ = writeln!(std::io::stderr(), "{dump}");
        let stalled = self.kind == ScxExitKind::ErrorStall as i32;
        if stalled && dump.contains("rt_sched_class") && !Features::detect().deadline_server {
            why += "; a real-time task was holding a CPU, and before Linux 7.0 the kernel lets it \
                    starve tasks that cannot leave that CPU, so limit that task or upgrade";
        }
        bail!("the kernel ejected the scheduler and took over again: {why}")
    }
}
