// SPDX-License-Identifier: GPL-2.0-only
//! Keeping the loader small, since it runs for as long as the machine does.

/// Each thread that served a client would otherwise leave an arena of its own behind.
pub fn share_one_arena() {
    // SAFETY: takes no pointer, and is called before any other thread starts.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// The allocator keeps what is freed: tens of megabytes after loading, and a few after a large query.
pub fn release() {
    // SAFETY: takes no pointer, and gives back only memory that is already free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
