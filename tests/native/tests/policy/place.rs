// SPDX-License-Identifier: GPL-2.0-only
//! The order in which idle CPUs are tried, and the class that a task wants.

use proptest::prelude::*;
use scx_now_native::core::*;
use scx_now_native::{clamp, core as Core, nth_choice, sizes, wanted_core};

use crate::seeded;

/// Where a whole core of a class, or a thread of one, comes in the order for `wanted`.
fn rank(wanted: Core, class: Core, whole: bool) -> u32 {
    let choice = 2 * class as u32 + u32::from(!whole);
    (0..10).find(|&nth| nth_choice(wanted, nth) == choice).expect("every choice is tried")
}

#[test]
fn every_cpu_is_tried_with_whole_cores_first_and_tickless_ones_last() {
    for wanted in [CORE_BIG, CORE_MEDIUM, CORE_LITTLE] {
        for class in [CORE_PREFERRED, CORE_BIG, CORE_MEDIUM, CORE_LITTLE] {
            assert!(rank(wanted, class, true) < rank(wanted, class, false));
            assert!(rank(wanted, class, false) < rank(wanted, CORE_TICKLESS, true));
        }
    }
}

#[test]
fn a_sibling_comes_after_any_core_that_is_half_as_fast() {
    let sibling = rank(CORE_BIG, CORE_PREFERRED, false);
    assert!(
        rank(CORE_BIG, CORE_MEDIUM, true) < sibling && sibling < rank(CORE_BIG, CORE_LITTLE, true)
    );
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_wanted_core_is_enough_for_the_clamp(frugal: bool, a in 0..=1024u32, b in 0..=1024u32, little in 0..512u32, medium in 512..819u32) {
        let (min, max) = (a.min(b), a.max(b));
        let size = match wanted_core(frugal, clamp { min, max }, sizes { little, medium }) {
            CORE_LITTLE => little,
            CORE_MEDIUM => medium,
            _ => 1024,
        };
        let need = if frugal { min } else { max };
        prop_assert!(size >= need);
        prop_assert!(size < 1024 || max > medium);
    }
}
