// SPDX-License-Identifier: GPL-2.0-only
//! The invariants of one CPU's accounts, over any sequence of wake-ups and run times. The events are
//! arbitrary; what real tasks do on a real kernel is for the audit.

use proptest::collection::vec;
use proptest::prelude::*;
use scx_now_native::rank::RANK_NORMAL;
use scx_now_native::*;

use crate::calls::*;
use crate::{MS, moment, seeded};

const SLICE: u64 = 3 * MS;
const CLOSED_LOOP: origin = origin { at: 0, period_ns: 0 };
const INTERRUPT: origin = origin { at: 1, period_ns: 0 };

/// Task 0 is a hog, so the CPU never idles.
struct Accounts {
    q: runq,
    tasks: Vec<account>,
    runnable: Vec<usize>,
}

impl Accounts {
    fn new(level: u64, nices: &[i32]) -> Self {
        let new = |&nice| task(level, share_of_weight(nice_weight(nice)), SLICE);
        let mut this =
            Self { q: cpu(level, 0), tasks: nices.iter().map(new).collect(), runnable: vec![0] };
        this.count();
        this
    }

    fn count(&mut self) {
        let tasks = || self.runnable.iter().map(|&index| &self.tasks[index]);
        self.q.load = tasks().map(|task| task.share).sum();
        self.q.urgent_load = tasks().filter(|task| urgent(task)).map(|task| task.share).sum();
    }

    /// With all the credit that it may keep, as a thread would that has never run.
    fn wake(&mut self, index: usize, origin: origin) {
        if !self.runnable.contains(&index) {
            come_back(&mut self.tasks[index], &self.q, u64::MAX);
            wake(&mut self.tasks[index], &self.q, SLICE, origin);
            self.runnable.push(index);
            self.count();
        }
    }

    fn pick(&mut self) -> usize {
        for &index in &self.runnable {
            if is_refused(&self.tasks[index], &self.q) {
                refuse(&mut self.tasks[index], self.q.level);
            }
        }
        self.count();
        let mut order = self.runnable.clone();
        order.sort_by_key(|&index| time_offset(key(&self.tasks[index]), self.q.level));
        let waiters = Vec::from_iter(order.iter().map(|&index| self.tasks[index]));
        let not_due = task(self.q.level.wrapping_add(1 << 60), 1, SLICE);
        if let Some(place) = choose(self.q.level, &not_due, 0, &waiters) {
            return order[place];
        }
        self.q.level =
            waiters.iter().map(|task| task.vtime).reduce(|a, b| time_earlier(a, b)).unwrap();
        self.pick()
    }

