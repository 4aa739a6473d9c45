// SPDX-License-Identifier: GPL-2.0-only
//! The samples of the peers in counted time, which the host has no part in, and so are kept.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::contenders::{BASE, Contender};
use crate::guest::{self, Kernel};
use crate::host;
use crate::measure::Turn;
use crate::results::{Outcome, Sample};
use crate::workloads;

/// What any workload is made of, besides its own module.
const COMMON: [&str; 15] = [
    guest::KERNEL_OPTIONS,
    include_str!("cgroup.rs"),
    include_str!("model.rs"),
    include_str!("moves.rs"),
    include_str!("sync.rs"),
    include_str!("task.rs"),
    include_str!("workloads/mod.rs"),
    include_str!("workloads/latency.rs"),
    include_str!("workloads/messages.rs"),
    include_str!("workloads/setting.rs"),
    include_str!("workloads/shares.rs"),
    include_str!("workloads/throughput.rs"),
    include_str!("../../scripts/lockstep/lockstep.patch"),
    include_str!("../../scripts/lockstep/hardware.patch"),
    include_str!("../../scripts/lockstep/caches.c"),
];

fn hash(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// One file for each sample, named after all that it depends on.
pub struct Cache {
    directory: PathBuf,
    kernel: String,
    /// The scx_now that `--against` names.
    base: Option<String>,
}

impl Cache {
    pub fn open(kernel: &Kernel, base: Option<&Path>) -> Result<Self> {
        let directory = host::script("cache.sh", &["results"])?.join(hash(COMMON));
        fs::create_dir_all(&directory)?;
        let base = base.map(fs::read).transpose()?.map(hash);
        Ok(Self { directory, kernel: hash(fs::read(&kernel.image)?), base })
    }

    fn path(&self, turn: &Turn, workload: &str) -> Option<PathBuf> {
        let (contender, machine) = (Contender::named(&turn.scheduler)?, turn.mode.machine());
        let base = self.base.as_ref().filter(|_| contender.name == BASE);
        if (contender.is_ours() && base.is_none()) || !machine.counted {
            return None;
        }
        let key = hash((
            (&self.kernel, format!("{machine:?}")),
            (contender.command, contender.version, base),
            (workloads::source(workload).ok()?, &turn.tools),
        ));
        Some(self.directory.join(format!("{}.{workload}.{}.{key}", turn.scheduler, turn.round)))
    }

    pub fn get(&self, turn: &Turn, workload: &str) -> Option<Sample> {
        serde_json::from_slice(&fs::read(self.path(turn, workload)?).ok()?).ok()
    }

    /// A failure or a skip may be the host's doing, and is tried again.
    pub fn put(&self, turn: &Turn, sample: &Sample) -> Result<()> {
        match (self.path(turn, &sample.workload), &sample.outcome) {
            (None, _) | (_, Outcome::Failed(_) | Outcome::Skipped(_)) => Ok(()),
            (Some(path), _) => Ok(fs::write(path, serde_json::to_vec(sample)?)?),
        }
    }
}
