// SPDX-License-Identifier: GPL-2.0-only
//! The arithmetic of cgroup weights and quotas, of the histogram, and of CPU speed.

use proptest::collection::vec;
use proptest::prelude::*;
use scx_now::stats::bucket_end_ns;
use scx_now_native::*;

use crate::calls::*;
use crate::{MS, moment, seeded, share};

const WHOLE: u64 = 1 << 20;

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn members_divide_their_groups_weight(cpu_weight in 1..=10_000u32, nices in vec(-10..10, 1..50)) {
        let weight = group_weight(cpu_weight);
        let load: u32 = nices.iter().map(|&nice| nice_weight(nice)).sum();
        let part = |&nice| share_in_parent(share_of_weight(nice_weight(nice)), weight, load.into(), WHOLE);
        let (sum, whole) = (nices.iter().map(part).sum::<u64>(), share_of_weight(weight));
        prop_assert!(whole.abs_diff(sum) <= nices.len() as u64);
    }

    #[test]
    fn a_share_is_the_product_down_the_tree(levels in vec((50..=1000u32, 0..3000u32), 1..5)) {
        let (mut share, mut member, mut exact) = (share_of_weight(1024), 1024, 1024.0);
        for (cpu_weight, siblings) in levels {
            let weight = group_weight(cpu_weight);
            share = share_in_parent(share, weight, (member + siblings).into(), WHOLE);
            exact *= f64::from(weight) / f64::from(member + siblings);
            member = weight;
        }
        prop_assert!((share as f64 / 1024.0 / exact - 1.0).abs() < 1e-2);
    }

    #[test]
    fn any_load_gives_a_usable_share(share in share(), cpu_weight in 0..=10_000u32, load: u64, debt: i64) {
        let weight = group_weight(cpu_weight);
        prop_assert!((1..=share_of_weight(weight).max(1)).contains(&share_in_parent(share, weight, load, pace_of(debt))));
    }

    /// However its reports are spaced. A group that seemed to use more would lose its claim.
    #[test]
    fn a_meter_of_one_cpu_reads_just_under_one(steps in vec(MS / 10..8 * MS, 1..20)) {
        let mut sum = 0;
        for &step in steps.iter().cycle().take(4000) {
            sum = sum - meter_decay(sum as i64, step) + metered_ns(step, step);
        }
        prop_assert!((0.98..1.01).contains(&(sum as f64 / (32 * MS) as f64)));
        prop_assert_eq!(meter_decay(sum as i64, u64::MAX), sum);
    }

    /// It has its CPUs to itself, so their price is its own share, and its time is all due.
    #[test]
    fn a_member_pays_the_price_but_no_more_than_its_claim(
        weight in 2..100_000u32, others in 1..100_000u64, claimed in 0.0..1.0f64, cpus in 1..64u64, ns in MS..30 * MS,
    ) {
        let claim = 1 + (claimed * f64::from(weight - 1)) as u64;
        let part = part_of(weight, claim, cpus * 1024, claim + others, WHOLE);
        prop_assert!(part_used_ns(part, 1 << 30, cpus * ns) <= ns * claim / (claim + others));
        let part = part_of(weight, weight.into(), cpus * 1024, u64::from(weight) + others, WHOLE);
        let whole_ns = 8 * ns * u64::from(weight) / (u64::from(weight) + others);
        prop_assert!(part_used_ns(part, 8 * ns, ns).abs_diff(whole_ns) < 300);
    }

    /// Its members use `error` times what they are meant to, and say so after each of `steps`.
    #[test]
    fn a_group_gets_its_share_however_wrong_its_load_is(error in 0.4..8.0f64, steps in vec(MS / 10..3 * MS, 1..20)) {
        let (mut debt, mut used, mut elapsed) = (0, 0.0, 0);
        for &step in steps.iter().cycle() {
            let more = error * step as f64 * pace_of(debt) as f64 / WHOLE as f64;
            debt += debt_change(debt, more as i64 - step as i64);
            (used, elapsed) = (used + more, elapsed + step);
            prop_assert!((0.0..=224.0 * MS as f64).contains(&(debt as f64)));
            if elapsed > 10_000 * MS {
                break;
            }
        }
        prop_assert!((used / elapsed as f64 - 1.0).abs() < 0.025);
    }

    /// One task, beside siblings that are never short of tasks, in a group that is due so many CPUs.
    #[test]
    fn a_claim_settles_at_what_its_tasks_can_use(weight in 1..=102_400u32, siblings in 1024..100_000u64, cpus in 2..64u64) {
        let worth = |claim: u64| cpus as f64 * claim as f64 / (siblings + claim) as f64;
        let usage = |claim| (1024.0 * (worth(claim).min(1.0) + cpus as f64 - worth(claim))) as u64;
        let claim = (0..100).fold(weight.into(), |claim, _| claim_of(weight, 1024, siblings, usage(claim)));
        prop_assert!(worth(claim) < 1.35 && (claim == u64::from(weight) || worth(claim) > 0.99));
    }

    #[test]
    fn quota_costs_are_exact(quota in 1000..1u64 << 40, period in 1000..=1_000_000u64, ran in 0..60_000 * MS) {
        let cost = cost(&quota_of(quota, period, 0, 0), ran);
        prop_assert_eq!(u128::from(cost), u128::from(ran) * u128::from(period) / u128::from(quota));
    }

    #[test]
    fn a_group_starts_again_in_the_step_in_which_it_has_paid(paid_at in moment(), period_us in 1000..=1_000_000u64, seed: u64) {
        let quota = quota_of(1000, period_us, 0, seed);
        let start = step_at(&quota, paid_at);
        prop_assert!(paid_at.wrapping_sub(start) < (period_us * 1000).min(17 * MS));
        prop_assert_eq!(step_at(&quota, start), start);
    }

    #[test]
    fn a_rested_group_may_spend_its_quota_and_burst_and_no_more(
        now in moment(), quota_us in 1000..1_000_000u64, period_us in 1000..=1_000_000u64, burst_us in 0..1_000_000u64, seed: u64,
    ) {
        let quota = quota_of(quota_us, period_us, burst_us, seed);
        let rested = expire(&quota, now.wrapping_sub(1 << 50), now);
        let start = |us: u64| step_at(&quota, rested.wrapping_add(cost(&quota, us * 1000)));
        let allowance_us = quota_us + burst_us.min(quota_us);
        prop_assert!(!time_after(start(allowance_us * 998 / 1000), now));
        prop_assert!(time_after(start(allowance_us + 1), now));
    }

    #[test]
    fn a_wait_falls_in_the_bucket_that_the_loader_expects(ns in (0..35u32, any::<u64>()).prop_map(|(bits, n)| n % (1u64 << bits))) {
        let bucket = hist_bucket(ns) as usize;
        prop_assert!(ns < bucket_end_ns(bucket));
        prop_assert!(bucket == 0 || ns >= bucket_end_ns(bucket - 1));
        prop_assert!(bucket_end_ns(bucket) <= ns + ns / 8 + 1024);
    }

    #[test]
    fn speed_follows_use(previous in 0..=1024u32, current in 0..=1024u32, busy in 0..20 * MS, window in 8 * MS..10_000 * MS) {
        let request = speed_request(previous, current, busy, window);
        prop_assert!(request <= 1024);
        prop_assert!(u64::from(request) >= (u64::from(current) * busy / window).min(1024));
        prop_assert_eq!(speed_request(previous, current, window, window), 1024);
        prop_assert!(speed_request(previous, current, 0, window) < previous.max(1));
    }

    #[test]
    fn a_long_sleep_does_not_slow_a_burst(current in 200..=1024u32, ran in 0..20 * MS, slept in 8 * MS..10_000 * MS) {
        prop_assert_eq!(task_speed(0, current, ran, slept), task_speed(0, current, ran, 8 * MS));
    }
}

#[test]
fn the_extremes_fit() {
    assert_eq!(quota_of(u64::MAX, 100_000, 0, 0).quota_us, 0);
    assert_eq!(quota_of(u64::MAX / 1000, 100_000, 0, 0).quota_us, 0);
    assert_eq!([hist_bucket(0), hist_bucket(u64::MAX)], [0, HIST_BUCKETS - 1]);
}
