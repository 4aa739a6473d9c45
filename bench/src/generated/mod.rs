// SPDX-License-Identifier: GPL-2.0-only
//! Programs that are drawn from a seed. The benchmark scores them, and the audit mixes them.

mod draw;
pub mod line;
mod locks;
mod meter;
mod program;
pub mod score;
mod shapes;
pub mod trial;

pub use draw::{log_uniform, one_of};
pub use meter::{BIN, Meter};
pub use program::{Call, Class, Cpus, Lock, Program, Shape, Spread};
