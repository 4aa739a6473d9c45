// SPDX-License-Identifier: GPL-2.0-only
//! Processes to schedule, and the system calls that set them up. The calling process must have a single thread, since children run Rust after `fork`.

use std::hint::black_box;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::time::{ClockId, ClockNanosleepFlags, clock_getcpuclockid, clock_nanosleep};
use nix::unistd::{ForkResult, Pid, fork};
use procfs::{CurrentSI, KernelStats};

pub const fn us(count: u64) -> Duration {
    Duration::from_micros(count)
}

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The time since boot.
pub fn now() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default()
}

pub fn sleep_until(time: Duration) {
    let flags = ClockNanosleepFlags::TIMER_ABSTIME;
    while clock_nanosleep(ClockId::CLOCK_MONOTONIC, flags, &time.into()) == Err(Errno::EINTR) {}
}

/// The CPUs that this process may use.
pub fn cpus() -> Vec<usize> {
    let set = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect()
}

/// Set, by the kernel's command line, in a guest whose emulator has `scripts/lockstep/lockstep.patch`.
pub const LOCKSTEP: &str = "SCX_NOW_LOCKSTEP";

static IN_LOCKSTEP: LazyLock<bool> = LazyLock::new(|| std::env::var_os(LOCKSTEP).is_some());

/// The patch's long pause: the emulator counts the register down as the task's CPU time passes.
/// To the guest it is a loop that can be interrupted anywhere, and to the host it is free.
#[cfg(target_arch = "x86_64")]
fn pause_for(span: Duration) {
    let mut left_ns = span.as_nanos() as u64;
    while left_ns > 0 {
        // SAFETY: it touches no memory, and no register but the one that it is given.
        unsafe {
            std::arch::asm!(
                "pause",
                in("rax") u64::from_be_bytes(*b"LOCKSTEP"),
                inout("rdx") left_ns,
                options(nomem, nostack),
            );
        }
    }
}

/// Freezes a guest in lockstep until the host has saved it. Each copy goes on from here.
pub fn offer_snapshot() {
    // SAFETY: to anything but the emulator it is a plain pause.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("pause", in("rax") u64::from_be_bytes(*b"SNAPSHOT"), options(nostack));
    }
}

/// The work that each [`Task`] has counted, in nanoseconds, on a cache line of its own.
static WORK_DONE: OnceLock<Board> = OnceLock::new();
const TALLIES: usize = 1 << 14;
/// The cell to which this process adds. Threads and descendants add to that of their task.
static OWN_TALLY: AtomicUsize = AtomicUsize::new(0);

/// Counts work that was done in some other way than by [`work`].
pub fn count_work(span: Duration) {
    WORK_DONE
        .get()
        .map(|board| board.add(OWN_TALLY.load(Ordering::Relaxed), span.as_nanos() as u64));
}

/// Spins until it has had the CPU for `span`, with no system call, and counts that as it goes.
pub fn work(mut span: Duration) {
    while !span.is_zero() {
        let piece = span.min(ms(1));
        spin(piece);
        count_work(piece);
        span -= piece;
    }
}

/// A fixed count of turns would not do: an emulated CPU runs at half the speed when the other one
/// is busy.
fn spin(span: Duration) {
    /// A longer gap between two looks at the clock means that something else ran.
    const GAP: Duration = us(20);
    #[cfg(target_arch = "x86_64")]
    if *IN_LOCKSTEP {
        return pause_for(span);
    }
    let (mut done, mut last) = (Duration::ZERO, now());
    while done < span {
        (0..100).for_each(|turn| _ = black_box(turn));
        let time = now();
        done += (time - last).min(GAP);
        last = time;
    }
}

/// Makes this process real-time, so that it keeps time under any scheduler. Its children are not.
pub fn take_control() -> Result<()> {
    THIS.set_policy(Policy::Fifo(90))
}

/// Whether the tasks whose latency is measured ask for the shortest slice, as a user could have them.
pub static SHORT_SLICE: AtomicBool = AtomicBool::new(false);

/// Threads and children inherit it.
pub fn ask_for_short_slice() -> Result<()> {
    match SHORT_SLICE.load(Ordering::Relaxed) {
        true => THIS.set_policy(Policy::Slice(us(100))),
        false => Ok(()),
    }
}

/// Context switches since boot, on all CPUs.
pub fn switches() -> Result<f64> {
    Ok(KernelStats::current()?.ctxt as f64)
}

#[derive(Clone, Copy, Debug)]
pub enum Policy {
    Nice(i32),
    /// The normal policy, with a slice of its own.
    Slice(Duration),
    Batch,
    Idle,
    Ext,
    Fifo(u32),
    /// The same, and so are the threads and children that it starts.
    InheritedFifo(u32),
    /// Any of the fair policies, by its number.
    Fair {
        number: i32,
        nice: i32,
        slice: Duration,
    },
}

