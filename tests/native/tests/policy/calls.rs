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
    pay = account_pay(a: &mut account, level: u64, ran_ns: u64);
    change_cpu = account_move(a: &mut account, from: u64, to: u64);
    come_back = account_return(a: &mut account, q: &runq, idle_ns: u64);
    compensate = account_compensate(a: &mut account, own: standing, peer: standing);
    end_slice = account_end_slice(a: &mut account);
    inherit = account_inherit(heir: &mut account, heir_level: u64, a: &account, level: u64);
    boost = account_boost_now(a: &mut account, level: u64);
    boost_within = account_boost_within(a: &mut account, q: &runq, way: way_out, slice_ns: u64) -> bool;
    stops_at_exit = must_stop_at_exit(a: &account, level: u64) -> bool;
    renew = account_renew(a: &mut account, shortest_ns: u64, longest_ns: u64);
    reweigh = account_reweigh(a: &mut account, level: u64, share: u64);
    wake = account_wake(a: &mut account, level: u64, event: bool);
    debt = debt_ns(a: &account, level: u64) -> u64;
    credit = credit_ns(a: &account, level: u64) -> u64;
    deadline = deadline_of(a: &account, level: u64) -> u64;
    take_hold = hold_begin(h: &mut hold, a: &account, level: u64, rank: rank, now: u64);
    make_bid = bid_of(a: &account, level: u64, rank: rank, cause: cause) -> bid;
    takeover = takeover_ns(b: &bid, h: &hold, q: &runq, now: u64) -> u64;
    is_victim = is_victim_of(b: &bid, h: &hold, q: &runq, nr_light: u32, now: u64) -> bool;
    wants_timer = needs_timer(h: &hold, nr_runnable: u32, resched_at: u64, tick_ns: u64, now: u64) -> bool;
    learn = warmth_learn(w: &mut warmth, burst_ns: u64, moved: bool);
    pulls = should_pull(own: &standing, peer: &standing, w: &waiter) -> bool;
    offer = pick_offer(pick: &mut pick, a: &account, deadline: u64) -> verdict;
    begin = pick_begin(pick: &mut pick, level: u64, leeway_ns: u64, prev: &account, yields: u32);
    again = pick_again(pick: &mut pick, q: &mut runq, all: bool, prev: &account, yields: u32);
    lasts = pick_lasts_ns(pick: &pick, load: u64) -> u64;
    set_quota = quota_init(q: &mut quota, quota_us: u64, period_us: u64, burst_us: u64, seed: u64);
    cost = quota_cost_ns(q: &quota, ran_ns: u64) -> u64;
    expire = quota_expire(q: &quota, paid_at: u64, now: u64) -> u64;
    step_at = quota_step_at(q: &quota, at: u64) -> u64;
}

/// At the start of a slice, having run for as long since it woke.
pub fn task(vtime: u64, share: u64, slice_ns: u64) -> account {
    account { vtime, share, burst_ns: slice_ns, slice_ns, left_ns: slice_ns, ..Default::default() }
}

pub fn holding(task: &account, level: u64, rank: rank, now: u64) -> hold {
    let mut hold = hold::default();
    take_hold(&mut hold, task, level, rank, now);
    hold
}

pub fn quota_of(quota_us: u64, period_us: u64, burst_us: u64, seed: u64) -> quota {
    let mut quota = quota::default();
    set_quota(&mut quota, quota_us, period_us, burst_us, seed);
    quota
}
