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

/// All that can happen to an account.
#[derive(Clone, Copy, Debug)]
enum Event {
    Run(u64),
    /// It sleeps while the level moves on, on a CPU that may idle, and wakes beside this load.
    Sleep {
        level_vt: u64,
        idle_ns: u64,
        load: u64,
    },
    Reweigh(u64),
    Move(u64),
    Boost,
    Pay(u64),
    Pulled(i64),
    Fork(u64),
}

fn event() -> impl Strategy<Value = Event> {
    let sleep = (0..1u64 << 50, prop_oneof![Just(0), 1..1000 * MS], share());
    prop_oneof![
        (0..1000 * MS).prop_map(Event::Run),
        sleep.prop_map(|(level_vt, idle_ns, load)| Event::Sleep { level_vt, idle_ns, load }),
        share().prop_map(Event::Reweigh),
        moment().prop_map(Event::Move),
        Just(Event::Boost),
        (0..1000 * MS).prop_map(Event::Pay),
        offset().prop_map(Event::Pulled),
        share().prop_map(Event::Fork),
    ]
}

proptest! {
    #![proptest_config(seeded(4000))]

    /// A rival borrows `lent` parts in four of the CPU. Its own share is no part of the price. The
    /// level may move faster than the load says, if tasks leave with credit.
    #[test]
    fn a_price_is_the_load_over_the_part_that_is_not_lent(
        level in moment(), load in 1u64 << 10..1 << 30, rival in share(), lent in 0..3u64, haste in 1..4u64,
    ) {
        let (mut price, hog, mut alone) = (price { level, ..price::default() }, task(level, load, 3 * MS), cpu(level, load));
        let borrower = wakee(&alone, rival, MS, 0);
        prop_assume!(urgent(&borrower));
        for step in 0..400 {
            if step % 4 < lent {
                charge_price(&mut price, &borrower, &runq { urgent_load: rival, load: load + rival, ..alone }, MS / 4);
            } else {
                alone.level = alone.level.wrapping_add(haste * to_vt(MS / 4, load));
                charge_price(&mut price, &hog, &alone, MS / 4);
            }
        }
        prop_assert!((priced(&price) as f64 * (haste * (4 - lent)) as f64 / (4 * load) as f64 - 1.0).abs() < 0.07);
    }

    #[test]
    fn a_cpu_with_only_urgent_tasks_costs_nothing(share in share(), ran_ns in vec(0..100 * MS, 1..20)) {
        let (mut price, q) = (price::default(), runq { urgent_load: share, ..cpu(0, share) });
        ran_ns.iter().for_each(|&ns| charge_price(&mut price, &wakee(&q, share, MS / 10, 0), &q, ns));
        prop_assert_eq!(priced(&price), 0);
    }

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
        let (mut task, mut cpu) = (task(level, share, 20 * MS), cpu(level, share + others));
        charge(&mut task, &mut cpu, ran);
        prop_assert_eq!(task.vtime, level.wrapping_add(to_vt(ran, share)));
        prop_assert_eq!(cpu.level, level.wrapping_add(to_vt(ran, share + others)));
    }

    /// Credit is at most 30 ms and debt at most 200, whatever shares the task has had.
    #[test]
    fn no_sequence_of_events_leaves_a_lag_beyond_its_bound(
        level in moment(), first in share(), others in share(), events in vec(event(), 1..24),
    ) {
        let (mut own, mut cpu) = (task(level, first, MS), cpu(level, first + others));
        for event in events {
            match event {
                Event::Run(ns) => charge(&mut own, &mut cpu, ns),
                Event::Sleep { level_vt, idle_ns, load } => {
                    cpu = runq { level: cpu.level.wrapping_add(level_vt), load, ..cpu };
                    come_back(&mut own, &cpu, idle_ns);
                    wake(&mut own, &cpu, MS, origin { at: idle_ns, period_ns: level_vt });
                }
                Event::Reweigh(share) => reweigh(&mut own, cpu.level, share),
                Event::Move(to) => change_cpu(&mut own, std::mem::replace(&mut cpu.level, to), to),
                Event::Boost => boost(&mut own, cpu.level, MS / 2),
                Event::Pay(ns) => pay(&mut own, cpu.level, ns),
                Event::Pulled(gap) => {
                    let at = |progress| standing { progress, load: others };
                    compensate(&mut own, at(gap as u64), at(0));
                }
                Event::Fork(share) => {
                    let parent = std::mem::replace(&mut own, task(0, share, MS));
                    come_back(&mut own, &cpu, u64::MAX);
                    inherit(&mut own, cpu.level, &parent, cpu.level);
                }
            }
            cpu.load = own.share + others;
            cpu.urgent_load = if urgent(&own) { own.share } else { 0 };
            prop_assert!(credit(&own, cpu.level) <= 30 * MS + 1000, "{event:?}");
            prop_assert!(debt(&own, cpu.level) <= 200 * MS && own.owed_ns.unsigned_abs() <= 20 * MS, "{event:?}");
        }
    }

    /// It runs beside a rival on each CPU in turn. The time that it gets for free there, it pays here.
    #[test]
    fn going_to_and_fro_makes_no_credit(progress in moment(), gap in 1..100_000_000i64, turns in vec(0..20 * MS, 1..20)) {
        let cpus = [0, gap].map(|ahead| standing { progress: at(progress, ahead), load: NICE_0 });
        let (mut own, mut cpu, mut free) = (task(0, NICE_0, MS), cpu(0, 2 * NICE_0), 0);
        for (nth, &ns) in turns.iter().enumerate() {
            let there = (nth + 1) % 2;
            compensate(&mut own, cpus[there], cpus[1 - there]);
            let before = own.vtime;
            charge(&mut own, &mut cpu, ns);
            free += ns as i64 - time_offset(own.vtime, before);
            prop_assert_eq!(free + own.owed_ns, gap.min(20_000_000) * there as i64);
        }
    }

    /// A nap settles no more than its length, and a sleep of 20 ms leaves nothing.
    #[test]
    fn what_a_move_is_owed_lapses_in_a_sleep(owed in -20_000_000..=20_000_000i64, slept in 0..40 * MS) {
        let mut own = account { owed_ns: owed, ..task(0, NICE_0, MS) };
        lapse(&mut own, slept);
        prop_assert!(own.owed_ns * owed >= 0 && own.owed_ns.abs_diff(owed) <= slept);
        prop_assert!(own.owed_ns.unsigned_abs() <= (20 * MS).saturating_sub(slept));
    }

    /// However far the level has got ahead of it, a newcomer with a short request goes first.
    #[test]
    fn a_long_slice_has_no_deadline_in_the_past(level in moment(), credit in 0..100 * MS, left in 5 * MS..100 * MS, ran in 1..MS) {
        let mut hog = account { burst_ns: 100 * MS, left_ns: left, ..task(level.wrapping_sub(credit), NICE_0, 100 * MS) };
        let mut cpu = cpu(level, 3 * NICE_0);
        charge(&mut hog, &mut cpu, ran);
        prop_assert_eq!(hog.vtime, level.wrapping_sub(credit).wrapping_add(ran));
        prop_assert!(time_after(key(&hog), cpu.level.wrapping_add(MS)));
    }

    /// Its CPU is then as far behind as the one that it came from.
    #[test]
    fn a_lone_task_passes_what_it_is_owed_on_to_its_cpu(level in moment(), half in -10_000_000..10_000_000i64) {
        let (mut own, mut cpu) = (task(level, NICE_0, MS), cpu(level, NICE_0));
        own.owed_ns = 2 * half;
        charge(&mut own, &mut cpu, 40 * MS);
        prop_assert_eq!((own.owed_ns, own.vtime), (0, cpu.level));
        prop_assert_eq!(time_offset(cpu.level, level), 40_000_000 - 2 * half);
    }

    /// What one busy task loses the others gain, so their lags add up to nothing.
    #[test]
    fn lag_is_conserved_among_busy_tasks(
        level in moment(), nices in vec(-10..10, 2..8), slices in vec(MS / 2..3 * MS, 1..40),
    ) {
        let shares = nices.iter().map(|&nice| share_of_weight(nice_weight(nice)));
        let mut tasks: Vec<_> = shares.map(|share| task(level, share, 200 * MS)).collect();
        let mut cpu = cpu(level, tasks.iter().map(|task| task.share).sum());
        for ns in slices {
            let next = tasks.iter_mut().min_by_key(|task| time_offset(task.vtime, level));
            charge(next.unwrap(), &mut cpu, ns);
        }
        let lag = |task| credit(task, cpu.level) as i64 - debt(task, cpu.level) as i64;
        prop_assert!(tasks.iter().map(lag).sum::<i64>().abs() < 5000);
    }

    #[test]
    fn an_heir_has_no_more_credit_than_was_left(
        level in moment(), other in moment(), lag in -100_000_000..30_000_000i64, nices in (-20..20, -20..20),
    ) {
        let [own, theirs] = [nices.0, nices.1].map(|nice| share_of_weight(nice_weight(nice)));
        let vt = to_vt(lag.unsigned_abs(), own) as i64 * lag.signum();
        let mut heir = task(other.wrapping_sub(to_vt(10 * MS, theirs)), theirs, MS);
        inherit(&mut heir, other, &task(at(level, -vt), own, MS), level);
        let kept = time_offset(other, heir.vtime);
        prop_assert!((to_ns(kept.unsigned_abs(), theirs) as i64 * kept.signum() - lag.min(10_000_000)).abs() <= 200);
    }

    #[test]
    fn a_move_keeps_the_lag_and_the_place_in_the_queue(from in moment(), to in moment(), share in share()) {
        let mut task = wakee(&cpu(from, share), share, MS, 0);
        let before = [task.vtime, key(&task)].map(|vt| time_offset(vt, from));
        change_cpu(&mut task, from, to);
        prop_assert_eq!([task.vtime, key(&task)].map(|vt| time_offset(vt, to)), before);
    }

    #[test]
    fn a_change_of_share_keeps_the_lag_as_time(level in moment(), ns in 0..100 * MS, owes: bool, shares in [share(), share()]) {
        let lag = to_vt(ns, shares[0]) as i64 * if owes { 1 } else { -1 };
        let mut task = task(at(level, lag), shares[0], MS);
        reweigh(&mut task, level, shares[1]);
        let kept = if owes { debt(&task, level) } else { credit(&task, level) };
        prop_assert!(ns.abs_diff(kept) <= 250);
    }
}
