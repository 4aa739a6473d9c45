// SPDX-License-Identifier: GPL-2.0-only
//! Lock holders with little claim to a CPU, and boosts by priority inheritance.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::slice::from_ref;
#[cfg(target_arch = "x86_64")]
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use scx_now::kernel::Features;
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::sync::Mutex;
use scx_now_bench::task::{Crowd, Policy, THIS, Task, ms, now, sleep_until, us, usage, work};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::shares::settled;
use scx_now_bench::workloads::{Figures, interrupts, locks};

use crate::harness::{Test, expect, expect_near, n, skip_unless};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Eight, a_throttled_lock_holder_is_let_finish).on(4),
    test!(Eight, a_task_is_throttled_on_its_way_to_user_space).on(4).and_eevdf(),
    test!(TwoCaches, a_task_is_throttled_on_its_way_to_user_space).on(4),
    test!(Eight, a_low_weight_lock_holder_is_let_finish).on(4),
    test!(Eight, a_pthread_mutex_holder_is_let_finish).on(4),
    test!(Eight, a_long_hold_is_helped_to_its_end).on(1),
    test!(Counted, a_holder_that_sleeps_is_not_polled),
    #[cfg(target_arch = "x86_64")]
    test!(Eight, the_holder_of_a_32_bit_mutex_is_let_finish).on(4),
    test!(Eight, boosts_earn_a_hog_nothing).on(1).and_eevdf(),
    test!(Eight, a_light_task_keeps_its_credit_through_boosts).on(4),
];

const LONGEST_US: f64 = 15_000.0;

/// At either end of the span the group may owe two ticks, so it has to be long.
fn a_throttled_lock_holder_is_let_finish() -> Result<()> {
    let group = Cgroup::top()?.with("cpu.max", "5000 100000")?;
    let figures = locks::contend(ms(8000), |task| group.add(task))?;
    expect("longest", figures["max"], ..LONGEST_US)?;
    // The switches of 200 boosts a second use up to a twentieth of so small a quota.
    expect("CPUs", figures["holders"], 0.045..=0.0525)
}

/// Throttled monitors read another process's page tables. They share its `mmap_lock`, so the lock
/// cannot name them, and the process needs it for each large allocation.
fn a_task_is_throttled_on_its_way_to_user_space() -> Result<()> {
    skip_unless(Features::detect().task_work, "this kernel has no bpf_task_work")?;
    let group = Cgroup::top()?.with("cpu.max", "5000 100000")?;
    let memory = vec![1u8; 8 << 20];
    let watched = Periodic::start(ms(5), || {
        black_box(Vec::<u8>::with_capacity(64 << 20));
        Ok(())
    })?;
    // An entry of 8 bytes for each page of 4 KiB.
    let (offset, mut entries) = (memory.as_ptr() as u64 / 4096 * 8, vec![0; memory.len() / 512]);
    let monitors = Crowd::of(4, |_| {
        let pagemap = File::open(format!("/proc/{}/pagemap", watched.task.0))?;
        Task::repeat_call(|| drop(pagemap.read_exact_at(&mut entries, offset)))
    })?;
    monitors.iter().try_for_each(|task| group.add(task))?;
    thread::sleep(ms(500));

    let mut used = [0.0];
    let figures = watched.watch(|| usage(ms(3000), [&monitors]).map(|cpus| used = cpus))?;
    expect("longest", figures["max"], ..LONGEST_US)?;
    // At either end of the span each of the four may owe a tick.
    expect_near("CPUs", used[0], 0.05, 0.12)
}

/// Two holders at nice 19 are due 0.015 CPUs, and rescues may add 0.012. Each of the bystander's 200
/// writes a second may also pay for a boost of 0.5 ms. Equal to the hogs, they would have 0.8.
fn a_low_weight_lock_holder_is_let_finish() -> Result<()> {
    let check = |figures: Figures, due: f64| {
        expect("longest", figures["max"], ..LONGEST_US)?;
        expect("CPUs", figures["holders"], ..due + 0.012 + 0.1)
    };
    check(locks::with_policy(Policy::Nice(19))?, 0.015)?;
    check(locks::with_policy(Policy::Idle)?, 0.0)?;
    check(locks::in_a_cgroup("cpu.idle", "1")?, 0.0)
}

fn a_pthread_mutex_holder_is_let_finish() -> Result<()> {
    expect("longest", locks::mutex()?["max"], ..LONGEST_US)
}

/// How long this thread waits for a mutex, which a thread at nice 19 holds during `body`.
fn wait_behind(body: impl FnOnce() + Send) -> Result<Duration> {
    let mutex = Mutex::new(libc::PTHREAD_PRIO_NONE);
    let (taken, is_taken) = std::sync::mpsc::channel();
    THIS.set_policy(Policy::Nice(0))?;
    thread::scope(|scope| {
        scope.spawn(|| {
            mutex.hold(|| {
                drop(taken.send(THIS.set_policy(Policy::Nice(19))));
                body();
            })
        });
        is_taken.recv()??;
        let began = now();
        mutex.hold(|| ());
        Ok(now() - began)
    })
}