/// Any process.
#[derive(Clone, Copy, Debug)]
pub struct Process(pub Pid);

pub const THIS: Process = Process(Pid::from_raw(0));

impl Process {
    pub fn pin(&self, cpus: &[usize]) -> Result<()> {
        let mut set = CpuSet::new();
        cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
        Ok(sched_setaffinity(self.0, &set)?)
    }

    pub fn set_policy(&self, policy: Policy) -> Result<()> {
        const SCHED_EXT: i32 = 7;
        let (number, nice, priority, slice) = match policy {
            Policy::Nice(nice) => (libc::SCHED_OTHER, nice, 0, Duration::ZERO),
            Policy::Slice(slice) => (libc::SCHED_OTHER, 0, 0, slice),
            Policy::Batch => (libc::SCHED_BATCH, 0, 0, Duration::ZERO),
            Policy::Idle => (libc::SCHED_IDLE, 0, 0, Duration::ZERO),
            Policy::Ext => (SCHED_EXT, 0, 0, Duration::ZERO),
            Policy::Fifo(priority) | Policy::InheritedFifo(priority) => {
                (libc::SCHED_FIFO, 0, priority, Duration::ZERO)
            }
            Policy::Fair { number, nice, slice } => (number, nice, 0, slice),
        };
        let resets = matches!(policy, Policy::Fifo(_));
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: number as u32,
            sched_flags: if resets { libc::SCHED_FLAG_RESET_ON_FORK as u64 } else { 0 },
            sched_nice: nice,
            sched_priority: priority,
            sched_runtime: slice.as_nanos() as u64,
            sched_deadline: 0,
            sched_period: 0,
        };
        // SAFETY: the kernel reads only `attributes`, whose size it is told. nix has no wrapper.
        let status =
            unsafe { libc::syscall(libc::SYS_sched_setattr, self.0.as_raw(), &attributes, 0) };
        Ok(Errno::result(status).map(drop)?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.0, signal)?)
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(clock_getcpuclockid(self.0)?.now()?.into())
    }

    pub fn files(&self) -> Result<procfs::process::Process> {
        Ok(procfs::process::Process::new(self.0.as_raw())?)
    }
}

/// A child process. It is killed when this is dropped, or when its parent dies.
pub struct Task {
    process: Process,
    reaped: bool,
    tally: usize,
}

