// SPDX-License-Identifier: GPL-2.0-only
//! Taking a CPU, picking, boosting and balancing.

use proptest::collection::vec;
use proptest::prelude::*;
use scx_now_native::cause::*;
use scx_now_native::rank::*;
use scx_now_native::way_out::*;
use scx_now_native::*;

use crate::calls::*;
use crate::{MS, at, moment, offset, seeded, share};

const NICE_0: u64 = 1 << 20;

fn nice_share() -> impl Strategy<Value = u64> {
    (-10..10).prop_map(|nice| share_of_weight(nice_weight(nice)))
}

const NEVER: u64 = 1 << 36;

fn any_rank() -> impl Strategy<Value = rank> {
    prop_oneof![Just(RANK_IDLE), Just(RANK_BATCH), Just(RANK_NORMAL)]
}

fn any_cause() -> impl Strategy<Value = cause> {
    prop_oneof![Just(CAUSE_NONE), Just(CAUSE_TASK), Just(CAUSE_URGENT_TASK), Just(CAUSE_INTERRUPT)]
}

/// It has just woken, with a slice of `slice_ns`.
fn wakee(vtime: u64, share: u64, slice_ns: u64, level: u64, cause: cause) -> account {
    let mut wakee = task(vtime, share, slice_ns);
    wake(&mut wakee, level, is_event(cause, RANK_NORMAL));
    wakee
}