/// Boosts give the holder the waiter's third of the CPU. At its own share it would take half a minute.
fn a_long_hold_is_helped_to_its_end() -> Result<()> {
    let _hogs = Crowd::hogs(2)?;
    expect("the wait, s", wait_behind(|| work(ms(200)))?.as_secs_f64(), 0.45..0.9)?;
    let wait = wait_behind(|| {
        thread::sleep(ms(200));
        work(ms(200));
    })?;
    expect("if it sleeps first", wait.as_secs_f64(), 0.45..1.1)
}

/// A look every 3 ms would take 200 interrupts.
fn a_holder_that_sleeps_is_not_polled() -> Result<()> {
    let before = interrupts(&["LOC"], 0)?;
    wait_behind(|| thread::sleep(ms(600)))?;
    expect("interrupts", interrupts(&["LOC"], 0)? - before, ..100.0)
}

/// glibc's mutex for i386: its lock, count, owner, kind and users. It waits by that ABI's futex call.
#[cfg(target_arch = "x86_64")]
fn hold_32_bit(mutex: &[AtomicU32; 5], span: Duration) {
    let futex = |operation: i32, value: u32| {
        // SAFETY: the call reads only the word, whose address fits in 32 bits, and rbx is put back.
        unsafe {
            std::arch::asm!(
                "xchg rbx, {word}", "int 0x80", "xchg rbx, {word}",
                word = inout(reg) mutex.as_ptr() => _, inout("eax") 240 => _, in("esi") 0,
                in("ecx") operation | libc::FUTEX_PRIVATE_FLAG, in("edx") value,
                out("r8") _, out("r9") _, out("r10") _, out("r11") _,
            );
        }
    };
    while mutex[0].swap(2, SeqCst) != 0 {
        futex(libc::FUTEX_WAIT, 2);
    }
    mutex[2].store(nix::unistd::gettid().as_raw() as u32, SeqCst);
    mutex[4].store(1, SeqCst);
    work(span);
    mutex[0].store(0, SeqCst);
    futex(libc::FUTEX_WAKE, 1);
}

#[cfg(target_arch = "x86_64")]
fn the_holder_of_a_32_bit_mutex_is_let_finish() -> Result<()> {
    let has_calls = std::fs::exists("/proc/sys/abi/vsyscall32")?;
    skip_unless(has_calls, "this kernel runs no 32-bit programs")?;
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: a new mapping of zeroes, which is never unmapped.
    let mutex: &[AtomicU32; 5] = unsafe {
        &*libc::mmap(std::ptr::null_mut(), 4096, access, kind | libc::MAP_32BIT, -1, 0).cast()
    };
    let _hogs = Crowd::hogs(2 * n())?;
    let mut holder = None;
    let hold_half_the_time = move || -> Result<()> {
        THIS.set_policy(Policy::Nice(19))?;
        loop {
            hold_32_bit(mutex, us(100));
            work(us(100));
        }
    };
    let normal = Periodic::start(ms(5), || {
        holder.get_or_insert_with(|| thread::spawn(hold_half_the_time));
        hold_32_bit(mutex, us(10));
        Ok(())
    })?;
    expect("longest", normal.measure(600)?["max"], ..LONGEST_US)
}

/// A mutex with priority inheritance, which a real-time thread of this process takes every 5 ms.
fn coveted_mutex() -> &'static Mutex {
    let mutex: &Mutex = Box::leak(Box::new(Mutex::new(libc::PTHREAD_PRIO_INHERIT)));
    thread::spawn(move || -> Result<()> {
        THIS.set_policy(Policy::Fifo(10))?;
        loop {
            sleep_until(now() + ms(5));
            mutex.hold(|| ());
        }
    });
    mutex
}

fn boosted_hog() -> Result<Task> {
    Task::spawn(|| {
        let mutex = coveted_mutex();
        loop {
            mutex.hold(|| work(us(900)));
            work(us(100));
        }
    })
}

fn boosts_earn_a_hog_nothing() -> Result<()> {
    let [boosted, plain] = settled([from_ref(&boosted_hog()?), from_ref(&Task::hog()?)])?;
    expect("the other's percent", 100.0 * plain / (plain + boosted), 42.0..=58.0)
}

/// It holds the mutex for long enough to be boosted in most frames, and then works on.
fn a_light_task_keeps_its_credit_through_boosts() -> Result<()> {
    let _hogs = Crowd::hogs(2 * n())?;
    let mut mutex = None;
    let frame = Periodic::start(ms(33), || {
        mutex.get_or_insert_with(coveted_mutex).hold(|| work(ms(4)));
        work(ms(1));
        Ok(())
    })?;
    expect("p99", frame.measure(60)?["p99"], ..5500.0)
}
