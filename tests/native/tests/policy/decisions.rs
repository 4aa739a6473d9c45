// SPDX-License-Identifier: GPL-2.0-only
//! Taking a CPU, picking, boosting and balancing, one decision at a time.

use proptest::collection::vec;
use proptest::prelude::*;
use scx_now_native::rank::*;
use scx_now_native::*;

use crate::calls::*;
use crate::{MS, at, moment, offset, seeded, share};

fn any_rank() -> impl Strategy<Value = rank> {
    prop_oneof![Just(RANK_IDLE), Just(RANK_BATCH), Just(RANK_NORMAL)]
}

proptest! {
    #![proptest_config(seeded(4000))]

    /// Whatever that task's lag, slice, share or boost, and even if the pool is empty.
    #[test]
    fn a_light_timer_takes_the_cpu_from_any_busy_task_that_is_not_urgent(
        level in moment(), now in moment(), lag in offset(), other in share(), slice in MS / 10..=100 * MS,
        boosted: bool, lent_ns in 0..=20 * MS, usual in 1..=MS / 2,
    ) {
        let (mut current, q) = (task(at(level, lag), other, slice), runq { lent_ns, ..cpu(level, other) });
        current.burst_ns = MS;
        if boosted {
            boost(&mut current, level, MS / 2);
        }
        let timer = wakee(&q, NICE_0, usual, 1000 * MS);
        let (who, turn) = (claim(&timer, &q, RANK_NORMAL, false, false), turn_of(&current, RANK_NORMAL, now));
        prop_assert!(takes(&who, &turn, &q, now) && is_victim(&who, &turn, &q, other, now));
        prop_assert!(time_before(key(&timer), key(&current)));
    }

    /// That task has been preempted in the middle of its first slice, and the timer wakes meanwhile.
    #[test]
    fn a_light_timer_queues_ahead_of_an_urgent_task_that_it_would_preempt(
        level in moment(), now in moment(), usual in [MS / 10..3 * MS, 1..MS / 4], ran_ns in 0..3 * MS,
    ) {
        let mut q = cpu(level, 2 * NICE_0);
        let mut current = wakee(&q, NICE_0, usual[0], 0);
        q.urgent_load = NICE_0;
        charge(&mut current, &mut q, ran_ns);
        let timer = wakee(&q, NICE_0, usual[1], 1000 * MS);
        if takes(&claim(&timer, &q, RANK_NORMAL, false, false), &turn_of(&current, RANK_NORMAL, now), &q, now) {
            prop_assert!(time_before(key(&timer), key(&current)));
        }
    }

    #[test]
    fn a_closed_loop_spares_a_server(level in moment(), began in moment(), age in 0..6 * MS) {
        let (q, now) = (cpu(level, NICE_0), (began | 1).wrapping_add(age));
        let mut client = wakee(&q, NICE_0, MS / 10, 0);
        wake(&mut client, &q, 3 * MS, origin_by(origin { at: began | 1, period_ns: 0 }, now));
        let server = turn { serving: true, ..turn_of(&task(level, NICE_0, 3 * MS), RANK_NORMAL, now) };
        prop_assert_eq!(takes(&claim(&client, &q, RANK_NORMAL, false, false), &server, &q, now), age <= 3 * MS);
    }

    #[test]
    fn a_patient_wakee_stops_no_equal(level in moment(), now in moment(), patient: bool) {
        let q = cpu(level, NICE_0);
        let who = claim(&wakee(&q, NICE_0, MS / 10, 100 * MS), &q, RANK_NORMAL, patient, false);
        prop_assert_eq!(takes(&who, &turn_of(&task(level, NICE_0, 3 * MS), RANK_NORMAL, now), &q, now), !patient);
    }

    /// One burst in eight is long by chance. The task then becomes a consumer, with a batch after each wait.
    #[test]
    fn patience_lasts_only_while_waits_make_batches(mut doubts in 0..4096u32, luck in 0..8u32) {
        let (mut a, mut trials) = (account { usual_ns: MS / 20, ..Default::default() }, 0);
        let mut patient_wakes = |wakes: u32, batches: bool| (0..wakes).filter(|_| {
            let patient = try_patience(&mut doubts);
            trials += u32::from(patient);
            a.burst_ns = if patient && (batches || trials % 8 == luck) { MS } else { MS / 20 };
            if patient {
                learn_patience(&mut doubts, &a, a.burst_ns + 2 * MS);
            }
            fall_asleep(&mut a);
            patient
        }).count();
        prop_assert!(patient_wakes(10_000, false) <= 40);
        patient_wakes(2500, true);
        prop_assert!(patient_wakes(1000, true) >= 200);
    }

    #[test]
    fn a_chain_is_open_for_as_long_as_the_pause_before_it(began in moment(), period_ns in 0..20 * MS, age in 0..20 * MS) {
        let open = origin_by(origin { at: began | 1, period_ns }, (began | 1).wrapping_add(age)).at != 0;
        prop_assert_eq!(open, age <= period_ns.clamp(3 * MS, 10 * MS));
    }

    #[test]
    fn a_stale_share_lets_no_task_stop_its_like(level in moment(), now in moment(), shares in [share(), share()], usual in 1000..3 * MS) {
        let q = cpu(level, shares[0]);
        let [current, waiter] = shares.map(|share| account { cohort: 1, ..wakee(&q, share, usual, 100 * MS) });
        let (who, turn) = (claim(&waiter, &q, RANK_NORMAL, false, false), turn_of(&current, RANK_NORMAL, now));
        prop_assert!(!urgent(&current) || !takes(&who, &turn, &q, now));
    }

    #[test]
    fn one_urgent_task_preempts_another_only_if_its_burst_is_under_a_quarter(
        level in moment(), now in moment(), bursts in [1000..3 * MS, 1000..3 * MS], event in 0..100 * MS,
    ) {
        let q = cpu(level, NICE_0);
        let [current, waiter] = bursts.map(|usual| wakee(&q, NICE_0, usual, event));
        let takes = takes(&claim(&waiter, &q, RANK_NORMAL, false, false), &turn_of(&current, RANK_NORMAL, now), &q, now);
        prop_assert_eq!(takes, 4 * bursts[1] < bursts[0]);
    }

    #[test]
    fn a_task_seeks_no_victim_that_is_heavier_than_its_own_cpu(
        level in moment(), share in share(), own in share(), other in share(), waiting: bool,
    ) {
        let task = wakee(&cpu(level, own), share, MS, 0);
        let who = claim(&task, &cpu(level, own + u64::from(waiting) * share), RANK_NORMAL, false, waiting);
        let hog = turn_of(&crate::calls::task(level, other, 3 * MS), RANK_NORMAL, 0);
        let taken = is_victim(&who, &hog, &cpu(level, other), other, 0);
        prop_assert!(!taken || other <= own + share / 2);
        prop_assert!(taken || !urgent(&task) || other > own);
    }

    #[test]
    fn a_light_task_seeks_no_victim_on_which_it_would_not_be_light(
        level in moment(), usual_ns in 1000..=MS / 2, period_ns in MS..1000 * MS, other in NICE_0..1000 * NICE_0,
    ) {
        let (own, there) = (cpu(level, 0), cpu(level, other));
        let who = claim(&wakee(&own, NICE_0, usual_ns, period_ns), &own, RANK_NORMAL, false, false);
        let hog = turn_of(&task(level, other, 3 * MS), RANK_NORMAL, 0);
        let is_light_there = 2 * usual_ns * other <= period_ns * NICE_0;
        prop_assert_eq!(is_victim(&who, &hog, &there, other, 0), is_light_there);
    }

    #[test]
    fn a_heavier_task_counts_again_except_to_a_light_one(level in moment(), own in share(), other in share(), light: bool) {
        let q = cpu(level, own);
        let who = claim(&wakee(&q, own, MS / 10, u64::from(light) * 100 * MS), &q, RANK_NORMAL, false, false);
        let hog = turn_of(&task(level, other, 3 * MS), RANK_NORMAL, 0);
        prop_assert_eq!(excess(&who, &hog), if light { 0 } else { other.saturating_sub(own) });
    }

    #[test]
    fn a_cpu_that_is_behind_looks_heavier(progress in moment(), own in share(), load in share(), gap_vt in 0..1u64 << 50) {
        let seen = |peer| load_seen_from(standing { progress, load: own }, standing { progress: peer, load });
        prop_assert_eq!(seen(progress.wrapping_sub(gap_vt.min(to_vt(19 * MS, own.min(load))))), load);
        prop_assert!((load..=3 * load).contains(&seen(progress.wrapping_sub(gap_vt))));
        prop_assert!((load / 4..=load).contains(&seen(progress.wrapping_add(gap_vt))));
        prop_assert!(seen(progress.wrapping_sub(1 << 50)) >= 2 * load);
    }

    #[test]
    fn a_wakee_joins_only_a_waker_that_is_about_to_sleep(bursts in vec(0..10 * MS, 2..20), tail_ns in 2..MS / 5) {
        let mut tail = tail::default();
        for (nth, burst_ns) in bursts.iter().enumerate() {
            let joins = should_join_waker(begin_tail(&mut tail, burst_ns | 1), 1, 1);
            prop_assert_eq!(joins, nth > 0 && tail_ns < 50_000);
            begin_tail(&mut tail, burst_ns + tail_ns);
            end_tail(&mut tail, (burst_ns | 1) + tail_ns);
        }
        end_tail(&mut tail, 10 * MS);
        prop_assert!(should_join_waker(begin_tail(&mut tail, 1), 1, 1) || tail_ns > 25_000);
    }

    #[test]
    fn partners_do_not_crowd_a_cpu(tail_ns in 0..MS / 5, here in 1..9u32, own in 0..9u32) {
        prop_assert_eq!(should_join_waker(tail_ns, here, own), tail_ns < 50_000 && here < own + 2);
    }

    #[test]
    fn no_two_tasks_preempt_each_other(
        level in moment(), shares in [share(), share()], bursts in [1..12 * MS, 1..12 * MS],
        ranks in [any_rank(), any_rank()], lent_ns in prop_oneof![Just(0), Just(20 * MS)], events: [bool; 2],
    ) {
        let q = runq { lent_ns, ..cpu(level, shares[0] + shares[1]) };
        let tasks = [0, 1].map(|i| wakee(&q, shares[i], bursts[i], u64::from(events[i]) * 1000 * MS));
        let wins = |a: usize, b: usize| takes(&claim(&tasks[a], &q, ranks[a], false, false), &turn_of(&tasks[b], ranks[b], 0), &q, 0);
        prop_assert!(!(wins(0, 1) && wins(1, 0)));
        prop_assert!(!wins(0, 1) || ranks[0] as u32 >= ranks[1] as u32);
        prop_assert!(wins(0, 1) || ranks[0] == RANK_IDLE || ranks[1] != RANK_IDLE);
    }

    #[test]
    fn the_pick_is_the_earliest_deadline_that_is_due(
        level in moment(), tasks in vec((offset(), share(), 50_000..20 * MS), 2..10),
    ) {
        let mut tasks: Vec<_> = tasks.into_iter().map(|(lag, share, ns)| task(at(level, lag), share, ns)).collect();
        let deadline = |task: &account| time_offset(task.vtime, level) + to_vt(task.slice_ns, task.share) as i64;
        let prev = tasks.remove(0);
        tasks.sort_by_key(deadline);
        let due = |task: &account| !time_after(task.vtime, level);
        let ties_or_wins = |task: &account| {
            debt(task, level) <= MS / 8 && deadline(task) <= deadline(&prev) + to_vt(MS / 8, prev.share) as i64
        };
        let best = tasks.iter().position(|task| if due(&prev) { ties_or_wins(task) } else { due(task) });
        prop_assert_eq!(choose(level, &prev, 0, &tasks), best);
    }

    #[test]
    fn an_exit_is_due_within_20_ms_whatever_it_owes(level in moment(), share in share(), others in share(), owed in 0..200 * MS) {
        let (vtime, q) = (level.wrapping_add(to_vt(owed, share)), cpu(level, share + others));
        let mut task = task(vtime, share, 3 * MS);
        hasten(&mut task, &q, true);
        prop_assert!(to_ns(time_delta(key(&task), level) as u64, q.load) <= 20 * MS);
        prop_assert_eq!(task.vtime, vtime);
    }

    #[test]
    fn no_wakee_follows_a_hog(now in moment(), usual_ns in 0..3 * MS, burst_ns in 0..100 * MS) {
        let waker = account { usual_ns, burst_ns, ..task(0, NICE_0, 2 * MS) };
        let (started_at, ends_at) = (now, now.wrapping_add(2 * MS));
        let turn = turn { started_at, ends_at, ..turn_of(&waker, rank::RANK_NORMAL, now) };
        prop_assert_eq!(may_follow(&turn, rank::RANK_NORMAL, true, now), burst_ns <= 3 * MS);
    }

    #[test]
    fn partners_share_even_the_shortest_turn(now in moment(), usual_ns in 1..MS / 10, ran_ns in 0..MS / 3) {
        let waker = account { usual_ns, burst_ns: 0, ..task(0, NICE_0, 2 * MS) };
        let ends_at = now.wrapping_add(runway(&waker, &cpu(0, 2 * NICE_0)));
        let turn = turn { started_at: now, ends_at, ..turn_of(&waker, rank::RANK_NORMAL, now) };
        prop_assert!(may_follow(&turn, rank::RANK_NORMAL, true, now.wrapping_add(ran_ns)));
    }

    #[test]
    fn partners_keep_nobody_waiting_past_their_turn(
        start in moment(), limited: bool, hand_offs in vec((0..MS / 2, any::<bool>()), 1..50),
    ) {
        let mut turn = turn { ends_at: start.wrapping_add(3 * MS), limited, ..Default::default() };
        let mut now = start;
        for (gap, rivals) in hand_offs {
            let before = turn.ends_at;
            now = now.wrapping_add(gap);
            share_turn(&mut turn, rivals, now);
            prop_assert!(time_offset(turn.ends_at, now) <= MS as i64);
            prop_assert!(!(rivals || limited) || !time_after(turn.ends_at, before));
        }
    }

    #[test]
    fn rescues_of_an_overdue_task_stay_under_its_share(share in share(), others in share(), wait_ns in 0..700 * MS) {
        let (waiter, q) = (task(0, share, 3 * MS), cpu(0, share + others));
        let earned_ns = wait_ns as f64 * share as f64 / q.load as f64;
        prop_assert!(!overdue(&waiter, &q, wait_ns) || earned_ns >= 3e6);
        prop_assert!(overdue(&waiter, &q, wait_ns + 21 * MS) || earned_ns < 3e6);
    }

    #[test]
    fn a_change_of_quota_refills_nothing(now in moment(), quotas in [1000..400_000u64, 1000..400_000], ahead in 0..50 * MS) {
        let [old, new] = quotas.map(|quota_us| quota_of(quota_us, 100_000, 0, 0));
        let paid_at = now.wrapping_add(ahead);
        prop_assert!((0..=ahead as i64).contains(&time_offset(carry_over(&old, &new, paid_at, now), now)));
        let rested_at = now.wrapping_sub(ahead);
        prop_assert_eq!(carry_over(&old, &new, rested_at, now), rested_at);
    }

    #[test]
    fn a_few_yields_are_free_and_a_loop_gives_way(level in moment(), debt in 0..20 * MS) {
        let yielder = task(level.wrapping_sub(15 * MS), NICE_0, MS);
        let hog = [task(level.wrapping_add(debt), NICE_0, 20 * MS)];
        prop_assert_eq!(choose(level, &yielder, 3, &hog), None);
        prop_assert_eq!(choose(level, &yielder, 8, &hog), Some(0));
    }

    #[test]
    fn yielders_take_turns_unless_one_owes_over_a_quantum(level in moment(), debts in [1..2 * MS, 1..2 * MS]) {
        let [prev, next] = debts.map(|debt| task(level.wrapping_add(debt), NICE_0, MS));
        let mut pick = pick::default();
        begin(&mut pick, level, &prev, 1);
        let taken = offer(&mut pick, &next, yielded_key(level), true) == verdict::VERDICT_TAKE;
        prop_assert_eq!(taken, debts[1] <= MS / 2);
    }

    #[test]
    fn a_yielder_passes_a_far_lighter_hog_for_another_yielder(level in moment(), yields in 1..4u32) {
        let (yielder, light) = (task(level, NICE_0, MS), task(level, NICE_0 / 68, 3 * MS));
        let mut pick = pick::default();
        begin(&mut pick, level, &yielder, yields);
        prop_assert_eq!(offer(&mut pick, &light, key(&light), false), verdict::VERDICT_SKIP);
        prop_assert_eq!(offer(&mut pick, &yielder, yielded_key(level), true), verdict::VERDICT_TAKE);
    }

    #[test]
    fn a_yielder_passes_none_of_its_kind(level in moment(), yields in 1..20u32, debt in 0..200 * MS) {
        let (yielder, worker) = (task(level, NICE_0, MS), task(level.wrapping_add(debt), NICE_0, 3 * MS));
        let mut pick = pick::default();
        begin(&mut pick, level, &yielder, yields);
        prop_assert_ne!(offer(&mut pick, &worker, key(&worker), true), verdict::VERDICT_SKIP);
    }

    #[test]
    fn the_home_is_where_most_faults_were(turns in vec((0..3u32, 0..500u32), 1..50)) {
        let (mut own, mut faults) = (home::default(), [0; 3]);
        for (node, count) in turns {
            faults[node as usize] += count;
            learn_home(&mut own, node, node as i32, faults.iter().sum());
        }
        let all: u32 = faults.iter().sum();
        if let Some(most) = (0..3).find(|&node| 2 * faults[node as usize] >= all + 16) {
            prop_assert_eq!(own.cpu, most as i32);
            prop_assert!((0..3).all(|node| abroad(&own, node) == (node != most)));
        }
    }

    #[test]
    fn rescues_get_round_a_crowd_and_give_a_few_a_quantum(start in moment(), tasks in 1..250u64) {
        let (mut paid_at, mut total_ns) = (start.wrapping_sub(1 << 40), 0);
        for nth in 0..10 * tasks {
            let now = start.wrapping_add(nth * 700 * MS / tasks);
            let turn_ns = rescue_ns(700 * MS, 30_000 * MS, paid_at, now);
            let least_ns = if tasks <= 7 { MS / 2 } else { MS / 10 };
            prop_assert!(turn_ns >= least_ns);
            (paid_at, total_ns) = (rescue_paid_at(paid_at, turn_ns, now), total_ns + turn_ns);
        }
        prop_assert!(total_ns <= tasks * MS + 35 * MS);
    }

    #[test]
    fn rescues_keep_to_their_budget(start in moment(), gaps in vec(0..50 * MS, 1..200)) {
        let (mut now, mut paid_at, mut rescues) = (start, start.wrapping_sub(1 << 40), 0);
        for gap in &gaps {
            now = now.wrapping_add(*gap);
            if rescue_ns(1000 * MS, 30_000 * MS, paid_at, now) > 0 {
                (paid_at, rescues) = (rescue_paid_at(paid_at, 4 * MS, now), rescues + 1);
            }
        }
        prop_assert!((1..=gaps.iter().sum::<u64>() / (100 * MS) + 9).contains(&rescues));
        prop_assert!(rescue_ns(15_000 * MS, 30_000 * MS, paid_at, now) > 0);
    }

    /// At the bound of the gap two CPUs may swap tasks on purpose.
    #[test]
    fn a_pulled_hog_is_not_pulled_straight_back(
        progress in moment(), gap in offset(), loads in [share(), share()], share in share(),
    ) {
        let own = standing { progress: at(progress, gap), load: loads[0] };
        let peer = standing { progress, load: loads[1] + share };
        let hog = waiter { share, rival_share: share, ..Default::default() };
        let after = (standing { load: loads[1], ..peer }, standing { load: loads[0] + share, ..own });
        let bounced = pulls(&own, &peer, &hog) && pulls(&after.0, &after.1, &hog);
        prop_assert!(!bounced || gap.unsigned_abs() >= max_gap_vt(own, peer).min(max_gap_vt(after.0, after.1)));
    }

    /// A CPU that keeps its progress keeps its place among its other peers.
    #[test]
    fn a_gap_is_cut_to_its_bound_just_when_it_would_be_paid_back(
        progress in moment(), gap in offset(), loads in [share(), share()],
    ) {
        let own = standing { progress: at(progress, gap), load: loads[0] };
        let peer = standing { progress, load: loads[1] };
        let bound = max_gap_vt(own, peer) as i64;
        if peer.load <= own.load {
            prop_assert_eq!(progress_beside(own, peer), own.progress);
        } else if 4 * peer.load >= 5 * own.load {
            prop_assert_eq!(progress_beside(own, peer), at(progress, gap.max(-bound)));
        }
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
