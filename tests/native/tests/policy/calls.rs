// SPDX-License-Identifier: GPL-2.0-only
//! The functions of the policy that take pointers, with references instead.

use scx_now_native::*;

macro_rules! by_reference {
    ($($name:ident = $function:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {$(
        pub fn $name($($argument: $kind),*) $(-> $result)? {
            // SAFETY: the policy touches only what it is given, and keeps no pointer.
            unsafe { $function($($argument),*) }
        }
    )*};
}

by_reference! {
    charge = account_charge(a: &mut account, q: &mut runq, ran_ns: u64);
    charge_deferred = account_charge_deferred(a: &mut account, q: &mut runq, ran_ns: u64, rivals: bool);
    charge_price = price_charge(price: &mut price, a: &account, q: &runq, ran_ns: u64);
    priced = price_of(price: &price) -> u64;
    pay = account_pay(a: &mut account, level: u64, ran_ns: u64);
    change_cpu = account_move(a: &mut account, from: u64, to: u64);
    come_back = account_return(a: &mut account, q: &runq, idle_ns: u64);
    compensate = account_compensate(a: &mut account, own: standing, peer: standing);
    lapse = account_lapse(a: &mut account, slept_ns: u64);
    inherit = account_inherit(heir: &mut account, heir_level: u64, a: &account, level: u64);
    boost = account_boost_now(a: &mut account, level: u64, turn_ns: u64);
    hasten = account_hasten(a: &mut account, q: &runq, exits: bool) -> bool;
    renew = account_renew(a: &mut account, q: &runq, slice_ns: u64);
    reweigh = account_reweigh(a: &mut account, level: u64, share: u64);
    fall_asleep = account_sleep(a: &mut account);
    wake = account_wake(a: &mut account, q: &runq, slice_ns: u64, origin: origin);
    refuse = account_refuse(a: &mut account, level: u64);
    is_refused = must_refuse(a: &account, q: &runq) -> bool;
    debt = debt_ns(a: &account, level: u64) -> u64;
    credit = credit_ns(a: &account, level: u64) -> u64;
    key = key_of(a: &account) -> u64;
    urgent = is_urgent(a: &account) -> bool;
    is_over = is_slice_over(a: &account) -> bool;
    runway = runway_ns(a: &account, q: &runq) -> u64;
    describe = turn_describe(turn: &mut turn, a: &account, rank: rank, now: u64);
    claim = claimant_of(a: &account, q: &runq, rank: rank, patient: bool, waiting: bool) -> claimant;
    try_patience = patience_try(doubts: &mut u32) -> bool;
    learn_patience = patience_learn(doubts: &mut u32, a: &account, awake_ns: u64);
    takes = preempts(who: &claimant, turn: &turn, q: &runq, now: u64) -> bool;
    excess = excess_share(who: &claimant, turn: &turn) -> u64;
    is_victim = is_victim_of(who: &claimant, turn: &turn, q: &runq, seen_load: u64, now: u64) -> bool;
    may_follow = can_share(turn: &turn, rank: rank, rivals: bool, now: u64) -> bool;
    share_turn = turn_share(turn: &mut turn, rivals: bool, now: u64);
    begin_tail = tail_begin(tail: &mut tail, burst_ns: u64) -> u64;
    end_tail = tail_end(tail: &mut tail, burst_ns: u64);
    overdue = is_overdue(a: &account, q: &runq, wait_ns: u64) -> bool;
    carry_over = quota_carry_over(old: &quota, new: &quota, paid_at: u64, now: u64) -> u64;
    learn = warmth_learn(w: &mut warmth, burst_ns: u64, moved: bool);
    learn_home = home_learn(home: &mut home, node: u32, cpu: i32, faults: u32);
    abroad = is_abroad(home: &home, node: u32) -> bool;
    pulls = should_pull(own: &standing, peer: &standing, w: &waiter) -> bool;
    offer = pick_offer(pick: &mut pick, a: &account, key: u64, yields: bool) -> verdict;
    begin = pick_begin(pick: &mut pick, level: u64, prev: &account, yields: u32);
    grant = pick_grant(pick: &pick, a: &mut account);
    forfeit = pick_forfeit(pick: &pick, a: &mut account, q: &mut runq);
    set_quota = quota_init(q: &mut quota, quota_us: u64, period_us: u64, burst_us: u64, seed: u64);
    cost = quota_cost_ns(q: &quota, ran_ns: u64) -> u64;
    expire = quota_expire(q: &quota, paid_at: u64, now: u64) -> u64;
    step_at = quota_step_at(q: &quota, at: u64) -> u64;
}

/// At the start of a slice, having run for as long since it woke.
pub fn task(vtime: u64, share: u64, slice_ns: u64) -> account {
    account {
        vtime,
        share,
        cohort: share,
        burst_ns: slice_ns,
        slice_ns,
        left_ns: slice_ns,
        ..Default::default()
    }
}

pub const NICE_0: u64 = 1 << 20;

pub fn cpu(level: u64, load: u64) -> runq {
    runq { level, load, ..Default::default() }
}

/// It wakes with all the credit that it may keep, having slept for `event_ns` if that is not 0.
pub fn wakee(q: &runq, share: u64, usual_ns: u64, period_ns: u64) -> account {
    let mut task = account { vtime: q.level, share, cohort: share, usual_ns, ..Default::default() };
    come_back(&mut task, q, u64::MAX);
    wake(&mut task, q, 3 * crate::MS, origin { at: 1, period_ns });
    task
}

pub fn turn_of(task: &account, rank: rank, now: u64) -> turn {
    let mut turn = turn::default();
    describe(&mut turn, task, rank, now);
    turn
}

/// Which of the waiters, in order of their keys, takes the CPU from `prev`.
pub fn choose(level: u64, prev: &account, yields: u32, waiters: &[account]) -> Option<usize> {
    let mut pick = pick::default();
    begin(&mut pick, level, prev, yields);
    let verdicts = waiters.iter().map(|waiter| offer(&mut pick, waiter, key(waiter), false));
    let first = verdicts.enumerate().find(|(_, verdict)| *verdict != verdict::VERDICT_SKIP);
    first.filter(|(_, verdict)| *verdict == verdict::VERDICT_TAKE).map(|(index, _)| index)
}

pub fn quota_of(quota_us: u64, period_us: u64, burst_us: u64, seed: u64) -> quota {
    let mut quota = quota::default();
    set_quota(&mut quota, quota_us, period_us, burst_us, seed);
    quota
}
