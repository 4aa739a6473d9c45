// SPDX-License-Identifier: GPL-2.0-only
//! Time, virtual time, and what does and does not change a task's lag.

use proptest::collection::vec;
use proptest::prelude::*;
use scx_now_native::*;

use crate::calls::*;
use crate::{MS, at, moment, offset, seeded, share};

#[test]
fn the_weights_are_the_kernels() {
    assert_eq!([-20, -5, 0, 5, 19].map(|nice| nice_weight(nice)), [88761, 3121, 1024, 335, 15]);
    assert_eq!((-20..20).map(|nice| nice_weight(nice)).sum::<u32>(), 445_163);
    for nice in -20..19 {
        let step = f64::from(nice_weight(nice)) / f64::from(nice_weight(nice + 1));
        assert!((1.19..1.29).contains(&step), "nice {nice}: {step}");
    }
    assert_eq!([i32::MIN, 20].map(|nice| nice_weight(nice)), [1024; 2]);
}

/// What a task can do without running. Levels move only where `Others` says so.
#[derive(Clone, Copy, Debug)]
enum Step {
    Move(usize),
    Yield,
    SleepAndWake(cause),
    /// Other tasks run, and the level of a CPU moves on by this much.
    Others(usize, u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (0..3usize).prop_map(Step::Move),
        Just(Step::Yield),
        prop_oneof![Just(cause::CAUSE_TASK), Just(cause::CAUSE_INTERRUPT)]
            .prop_map(Step::SleepAndWake),
        (0..3usize, 0..MS).prop_map(|(cpu, vt)| Step::Others(cpu, vt)),
    ]
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn the_time_helpers_survive_the_wrap(base in moment(), gap in offset()) {
        let other = at(base, gap);
        prop_assert_eq!((time_after(other, base), time_before(other, base)), (gap > 0, gap < 0));
        prop_assert_eq!((time_delta(other, base), time_offset(other, base)), (gap.max(0), gap));
        prop_assert_eq!(time_later(other, base), at(base, gap.max(0)));
        prop_assert_eq!(time_earlier(other, base), at(base, gap.min(0)));
    }

    #[test]
    fn no_share_or_run_time_overflows(share in share(), ran in prop_oneof![0..60_000 * MS, any::<u64>()]) {
        let exact = (u128::from(ran.min(1 << 36)) << 20) / u128::from(share);
        prop_assert_eq!(u128::from(to_vt(ran, share)), exact);
        prop_assert!(to_ns(ran, share) <= 1 << 36);
    }

    #[test]
    fn a_charge_moves_the_task_by_its_share_and_the_level_by_the_load(
        level in moment(), share in share(), others in share(), ran in 0..100 * MS,
    ) {
        let (mut task, mut cpu) = (task(level, share, 20 * MS), runq { level, load: share + others });
        charge(&mut task, &mut cpu, ran);
        prop_assert_eq!(task.vtime, level.wrapping_add(to_vt(ran, share)));
        prop_assert_eq!(cpu.level, level.wrapping_add(to_vt(ran, share + others)));
    }

    #[test]
    fn saved_credit_and_loans_leave_the_level_alone(level in moment(), share in share(), ran in 0..10 * MS) {
        let mut cpu = runq { level, load: 2 * share };
        charge(&mut task(level.wrapping_sub(to_vt(12 * MS, share)), share, MS), &mut cpu, ran);
        let mut borrower = task(level, share, MS);
        lend(&mut borrower);
        charge(&mut borrower, &mut cpu, ran);
        prop_assert_eq!(cpu.level, level);
        prop_assert_eq!(borrower.vtime, level.wrapping_add(to_vt(ran, share)));
    }

    #[test]
    fn credit_and_debt_are_bounded(
        vtime in moment(), level in moment(), share in share(), load in share(), ran in 0..60_000 * MS, idle in prop_oneof![Just(0), 1..100 * MS],
    ) {
        let (mut task, mut cpu) = (task(vtime, share, MS), runq { level, load });
        come_back(&mut task, &cpu, idle);
        let credit_ns = to_ns(time_delta(level, task.vtime) as u64, share);
        prop_assert!(u128::from(credit_ns) * u128::from(load.max(share)) <= u128::from(30 * MS) * u128::from(share));
        cpu.load += share;
        charge(&mut task, &mut cpu, ran);
        prop_assert!(time_delta(task.vtime, cpu.level) as u64 <= to_vt(200 * MS, share));
    }

