// SPDX-License-Identifier: GPL-2.0-only
//! Property tests of `include/`. They are seeded, so every run tries the same cases.

mod account;
mod calls;
mod decisions;
mod heap;
mod limits;
mod place;
mod sequences;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MS: u64 = 1_000_000;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}

fn at(base: u64, offset: i64) -> u64 {
    base.wrapping_add_signed(offset)
}

/// A moment anywhere, but mostly near where unsigned or signed numbers wrap.
fn moment() -> impl Strategy<Value = u64> {
    let near = |centre: u64| {
        (-1_000_000_000..1_000_000_000i64).prop_map(move |d| centre.wrapping_add_signed(d))
    };
    prop_oneof![near(0), near(1 << 63), any::<u64>()]
}

/// How far one time is from another: often nothing or next to it, and up to a second.
fn offset() -> impl Strategy<Value = i64> {
    prop_oneof![-2..3i64, -1_000_000_000..1_000_000_000i64]
}

/// From the least that there is, to the weight of a top-level cgroup at its greatest.
fn share() -> impl Strategy<Value = u64> {
    prop_oneof![
        (-20..20)
            .prop_map(|nice| scx_now_native::share_of_weight(scx_now_native::nice_weight(nice))),
        1..10_000u64,
        1..=(102_400u64 << 10),
    ]
}
