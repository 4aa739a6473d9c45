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
    change_cpu = account_move(a: &mut account, from: u64, to: u64);
    come_back = account_return(a: &mut account, q: &runq, idle_ns: u64);
    compensate = account_compensate(a: &mut account, own: standing, peer: standing, most_ns: u64);
    end_turn = account_end_turn(a: &mut account);
    inherit = account_inherit(heir: &mut account, heir_level: u64, a: &account, level: u64);
    lend = account_lend(a: &mut account);
    renew = account_renew(a: &mut account, shortest_ns: u64, longest_ns: u64);
    reweigh = account_reweigh(a: &mut account, level: u64, share: u64);
    wake = account_wake(a: &mut account, level: u64, cause: cause);
    deadline = deadline_of(a: &account, level: u64) -> u64;
    delay = preempt_delay_ns(a: &account, q: &runq, r: &runner, cause: cause) -> u64;
    cuts_in = may_cut_in(a: &account, fresh: bool, runner_request_ns: u64) -> bool;
    hasten = account_hasten(a: &mut account, q: &runq, wait_ns: u64);
    begin = pick_begin(pick: &mut pick, level: u64, leeway_ns: u64, prev: &account, yields: u32);
    offer = pick_offer(pick: &mut pick, a: &account, deadline: u64) -> verdict;
}

/// At the start of a turn.
pub fn task(vtime: u64, share: u64, request_ns: u64) -> account {
    let priority = priority::PRIORITY_NONE;
    account {
        vtime,
        share,
        burst_ns: request_ns,
        last_burst_ns: 0,
        request_ns,
        left_ns: request_ns,
        priority,
    }
}