    #[test]
    fn idle_time_clears_a_debt_and_earns_no_more_than_itself(level in moment(), debt in 0..200 * MS, idle in 1..30 * MS) {
        let share = share_of_weight(1024);
        let mut task = task(level.wrapping_add(debt), share, MS);
        come_back(&mut task, &runq { level, load: 0 }, idle);
        prop_assert_eq!(time_offset(level, task.vtime), idle as i64);
    }

    #[test]
    fn a_brisk_turn_is_paid_for_within_a_short_slice(level in moment(), others in 1..6u64) {
        let share = share_of_weight(1024);
        let mut cpu = runq { level, load: (1 + others) * share };
        let turn = brisk_turn_ns(share, cpu.load);
        let mut talker = task(level, share, turn);
        charge(&mut talker, &mut cpu, turn);
        prop_assert!(to_ns(time_delta(talker.vtime, cpu.level) as u64, cpu.load) <= 3 * MS + 10);
    }

    /// The lag stays within what a sleeper may keep, which is the one thing that takes any away.
    #[test]
    fn no_moves_yields_or_sleeps_create_or_destroy_credit(
        mut levels in [moment(), moment(), moment()], first in -100_000_000..5_000_000i64, steps in vec(step(), 0..24),
    ) {
        let share = share_of_weight(1024);
        let (mut cpu, mut due) = (0, first);
        let mut task = task(at(levels[0], -first), share, MS);
        for step in steps {
            match step {
                Step::Move(to) => change_cpu(&mut task, levels[std::mem::replace(&mut cpu, to)], levels[to]),
                Step::Yield => {
                    end_turn(&mut task);
                    renew(&mut task, MS, 20 * MS);
                }
                Step::SleepAndWake(cause) => {
                    come_back(&mut task, &runq { level: levels[cpu], load: share }, 0);
                    wake(&mut task, levels[cpu], cause);
                }
                Step::Others(other, vt) => {
                    levels[other] = levels[other].wrapping_add(vt);
                    due += if other == cpu { vt as i64 } else { 0 };
                }
            }
            prop_assert_eq!(time_offset(levels[cpu], task.vtime), due);
        }
    }

    #[test]
    fn an_heir_has_the_same_lag_in_time(
        level in moment(), other in moment(), lag in -100_000_000..30_000_000i64, nices in (-20..20, -20..20),
    ) {
        let [own, theirs] = [nices.0, nices.1].map(|nice| share_of_weight(nice_weight(nice)));
        let vt = to_vt(lag.unsigned_abs(), own) as i64 * lag.signum();
        let mut heir = task(0, theirs, MS);
        inherit(&mut heir, other, &task(at(level, -vt), own, MS), level);
        let kept = time_offset(other, heir.vtime);
        prop_assert!((to_ns(kept.unsigned_abs(), theirs) as i64 * kept.signum() - lag).abs() <= 200);
    }

    #[test]
    fn a_share_that_flickers_changes_no_lag(level in moment(), lag in offset(), share in share(), factor in 1..4u64) {
        let mut task = task(at(level, lag), share, MS);
        reweigh(&mut task, level, share * factor);
        reweigh(&mut task, level, share);
        prop_assert_eq!(task.vtime, at(level, lag));
    }

    #[test]
    fn a_far_greater_share_keeps_the_debt_in_time(level in moment(), debt in 1..100 * MS, old in 1..1000u64) {
        let (mut task, new) = (task(level.wrapping_add(to_vt(debt, old)), old, MS), 1 << 20);
        reweigh(&mut task, level, new);
        prop_assert!(debt.abs_diff(to_ns(time_delta(task.vtime, level) as u64, new)) <= 2);
    }

    #[test]
    fn turns_shrink_but_never_vanish(slice in 100_000..=100 * MS, share in share(), load in share()) {
        let given = longest_turn_ns(slice, share, share + load);
        prop_assert!((slice.min(MS / 2)..=slice).contains(&given));
        prop_assert!(longest_turn_ns(slice, share, share + 2 * load) <= given);
    }
}