/// Forks. In the child, which gets `None`, the caller must end with [`exit`].
pub fn split() -> Result<Option<Pid>> {
    // SAFETY: the process has one thread, so the child finds no lock held.
    Ok(match unsafe { fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Ends a child without running the destructors of what it inherited.
pub fn exit(code: i32) -> ! {
    // SAFETY: takes no pointer and does not return.
    unsafe { libc::_exit(code) }
}

impl Task {
    pub fn spawn(body: impl FnOnce() -> Result<()>) -> Result<Self> {
        static SPAWNED: AtomicUsize = AtomicUsize::new(0);
        let mut tally = OWN_TALLY.load(Ordering::Relaxed);
        if tally == 0 {
            if WORK_DONE.get().is_none() {
                let _ = WORK_DONE.set(Board::new((1 + TALLIES) * Board::LINE)?);
            }
            tally = (1 + SPAWNED.fetch_add(1, Ordering::Relaxed) % TALLIES) * Board::LINE;
            WORK_DONE.get().inspect(|board| board.set(tally, 0));
        }
        if let Some(pid) = split()? {
            return Ok(Self { process: Process(pid), reaped: false, tally });
        }
        OWN_TALLY.store(tally, Ordering::Relaxed);
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        let _ = nix::sys::prctl::set_timerslack(1);
        let result = catch_unwind(AssertUnwindSafe(body));
        exit(if matches!(result, Ok(Ok(()))) { 0 } else { 1 })
    }

    /// Does `step` for ever.
    pub fn repeat(mut step: impl FnMut()) -> Result<Self> {
        Self::spawn(|| {
            loop {
                step();
            }
        })
    }

    /// The same for a step that is spent in the kernel. It times each, and counts that as work. One
    /// in which it lost the CPU counts as much as the one before.
    pub fn repeat_call(mut step: impl FnMut()) -> Result<Self> {
        let switches = || {
            let usage = getrusage(UsageWho::RUSAGE_THREAD).ok()?;
            Some(usage.voluntary_context_switches() + usage.involuntary_context_switches())
        };
        let mut cost = Duration::ZERO;
        Self::repeat(|| {
            let (before, start) = (switches(), now());
            step();
            let took = now() - start;
            cost = if switches() == before { took } else { cost };
            count_work(cost);
        })
    }

    /// As it has counted itself, with its threads and descendants. The kernel's count can be short.
    pub fn work_done(&self) -> Duration {
        Duration::from_nanos(WORK_DONE.get().map_or(0, |board| board.get(self.tally)))
    }

    pub fn hog() -> Result<Self> {
        Self::repeat(|| work(ms(1000)))
    }

    pub fn on(self, cpus: &[usize]) -> Result<Self> {
        self.pin(cpus).map(|()| self)
    }

    pub fn with(self, policy: Policy) -> Result<Self> {
        self.set_policy(policy).map(|()| self)
    }

    /// Waits for it to finish.
    pub fn join(mut self) -> Result<()> {
        let status = waitpid(self.process.0, None)?;
        self.reaped = true;
        ensure!(matches!(status, WaitStatus::Exited(_, 0)), "a task failed: {status:?}");
        Ok(())
    }
}

impl Deref for Task {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if !self.reaped {
            let _ = self.signal(Signal::SIGKILL);
            let _ = waitpid(self.process.0, None);
        }
    }
}

/// Many tasks. All are killed before any is waited for, or each would die at its turn only.
pub struct Crowd(pub Vec<Task>);

impl Crowd {
    pub fn of(count: usize, spawn: impl FnMut(usize) -> Result<Task>) -> Result<Self> {
        Ok(Self((0..count).map(spawn).collect::<Result<_>>()?))
    }

    pub fn hogs(count: usize) -> Result<Self> {
        Self::of(count, |_| Task::hog())
    }

    pub fn hogs_with(count: usize, policy: Policy) -> Result<Self> {
        Self::of(count, |_| Task::hog()?.with(policy))
    }

    pub fn join(mut self) -> Result<()> {
        self.0.drain(..).try_for_each(Task::join)
    }
}

impl Deref for Crowd {
    type Target = [Task];

    fn deref(&self) -> &[Task] {
        &self.0
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        for task in &self.0 {
            let _ = task.signal(Signal::SIGKILL);
        }
    }
}

/// The part of a CPU on which each set of tasks does work in the next `span`.
pub fn usage<const N: usize>(span: Duration, sets: [&[Task]; N]) -> Result<[f64; N]> {
    let tasks: Vec<&Task> = sets.iter().flat_map(|set| set.iter()).collect();
    let mut each = usage_of_each(span, &tasks)?.into_iter();
    Ok(sets.map(|set| each.by_ref().take(set.len()).sum()))
}

pub fn usage_of_each(span: Duration, tasks: &[&Task]) -> Result<Vec<f64>> {
    let read = || Vec::from_iter(tasks.iter().map(|task| task.work_done()));
    let (start, before) = (now(), read());
    sleep_until(start + span);
    let (elapsed, after) = (now() - start, read());
    let used = |(after, before): (Duration, Duration)| (after - before).div_duration_f64(elapsed);
    Ok(after.into_iter().zip(before).map(used).collect())
}

/// Numbers that a process shares with its children. They start at 0.
pub struct Board {
    cells: NonNull<AtomicU64>,
    len: usize,
}

// SAFETY: all that it gives access to is atomic.
unsafe impl Sync for Board {}
// SAFETY: as above, and any thread may unmap it.
unsafe impl Send for Board {}

impl Board {
    /// The cells in a cache line.
    pub const LINE: usize = 8;

    pub fn new(len: usize) -> Result<Self> {
        let bytes = NonZeroUsize::new(len * size_of::<u64>()).ok_or(Errno::EINVAL)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, at an address that the kernel picks, aliases nothing.
        let cells = unsafe { mmap_anonymous(None, bytes, access, MapFlags::MAP_SHARED) }?;
        Ok(Self { cells: cells.cast(), len })
    }

    fn cells(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, zeroed and this long, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.cells.as_ptr(), self.len) }
    }

    pub fn get(&self, cell: usize) -> u64 {
        self.cells()[cell].load(Ordering::SeqCst)
    }

    pub fn sum(&self) -> u64 {
        self.cells().iter().map(|cell| cell.load(Ordering::SeqCst)).sum()
    }

    pub fn set(&self, cell: usize, value: u64) {
        self.cells()[cell].store(value, Ordering::Release);
    }

    /// Returns the value before.
    pub fn add(&self, cell: usize, amount: u64) -> u64 {
        self.cells()[cell].fetch_add(amount, Ordering::SeqCst)
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and no borrow of it is left.
        let _ = unsafe { munmap(self.cells.cast(), self.len * size_of::<u64>()) };
    }
}
