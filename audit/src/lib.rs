// SPDX-License-Identifier: GPL-2.0-only
//! The audit. A seed draws a scenario, a guest plays it, and the host checks each promise against
//! the kernel's trace and the work that the tasks counted. docs/audit.md is the manual.

pub mod arithmetic;
pub mod draw;
pub mod play;
pub mod promises;
pub mod recording;
pub mod scenario;
pub mod studio;
pub mod timeline;
pub mod trace;
