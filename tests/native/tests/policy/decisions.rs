// SPDX-License-Identifier: GPL-2.0-only
//! Waking, picking, ticking and balancing.

use proptest::collection::vec;
use proptest::prelude::*;
use scx_now_native::*;

use crate::calls::*;
use crate::{MS, at, moment, offset, seeded, share};

const NICE_0: u64 = 1 << 20;

fn nice_share() -> impl Strategy<Value = u64> {
    (-10..10).prop_map(|nice| share_of_weight(nice_weight(nice)))
}

fn running(task: &account, level: u64, ran_ns: u64, talking: bool) -> runner {
    runner {
        deadline: deadline(task, level),
        share: task.share,
        ran_ns,
        request_ns: task.request_ns,
        sibling: false,
        talking,
        background: false,
    }
}

/// The index of the waiter that is taken, or `None` if `prev` goes on or nobody is due.
fn choose(level: u64, prev: &account, yields: u32, waiters: &[account]) -> Option<usize> {
    let mut pick = pick::default();
    begin(&mut pick, level, 0, prev, yields);
    let verdicts = waiters.iter().map(|task| offer(&mut pick, task, deadline(task, level)));
    let (index, verdict) =
        verdicts.enumerate().find(|(_, verdict)| *verdict != verdict::VERDICT_SKIP)?;
    (verdict == verdict::VERDICT_TAKE).then_some(index)
}

