// SPDX-License-Identifier: GPL-2.0-only
//! What outlives the process: how the scheduler last ended, and how often it has been ejected.

use std::fs;
use std::io::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};

const DIRECTORY: &str = "/var/lib/scx_now";
const FILE: &str = "/var/lib/scx_now/history.json";

#[derive(Clone, Deserialize, Serialize)]
pub struct LastExit {
    pub reason: String,
    /// As in RFC 3339, if it is known.
    pub at: Option<String>,
}

/// Stored data: add fields, but change none.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct History {
    pub ejections: u64,
    last_exit: Option<LastExit>,
    /// A scheduler has attached, and its exit has not been recorded.
    attached: bool,
}

impl History {
    /// Empty before the first start.
    pub fn read() -> Self {
        serde_json::from_slice(&fs::read(FILE).unwrap_or_default()).unwrap_or_default()
    }

    /// Unless the scheduler `is_running`, one whose exit is not recorded has had no chance to do so.
    pub fn last_exit(&self, is_running: bool) -> Option<LastExit> {
        let reason = "the process was killed, or the machine went down".into();
        if self.attached && !is_running {
            Some(LastExit { reason, at: None })
        } else {
            self.last_exit.clone()
        }
    }

    fn write(&self) -> Result<()> {
        fs::create_dir_all(DIRECTORY)?;
        let mode = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(DIRECTORY)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.as_file().sync_all()?;
        Ok(file.persist(FILE).map(drop)?)
    }

    /// Scheduling matters more than its history, so a failure is only a warning.
    fn change(change: impl FnOnce(&mut Self)) {
        let mut history = Self::read();
        change(&mut history);
        if let Err(error) = history.write() {
            log::warn!("cannot write {FILE}, so exits and ejections are not remembered: {error}");
        }
    }

    pub fn note_attach() {
        Self::change(|it| (it.last_exit, it.attached) = (it.last_exit(false), true));
    }

    pub fn note_exit(reason: String, ejected: bool) {
        let last_exit =
            Some(LastExit { reason, at: Some(format!("{:.0}", jiff::Timestamp::now())) });
        Self::change(|it| {
            *it = Self { ejections: it.ejections + u64::from(ejected), last_exit, attached: false };
        });
    }
}