    /// One turn, which ends in a sleep if the task wants no more than `burst_ns`.
    fn turn(&mut self, burst_ns: u64) -> (usize, u64) {
        let index = self.pick();
        let most_ns = runway(&self.tasks[index], &self.q).min(SLICE);
        let ran_ns = if index == 0 { most_ns } else { most_ns.min(burst_ns) };
        charge(&mut self.tasks[index], &mut self.q, ran_ns);
        if index > 0 && ran_ns == burst_ns {
            fall_asleep(&mut self.tasks[index]);
            self.runnable.retain(|&other| other != index);
        } else if is_over(&self.tasks[index]) {
            renew(&mut self.tasks[index], &self.q, SLICE);
        }
        self.count();
        (index, ran_ns)
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    /// Up to `most` sleepers are runnable at once, but any number take turns, each with full credit.
    /// The first `closed` of them are in closed loops, which count apart from the rest.
    #[test]
    fn credit_is_never_made(
        level in moment(), hog in -5..=5, nice in -5..=5, most in 1..4usize,
        closed in prop_oneof![Just(0), Just(99), 1..99usize],
        events in vec((1..100usize, 20_000..2 * MS), 2000..4000),
    ) {
        let mut cpu = Accounts::new(level, &[vec![hog], vec![nice; 99]].concat());
        let (own, theirs) = (cpu.tasks[0].share as f64, cpu.tasks[1].share as f64);
        let kinds = usize::from(closed > 0) + usize::from(closed < 99);
        let part = own / (own + (kinds * most) as f64 * theirs);
        let (mut time, mut work, mut waited) = (0, 0, 0);
        for (sleeper, burst_ns) in events {
            let origin = if sleeper <= closed { CLOSED_LOOP } else { INTERRUPT };
            (0..most).for_each(|nth| if cpu.runnable.len() <= most { cpu.wake(1 + (sleeper + nth) % 99, origin) });
            let (index, ran_ns) = cpu.turn(burst_ns);
            time += ran_ns;
            (work, waited) = if index == 0 { (work + ran_ns, 0) } else { (work, waited + ran_ns) };
            prop_assert!(waited as f64 <= (30 * MS) as f64 + 2.0 * SLICE as f64 / part, "it waited {waited}");
            prop_assert!(work as f64 >= 0.7 * part * time as f64 - (30 * MS) as f64, "{work} of {time}");
        }
    }

    #[test]
    fn a_closed_loop_leaves_credit_for_a_frame(level in moment(), events in vec((2..20usize, 20_000..MS), 200..400)) {
        let mut cpu = Accounts::new(level, &[0; 20]);
        for (sleeper, burst_ns) in events {
            cpu.wake(sleeper, CLOSED_LOOP);
            cpu.turn(burst_ns);
            let frame = wakee(&cpu.q, NICE_0, 4 * MS, 16 * MS);
            prop_assert!(urgent(&frame) && frame.loan_ns - cpu.q.lent_ns >= 9 * MS);
        }
    }

    /// A tick charges each turn, and the pick that follows it charges a little more.
    #[test]
    fn light_tasks_that_overrun_stop_at_an_empty_pool(level in moment(), tick in MS..10 * MS, rest in 1..MS / 10) {
        let (mut q, mut ahead_ns) = (cpu(level, 2 * NICE_0), 0);
        for _ in 0..100 {
            let mut light = wakee(&q, NICE_0 / 64, MS / 20, 1000 * MS);
            if !urgent(&light) {
                break;
            }
            q.urgent_load = light.share;
            charge(&mut light, &mut q, tick);
            charge(&mut light, &mut q, rest);
            ahead_ns += tick;
        }
        prop_assert!((20 * MS..40 * MS).contains(&ahead_ns), "{ahead_ns}");
    }

    /// Whichever of two partners is picked, they hand the CPU back and forth for a quantum.
    #[test]
    fn partners_make_no_credit(level in moment(), nice in -5..=5, burst_ns in 5_000..200_000u64) {
        let mut cpu = Accounts::new(level, &[0, nice, nice]);
        let part = NICE_0 as f64 / (NICE_0 + cpu.tasks[1].share) as f64;
        let (mut time, mut work, mut last) = (0, 0, 1);
        while time < 2000 * MS {
            cpu.wake(last, CLOSED_LOOP);
            let (index, ran_ns) = cpu.turn(burst_ns);
            time += ran_ns;
            if index == 0 {
                work += ran_ns;
                continue;
            }
            for _ in 0..MS / 2 / burst_ns {
                last = 3 - last;
                charge_deferred(&mut cpu.tasks[last], &mut cpu.q, burst_ns, true);
                time += burst_ns;
            }
            last = 3 - last;
            cpu.wake(last, CLOSED_LOOP);
            charge(&mut cpu.tasks[last], &mut cpu.q, 1);
            cpu.count();
        }
        prop_assert!(work as f64 >= 0.7 * part * time as f64 - (30 * MS) as f64, "{work} of {time}");
    }

    /// Its threads wake with credit or without. Only the hog's time lets them borrow again.
    #[test]
    fn a_closed_loop_never_repays_its_own_loans(level in moment(), events in vec((1..9usize, 20_000..MS, any::<bool>()), 200..400)) {
        let mut cpu = Accounts::new(level, &[0; 9]);
        for (sleeper, burst_ns, has_credit) in events {
            if has_credit {
                cpu.wake(sleeper, CLOSED_LOOP);
            } else if !cpu.runnable.contains(&sleeper) {
                cpu.tasks[sleeper].vtime = cpu.q.level;
                wake(&mut cpu.tasks[sleeper], &cpu.q, SLICE, CLOSED_LOOP);
                cpu.runnable.push(sleeper);
            }
            let lent_ns = cpu.q.lent_ns.min(10 * MS);
            prop_assert!(cpu.turn(burst_ns).0 == 0 || cpu.q.lent_ns >= lent_ns);
        }
    }

    #[test]
    fn busy_tasks_get_their_shares_to_within_a_slice(level in moment(), nices in vec(-20..20, 2..12)) {
        let mut cpu = Accounts::new(level, &nices);
        cpu.runnable = Vec::from_iter(0..nices.len());
        let (mut time, mut work) = (0, vec![0; nices.len()]);
        for _ in 0..2000 {
            let (index, ran_ns) = cpu.turn(u64::MAX);
            (time, work[index]) = (time + ran_ns, work[index] + ran_ns);
            for (task, &work) in cpu.tasks.iter().zip(&work) {
                let due = time as f64 * task.share as f64 / cpu.q.load as f64;
                prop_assert!((work as f64 - due).abs() <= 1.1 * SLICE as f64 + due / 1000.0);
            }
        }
    }

    /// The first is heavier, or else is owed for a move.
    #[test]
    fn two_hogs_take_single_turns(level in moment(), (nice, owed) in prop_oneof![(0..=3, Just(0)), (Just(0), 0..20 * MS)]) {
        let mut cpu = Accounts::new(level, &[0, nice]);
        cpu.runnable.push(1);
        cpu.count();
        let (mut q, [mut prev, mut next]) = (cpu.q, [cpu.tasks[0], cpu.tasks[1]]);
        prev.owed_ns = owed as i64;
        let mut doubles = 0;
        for _ in 0..20 {
            let ran_ns = runway(&prev, &q);
            charge(&mut prev, &mut q, ran_ns);
            renew(&mut prev, &q, SLICE);
            q.level = time_later(q.level, time_earlier(prev.vtime, next.vtime));
            let mut pick = pick::default();
            begin(&mut pick, q.level, &prev, 0);
            if offer(&mut pick, &next, key(&next), false) == verdict::VERDICT_TAKE {
                grant(&pick, &mut next);
                (prev, next) = (next, prev);
            } else {
                doubles += 1;
            }
        }
        prop_assert!(doubles <= 1, "{doubles}");
    }

    /// They start level, and each turn is off by a few microseconds.
    #[test]
    fn two_hogs_that_tie_take_single_turns(level in moment(), errors in vec(0..10_000u64, 10)) {
        let mut cpu = Accounts::new(level, &[0, 0]);
        cpu.runnable.push(1);
        cpu.count();
        let (mut q, [mut prev, mut next]) = (cpu.q, [cpu.tasks[0], cpu.tasks[1]]);
        for error_ns in errors {
            charge(&mut prev, &mut q, SLICE - error_ns);
            renew(&mut prev, &q, SLICE);
            let mut pick = pick::default();
            begin(&mut pick, q.level, &prev, 0);
            prop_assert!(offer(&mut pick, &next, key(&next), false) == verdict::VERDICT_TAKE);
            (prev, next) = (next, prev);
        }
    }

    /// The yielder runs for next to nothing, and gives the hog every turn.
    #[test]
    fn yielding_runs_up_neither_credit_nor_debt(level in moment(), nices in [-20..20, -20..20], turns in 1..400) {
        let mut cpu = Accounts::new(level, &nices);
        cpu.runnable.push(1);
        cpu.count();
        let (mut q, [mut hog, mut yielder]) = (cpu.q, [cpu.tasks[0], cpu.tasks[1]]);
        for _ in 0..turns {
            let mut pick = pick::default();
            begin(&mut pick, q.level, &yielder, 17);
            prop_assert_eq!(offer(&mut pick, &hog, key(&hog), false), verdict::VERDICT_TAKE);
            forfeit(&pick, &mut yielder, &mut q);
            prop_assert!(debt(&hog, q.level) <= 30 * MS && credit(&yielder, q.level) <= 30 * MS);
            charge(&mut hog, &mut q, SLICE);
            renew(&mut hog, &q, SLICE);
        }
    }

    /// Threads of one pool wake while others run, in whatever order and with whatever credit.
    #[test]
    fn the_first_to_come_is_served_first(level in moment(), usual_ns in 10_000..MS / 2, events in vec((1..20usize, any::<bool>()), 1..30)) {
        let mut cpu = Accounts::new(level, &[0; 20]);
        cpu.tasks.iter_mut().skip(1).for_each(|task| task.usual_ns = usual_ns);
        for (sleeper, runs) in events {
            let first = cpu.runnable.get(1).map(|&index| turn_of(&cpu.tasks[index], RANK_NORMAL, 0));
            cpu.wake(sleeper, INTERRUPT);
            let who = claim(&cpu.tasks[sleeper], &cpu.q, RANK_NORMAL, false, false);
            prop_assert!(first.is_none_or(|turn| !takes(&who, &turn, &cpu.q, 0)));
            let first = cpu.runnable[1];
            if runs {
                prop_assert_eq!(cpu.turn(usual_ns).0, first);
            }
        }
    }
}