fn delay(waiter: &account, cause: cause, hold: &hold, cpu: &runq, now: u64) -> u64 {
    takeover(&make_bid(waiter, cpu.level, RANK_NORMAL, cause), hold, cpu, now)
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
    #![proptest_config(ProptestConfig { max_global_rejects: 100_000, ..seeded(4000) })]

    /// The current task has any policy, share and lag, and is anywhere in any slice. Only one that is
    /// under its share too is protected, and only from a task that another has woken.
    #[test]
    fn an_event_gives_a_task_with_credit_the_cpu_at_once(
        level in moment(), now in moment(), own in share(), theirs in share(), lag in offset(),
        slices in [50_000..3 * MS, 50_000..100 * MS], rank in any_rank(), protected: bool, urgent_waker: bool,
    ) {
        let cause = if urgent_waker { CAUSE_URGENT_TASK } else { CAUSE_INTERRUPT };
        let wakee = wakee(level.wrapping_sub(to_vt(slices[0].max(MS / 2), own)), own, slices[0], level, cause);
        let hold = holding(&task(at(level, lag), theirs, slices[1]), level, rank, now);
        let hold = hold { protected: protected && !(urgent_waker && hold.entitled), ..hold };
        prop_assert_eq!(delay(&wakee, cause, &hold, &runq { level, load: own + theirs }, now), 0);
    }

    /// Whatever woke it, and whatever the current task is. That one runs until the moment that it
    /// is given or to the end of its slice, and then the CPU picks.
    #[test]
    fn a_task_with_credit_waits_for_one_slice_at_most(
        level in moment(), now in moment(), own in nice_share(), theirs in nice_share(), cause in any_cause(),
        slices in [50_000..3 * MS, 50_000..3 * MS], lag in -0.5..2.0f64, rank in any_rank(), protected: bool,
    ) {
        let waiter = wakee(level.wrapping_sub(to_vt(slices[0].max(MS / 2), own)), own, slices[0], level, cause);
        let mut current = task(at(level, (lag * to_vt(slices[1], theirs) as f64) as i64), theirs, slices[1]);
        let mut cpu = runq { level, load: own + theirs };
        let hold = hold { protected, ..holding(&current, level, rank, now) };
        let waited = delay(&waiter, cause, &hold, &cpu, now).min(hold.ends_at.wrapping_sub(now));
        prop_assert!(waited <= slices[1].max(MS / 2));
        if waited > 0 {
            charge(&mut current, &mut cpu, waited);
            renew(&mut current, 50_000, 3 * MS);
            prop_assert_eq!(choose(cpu.level, &current, 0, &[waiter]), Some(0));
        }
    }

    /// The moment comes once the level has repaid the debt, or the current task has had a quantum.
    #[test]
    fn a_task_in_debt_is_never_urgent_and_waits_only_for_its_debt(
        level in moment(), now in moment(), shares in [nice_share(), nice_share()], owed in 1000..20 * MS,
    ) {
        let [own, theirs] = shares;
        let waiter = wakee(level.wrapping_add(to_vt(owed, own)), own, MS, level, CAUSE_INTERRUPT);
        let mut current = task(level, theirs, 100_000 * MS);
        let mut cpu = runq { level, load: own + theirs };
        let waited = delay(&waiter, CAUSE_INTERRUPT, &holding(&current, level, RANK_NORMAL, now), &cpu, now);
        let exact = owed * cpu.load / own;
        prop_assert!((exact..=(exact + exact / 30 + 2000).max(MS / 2)).contains(&waited));
        charge(&mut current, &mut cpu, waited);
        prop_assert_eq!(debt(&waiter, cpu.level), 0);
    }

    /// The search and enqueue() ask the same function, so all that can differ is the CPU's level.
    /// The pick that follows agrees with both. A CPU that is nearly idle is named even to a task
    /// that has to wait there for a moment.
    #[test]
    fn a_named_victim_can_be_taken(
        levels in [moment(), moment()], now in moment(), shares in [share(), share()], lags in [offset(), offset()],
        cause in any_cause(), slices in [50_000..3 * MS, 50_000..3 * MS], protected: bool,
    ) {
        let [home, level] = levels;
        let mut waiter = wakee(at(home, lags[0]), shares[0], slices[0], home, cause);
        let current = task(at(level, lags[1]), shares[1], slices[1]);
        let hold = hold { protected, ..holding(&current, level, RANK_NORMAL, now) };
        prop_assume!(!is_nearly_idle(shares[1], shares[0]));
        let cpu = runq { level, load: shares[1] };
        let named = is_victim(&make_bid(&waiter, home, RANK_NORMAL, cause), &hold, &cpu, 0, now);
        change_cpu(&mut waiter, home, level);
        prop_assert!(!named || delay(&waiter, cause, &hold, &cpu, now) == 0);
        prop_assert!(!named || choose(level, &current, 0, &[waiter]) == Some(0));
    }

    #[test]
    fn protection_holds_only_against_an_equal_that_a_task_woke(level in moment(), now in moment(), ran in 0..4 * MS) {
        let current = account { burst_ns: 0, ..task(level, NICE_0, 3 * MS) };
        let (hold, cpu) = (holding(&current, level, RANK_NORMAL, now), runq { level, load: 2 * NICE_0 });
        let after = |share, cause| {
            delay(&wakee(level, share, MS, level, cause), cause, &hold, &cpu, now.wrapping_add(ran))
        };
        prop_assert_eq!(after(NICE_0, CAUSE_TASK), if ran < 3 * MS { NEVER } else { 0 });
        prop_assert_eq!([after(5 * NICE_0, CAUSE_TASK), after(NICE_0, CAUSE_INTERRUPT)], [0, 0]);
    }

    #[test]
    fn a_lower_policy_never_preempts_and_idle_work_always_gives_way(
        level in moment(), lags in [offset(), offset()], ranks in [any_rank(), any_rank()], cause in any_cause(),
    ) {
        let [waiter, current] = lags.map(|lag| task(at(level, lag), NICE_0, MS));
        let (bid, hold) = (make_bid(&waiter, level, ranks[0], cause), holding(&current, level, ranks[1], 0));
        let delay = takeover(&bid, &hold, &runq { level, load: 2 * NICE_0 }, 0);
        prop_assert!(ranks[0] as u32 >= ranks[1] as u32 || delay == NEVER);
        prop_assert!(ranks[1] != RANK_IDLE || ranks[0] == RANK_IDLE || delay == 0);
    }

    #[test]
    fn no_two_equals_preempt_each_other(level in moment(), lags in [offset(), offset()], share in share(), factor in 1..=4u64) {
        let shares = [share, share * factor];
        let [a, b] = [0, 1].map(|i| task(at(level, lags[i]), shares[i], MS));
        let cpu = runq { level, load: a.share + b.share };
        let takes = |a, b| delay(a, CAUSE_TASK, &holding(b, level, RANK_NORMAL, 0), &cpu, 0) == 0;
        prop_assert!(!(takes(&a, &b) && takes(&b, &a)));
    }

    #[test]
    fn a_boost_inside_the_kernel_brings_a_deadline_in_and_leaves_the_lag(
        level in moment(), owed in 0..200 * MS, own in share(), others in share(),
        way in prop_oneof![Just(WAY_TO_USER), Just(WAY_TO_DEATH), Just(WAY_TO_THROTTLE)],
    ) {
        let mut waiter = task(level.wrapping_add(to_vt(owed, own)), own, MS);
        let (cpu, vtime) = (runq { level, load: own + others }, waiter.vtime);
        let ahead = |waiter: &account| time_offset(deadline(waiter, level), level);
        let (before, usual) = (ahead(&waiter), to_vt(20 * MS, cpu.load) as i64);
        boost_within(&mut waiter, &cpu, way, MS);
        prop_assert_eq!(waiter.vtime, vtime);
        match (way, owed <= 20 * MS) {
            (WAY_TO_THROTTLE, true) => prop_assert_eq!(ahead(&waiter), 0),
            (WAY_TO_USER, false) => prop_assert!((before.min(usual)..=before).contains(&ahead(&waiter))),
            (WAY_TO_THROTTLE, false) => prop_assert!(ahead(&waiter) <= usual),
            _ => prop_assert_eq!(ahead(&waiter), before.min(usual)),
        }
    }

    #[test]
    fn a_boost_that_lasts_its_slice_leaves_room_for_the_next(
        level in moment(), owed in 0..20 * MS, own in share(), others in share(), slice in 50_000..3 * MS,
    ) {
        let mut boosted = task(level.wrapping_add(to_vt(owed, own)), own, slice);
        let mut cpu = runq { level, load: own + others };
        let stops = stops_at_exit(&boosted, level);
        charge(&mut boosted, &mut cpu, slice);
        prop_assert!(!stops || owed > 7 * MS);
        prop_assert!(stops || debt(&boosted, cpu.level) < 11 * MS);
    }

    #[test]
    fn of_tasks_in_debt_the_one_that_owes_the_least_time_is_admitted(
        level in moment(), shares in [share(), share()], less in 1000..MS, more in 2 * MS..20 * MS,
    ) {
        let owing = |debt, share| task(level.wrapping_add(to_vt(debt, share)), share, MS);
        let (waiter, prev) = (owing(less, shares[0]), owing(more, shares[1]));
        let mut pick = pick::default();
        begin(&mut pick, level, 0, &prev, 0);
        prop_assert_eq!(offer(&mut pick, &waiter, deadline(&waiter, level)), verdict::VERDICT_SKIP);
        prop_assert!(lasts(&pick, shares[0]) <= 2 * MS);
        again(&mut pick, &mut runq { level, load: 0 }, false, &prev, 0);
        prop_assert_eq!(offer(&mut pick, &waiter, deadline(&waiter, level)), verdict::VERDICT_TAKE);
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
        prop_assert_eq!(choose(level, &yielder, 8, &hog), Some(0));
    }

    #[test]
    fn no_waiter_behind_a_long_slice_is_left_to_a_late_tick(now in moment(), delay in 0..10 * MS, tick in MS..=10 * MS) {
        let hold = holding(&task(0, NICE_0, MS), 0, RANK_NORMAL, now);
        prop_assert_eq!(wants_timer(&hold, 2, now.wrapping_add(delay), tick, now), delay < tick);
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

    /// At the bound of the gap two CPUs may swap tasks on purpose.
    #[test]
    fn a_pulled_hog_is_not_pulled_straight_back(
        progress in moment(), gap in offset(), loads in [share(), share()], share in share(),
    ) {
        let own = standing { progress: at(progress, gap), load: loads[0] };
        let peer = standing { progress, load: loads[1] + share };
        let hog = waiter { share, wait_ns: NEVER, move_ns: MS, rival_share: share, covered: false };
        let after = (standing { load: loads[1], ..peer }, standing { load: loads[0] + share, ..own });
        let bounced = pulls(&own, &peer, &hog) && pulls(&after.0, &after.1, &hog);
        prop_assert!(!bounced || gap.unsigned_abs() >= max_gap_vt(own, peer).min(max_gap_vt(after.0, after.1)));
        prop_assert!((gap + progress_correction(own, peer)).unsigned_abs() <= max_gap_vt(own, peer));
    }

    #[test]
    fn a_move_costs_twice_what_it_adds_to_a_burst(usual in 1000..MS, cold in 0..MS / 4) {
        let mut learnt = warmth::default();
        for moved in [false, true].repeat(50) {
            learn(&mut learnt, usual + if moved { cold } else { 0 }, moved);
        }
        prop_assert!(cold_ns(learnt, false).abs_diff(2 * cold) < 10);
    }

    /// However long the other bursts after a move have been.
    #[test]
    fn one_usual_burst_after_a_move_shows_that_moves_are_free(usual in 1000..MS, others in vec(0..5 * MS, 0..20)) {
        let mut learnt = warmth::default();
        learn(&mut learnt, usual, false);
        others.into_iter().chain([usual]).for_each(|burst| learn(&mut learnt, burst, true));
        prop_assert_eq!(cold_ns(learnt, true), 0);
    }

    #[test]
    fn only_a_far_shorter_urgent_task_preempts_another(level in moment(), now in moment(), slices in [50_000..3 * MS, 50_000..3 * MS]) {
        let [current, waiter] = slices.map(|ns| wakee(level.wrapping_sub(30 * MS), NICE_0, ns, level, CAUSE_INTERRUPT));
        let (hold, cpu) = (holding(&current, level, RANK_NORMAL, now), runq { level, load: 2 * NICE_0 });
        prop_assert_eq!(delay(&waiter, CAUSE_INTERRUPT, &hold, &cpu, now) == 0, 2 * slices[1] < slices[0]);
    }

    #[test]
    fn an_urgent_task_that_has_begun_goes_before_its_like(level in moment(), slice in 100_000..3 * MS, ran in 1..100_000u64) {
        let waiter = wakee(level.wrapping_sub(30 * MS), NICE_0, slice, level, CAUSE_INTERRUPT);
        let (mut current, mut cpu) = (waiter, runq { level, load: 2 * NICE_0 });
        charge(&mut current, &mut cpu, ran);
        prop_assert_eq!(choose(cpu.level, &current, 0, &[waiter]), None);
    }

    #[test]
    fn an_idle_cpu_pulls_whatever_waits_longer_than_its_move(
        progress in [moment(), moment()], share in share(), wait_ns in 0..MS, move_ns in 0..MS,
    ) {
        let [own, peer] = [0, 1].map(|i| standing { progress: progress[i], load: i as u64 * share });
        let waiter = waiter { share, wait_ns, move_ns, rival_share: share, covered: false };
        prop_assert_eq!(pulls(&own, &peer, &waiter), wait_ns >= move_ns);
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
    let auto = |in_call, current| preempt_strength(preempt_mode::MODE_AUTO, in_call, current);
    assert_eq!(
        [auto(true, RANK_NORMAL), auto(true, RANK_IDLE), auto(false, RANK_NORMAL)],
        [STRENGTH_LAZY, STRENGTH_IMMEDIATE, STRENGTH_IMMEDIATE]
    );
}