proptest! {
    #![proptest_config(seeded(4000))]

    /// The runner may be anywhere in a turn of any length, with as much credit as the level lets a
    /// busy task gather. Neither is in the bound, which has only the waiter's debt, request and share.
    #[test]
    fn a_wait_is_bounded_by_the_tasks_own_use_and_share(
        level in moment(), shares in [nice_share(), nice_share(), nice_share()], talking: bool,
        debt in 0..20 * MS, request in 50_000..3 * MS,
        slice in MS..100 * MS, used in 0.0..1.0f64, credit in -1.0..0.5f64,
    ) {
        let [own, theirs, rest] = shares;
        let mut cpu = runq { level, load: own + theirs + rest };
        let waiter = task(level.wrapping_add(to_vt(debt, own)), own, request);
        let mut hog = task(at(level, (-credit * to_vt(slice, theirs) as f64) as i64), theirs, slice);
        hog.left_ns -= (slice as f64 * used) as u64;

        let mut waited = 0;
        for _ in 0..100 {
            let more = delay(&waiter, &cpu, &running(&hog, cpu.level, waited, talking), cause::CAUSE_TASK);
            if more == 0 {
                break;
            }
            // As a timer does, it comes a little late.
            charge(&mut hog, &mut cpu, more + 1000);
            waited += more;
        }
        prop_assert_eq!(delay(&waiter, &cpu, &running(&hog, cpu.level, waited, talking), cause::CAUSE_TASK), 0);
        prop_assert!(waited <= ((debt + request.max(MS / 2)) * cpu.load / own).max(3 * MS) + MS);
    }

    #[test]
    fn an_interrupt_gives_a_task_with_credit_the_cpu_at_once(
        level in moment(), own in share(), theirs in share(), lag in offset(), request in 50_000..3 * MS, talking: bool,
    ) {
        let mut wakee = task(level.wrapping_sub(to_vt(request, own)), own, request);
        wake(&mut wakee, level, cause::CAUSE_INTERRUPT);
        let runner = running(&task(at(level, lag), theirs, MS), level, 0, talking);
        prop_assert_eq!(delay(&wakee, &runq { level, load: own + theirs }, &runner, cause::CAUSE_INTERRUPT), 0);
    }

    #[test]
    fn a_task_in_debt_is_never_urgent_and_never_preempts(level in moment(), debt in 1000..100 * MS, lag in offset()) {
        let mut wakee = task(level.wrapping_add(debt), NICE_0, MS);
        wake(&mut wakee, level, cause::CAUSE_INTERRUPT);
        let runner = running(&task(at(level, lag), NICE_0, 20 * MS), level, 10 * MS, false);
        let cpu = runq { level, load: 2 * NICE_0 };
        prop_assert!(delay(&wakee, &cpu, &runner, cause::CAUSE_INTERRUPT) >= debt);
    }

    #[test]
    fn a_talker_is_left_its_short_slice(level in moment(), ran in 0..3 * MS) {
        let wakee = task(level.wrapping_sub(30 * MS), NICE_0, MS);
        let runner = running(&task(level, NICE_0, MS), level, ran, true);
        prop_assert_eq!(delay(&wakee, &runq { level, load: 2 * NICE_0 }, &runner, cause::CAUSE_TASK), 3 * MS - ran);
    }

    #[test]
    fn a_thread_stops_its_sibling_only_for_something_much_shorter(level in moment(), request in 50_000..3 * MS) {
        let wakee = task(level.wrapping_sub(30 * MS), NICE_0, request);
        let runner = runner { sibling: true, ..running(&task(level, NICE_0, 3 * MS), level, MS, false) };
        let delay = delay(&wakee, &runq { level, load: 2 * NICE_0 }, &runner, cause::CAUSE_INTERRUPT);
        prop_assert!((delay == 0) == (request <= 3 * MS / 2) && delay < 3 * MS);
    }

    #[test]
    fn no_two_tasks_preempt_each_other(level in moment(), lags in [offset(), offset()], shares in [share(), share()]) {
        let [a, b] = [0, 1].map(|i| task(at(level, lags[i]), shares[i], MS));
        let cpu = runq { level, load: a.share + b.share };
        let takes = |a, b| delay(a, &cpu, &running(b, level, 10 * MS, false), cause::CAUSE_TASK) == 0;
        prop_assert!(!(takes(&a, &b) && takes(&b, &a)));
    }

    #[test]
    fn hastening_brings_a_deadline_in_and_no_further(
        level in moment(), lag in offset(), own in share(), others in share(), wait in 0..100 * MS,
    ) {
        let (mut waiter, cpu) = (task(at(level, lag), own, MS), runq { level, load: own + others });
        let ahead = |waiter: &account| deadline(waiter, level).wrapping_sub(level) as i64;
        let expected = ahead(&waiter).min(to_vt(wait, cpu.load) as i64);
        hasten(&mut waiter, &cpu, wait);
        prop_assert_eq!(ahead(&waiter), expected);
    }

    #[test]
    fn of_tasks_in_debt_the_one_that_owes_the_least_time_is_admitted(
        level in moment(), shares in [share(), share()], less in 1000..MS, more in 2 * MS..20 * MS,
    ) {
        let owing = |debt, share| task(level.wrapping_add(to_vt(debt, share)), share, MS);
        let (waiter, prev) = (owing(less, shares[0]), owing(more, shares[1]));
        let (mut pick, mut leeway) = (pick::default(), 0);
        for expected in [verdict::VERDICT_SKIP, verdict::VERDICT_TAKE] {
            begin(&mut pick, level, leeway, &prev, 0);
            prop_assert_eq!(offer(&mut pick, &waiter, deadline(&waiter, level)), expected);
            leeway = pick.least_debt_ns + 1;
        }
    }

    #[test]
    fn the_pick_is_the_earliest_deadline_that_is_eligible(
        level in moment(), tasks in vec((offset(), share(), 50_000..20 * MS), 2..10),
    ) {
        let mut tasks: Vec<_> = tasks.into_iter().map(|(lag, share, ns)| task(at(level, lag), share, ns)).collect();
        let (prev, key) = (tasks.remove(0), |task: &account| time_offset(deadline(task, level), level));
        tasks.sort_by_key(key);
        let eligible = |task: &account| !time_after(task.vtime, level);
        let best = tasks.iter().position(eligible).filter(|&i| !eligible(&prev) || key(&tasks[i]) <= key(&prev));
        prop_assert_eq!(choose(level, &prev, 0, &tasks), best);
    }

    #[test]
    fn a_few_yields_are_free_and_a_loop_gives_way(level in moment(), debt in 0..20 * MS) {
        let yielder = task(level.wrapping_sub(15 * MS), NICE_0, MS);
        let hog = [task(level.wrapping_add(debt), NICE_0, 20 * MS)];
        prop_assert_eq!(choose(level, &yielder, 3, &hog), None);
        prop_assert_eq!(choose(level, &yielder, 6, &hog), Some(0));
    }

    #[test]
    fn equals_take_whole_turns(request in 100_000..100 * MS) {
        prop_assert!(!cuts_in(&task(0, NICE_0, request), false, request));
        prop_assert!(cuts_in(&task(0, NICE_0, request), true, request));
        prop_assert!(cuts_in(&task(0, NICE_0, request / 2), false, request));
    }

    #[test]
    fn no_waiter_behind_a_busy_task_is_left_to_a_late_tick(delay in 0..10 * MS, tick in MS..=10 * MS) {
        prop_assert_eq!(turn_ending(delay, tick, true) == ending::ENDING_LATER, delay >= tick);
        prop_assert_eq!(turn_ending(delay, tick, false) == ending::ENDING_NOW, delay == 0);
    }

    #[test]
    fn rescues_keep_to_their_budget(start in moment(), gaps in vec(0..50 * MS, 1..200)) {
        let (mut now, mut paid_at, mut rescues) = (start, start.wrapping_sub(1 << 40), 0);
        for gap in &gaps {
            now = now.wrapping_add(*gap);
            if needs_rescue(1000 * MS, 30_000 * MS, paid_at, now) {
                (paid_at, rescues) = (rescue_paid_at(paid_at, now), rescues + 1);
            }
        }
        prop_assert!((1..=gaps.iter().sum::<u64>() / (100 * MS) + 9).contains(&rescues));
        prop_assert!(needs_rescue(15_000 * MS, 30_000 * MS, paid_at, now));
    }

    #[test]
    fn only_a_cpu_that_is_ahead_pulls_and_it_owes_at_most_a_slice(
        progress in moment(), gap in offset(), loads in [share(), share()], share in share(), hot: bool,
    ) {
        let (own, peer) = (standing { progress: at(progress, gap), load: loads[0] }, standing { progress, load: loads[1] });
        prop_assert!(!should_pull(own, peer, share, hot) || (gap > 0 && !should_pull(peer, own, share, hot)));
        let mut pulled = task(progress, share, MS);
        compensate(&mut pulled, own, peer, 20 * MS);
        let owed = time_offset(progress, pulled.vtime);
        prop_assert!((0..=gap.max(0)).contains(&owed) && to_ns(owed as u64, share) <= 20 * MS);
        prop_assert!((gap + progress_correction(own, peer)).unsigned_abs() <= max_gap_vt(own, peer));
    }
}

/// The lazy flag is 0 on a kernel without it, and a request must not get lost there.
#[test]
fn every_strength_has_a_flag_or_a_tick_that_preempts() {
    use strength::*;
    for (lazy, local, tickless) in (0..8).map(|bits| (bits & 1, bits & 2 > 0, bits & 4 > 0)) {
        let flag = |strength| {
            preempt_flag(strength, local, tickless, preempt_flags { immediate: 2, lazy })
        };
        assert_eq!([flag(STRENGTH_NONE), flag(STRENGTH_IMMEDIATE)], [0, 2]);
        let fallback = if local || tickless { 2 } else { 0 };
        assert_eq!(flag(STRENGTH_LAZY), if lazy > 0 { lazy } else { fallback });
    }
    let auto = |local, background| preempt_strength(preempt_mode::MODE_AUTO, local, background);
    assert_eq!(
        [auto(true, false), auto(true, true), auto(false, false)],
        [STRENGTH_LAZY, STRENGTH_IMMEDIATE, STRENGTH_IMMEDIATE]
    );
}
