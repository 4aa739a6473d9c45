// SPDX-License-Identifier: GPL-2.0-only
//! A restart under systemd. The old process leaves its scheduler in systemd's store of file
//! descriptors, and the new one takes that off only once its own programs have passed the verifier.

use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sd_notify::NotifyState;

use crate::kernel;

/// The unit makes this before it signals, since the signal does not say whether a start follows.
const RESTART_MARK: &str = "/run/scx/scx_now.restart";
const NAME: NotifyState = NotifyState::FdName("scheduler");
const PATIENCE: Duration = Duration::from_secs(30);

/// Only the first call after systemd has begun a restart says so.
pub fn take_restart_mark() -> bool {
    std::fs::remove_file(RESTART_MARK).is_ok()
}

/// Has systemd keep these open.
pub fn leave(files: &[BorrowedFd]) -> Result<()> {
    sd_notify::notify_with_fds(
        &[NotifyState::FdStore, NAME, NotifyState::Custom("FDPOLL=0")],
        files,
    )
    .context("cannot leave the scheduler with systemd")
}

/// The scheduler that the last process left attached.
pub struct Predecessor(Vec<OwnedFd>);

impl Predecessor {
    /// Call once. From here on it goes with this process, however that ends.
    pub fn inherit() -> Result<Option<Self>> {
        // SAFETY: systemd has passed these to this process, and nothing else in it knows of them.
        let own = |fd| unsafe { OwnedFd::from_raw_fd(fd) };
        let files = Vec::from_iter(sd_notify::listen_fds()?.map(own));
        if files.is_empty() {
            return Ok(None);
        }
        sd_notify::notify(&[NotifyState::FdStoreRemove, NAME])?;
        Ok(Some(Self(files)))
    }

    /// The kernel detaches it in the background.
    pub fn dismiss(self) {
        drop(self.0);
        let began = Instant::now();
        while kernel::attached_scheduler().is_some() && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
