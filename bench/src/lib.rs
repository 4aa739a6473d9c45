// SPDX-License-Identifier: GPL-2.0-only
//! The benchmark of scx_now, and what it shares with the guest tests: guests, tasks, cgroups,
//! schedulers and workloads.

pub mod against;
pub mod cache;
pub mod cgroup;
pub mod contenders;
pub mod demo;
pub mod generated;
pub mod guest;
pub mod heap;
pub mod host;
pub mod kernel_log;
pub mod machine;
pub mod measure;
pub mod model;
pub mod moves;
pub mod plan;
pub mod profile;
pub mod report;
pub mod results;
pub mod runner;
pub mod scheduler;
pub mod sync;
pub mod task;
pub mod workloads;
