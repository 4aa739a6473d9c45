// SPDX-License-Identifier: GPL-2.0-only
//! One life of the BPF scheduler: open, configure, load, attach, detach.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use libbpf_rs::skel::Skel;
use libbpf_rs::{Link, MapCore, MapFlags, OpenObject, ProgramInput};
use nix::time::ClockId;
use scx_utils::{scx_ops_attach, scx_ops_load, scx_ops_open, uei_exited};

use crate::cli::{self, Clock, Opts, Preempt};
use crate::cores::Class;
use crate::exit::Next;
use crate::kernel::{self, Features, ops_flag};
use crate::power::Power;
use crate::skel::{BpfSkel, BpfSkelBuilder, OpenBpfSkel};
use crate::stats::{Maps, Origin};
use crate::topology::Machine;
use crate::{cgroups, exit_of, handover, intf, notices};

/// `NR_CORES * NR_REACHES` in `topology/cores.bpf.h`.
const SEARCHES_PER_LLC: u32 = 15;
/// Each try makes a few masks at least; see `follow_classes` in `topology/idle.bpf.h`.
const MASK_TRIES: u32 = 10_000;

pub struct Scheduler<'obj> {
    /// It has to go first: the kernel cancels the timers of a map that nobody has open.
    link: Option<Link>,
    skel: BpfSkel<'obj>,
    machine: Machine,
    power: Power,
    saving_power: Arc<AtomicBool>,
}

impl<'obj> Scheduler<'obj> {
    pub fn load(
        object: &'obj mut MaybeUninit<OpenObject>,
        opts: &Opts,
        has: Features,
    ) -> Result<Self> {
        let open_opts = opts.libbpf.clone().into_bpf_open_opts();
        let mut skel = scx_ops_open!(BpfSkelBuilder::default(), object, now_ops, open_opts)?;
        // After opening: the kernel asks for a restart if a CPU comes or goes from then on.
        let machine = Machine::detect()?;
        log::debug!("{machine:?}");

        choose_ops(&mut skel, opts, has);
        configure(&mut skel, opts, has, &machine)?;
        let skel = scx_ops_load!(skel, now_ops, uei).with_context(|| {
            let refused = "the kernel refused the scheduler; run with -v to see why";
            kernel::missing_symbols().into_iter().next().unwrap_or(refused.into())
        })?;
        describe_machine(&skel, &machine)?;
        if opts.verbose {
            log_program_sizes(&skel);
        }
        Ok(Self { skel, link: None, machine, power: opts.power, saving_power: Arc::default() })
    }

    /// Whether [`Self::follow_machine`] can ever find a change.
    pub fn has_machine_to_follow(&self) -> bool {
        self.power.can_change() || self.machine.cores.can_change()
    }

    /// Tells the BPF side of the power profile and of the ranking of cores, as they are now.
    pub fn follow_machine(&mut self) -> Result<()> {
        let saving = self.power.is_saving();
        self.saving_power.store(saving, Ordering::Relaxed);
        let state = self.skel.maps.bss_data.as_mut().context("no state in the BPF object")?;
        if std::mem::replace(&mut state.saving_power, saving) != saving {
            log::info!("power: {}", if saving { "save" } else { "performance" });
        }
        if self.machine.cores.refresh() {
            log::debug!("preferred CPUs: {:?}", self.machine.cores.of(Class::Preferred));
            describe_machine(&self.skel, &self.machine)?;
        }
        Ok(())
    }

    pub fn attach(&mut self) -> Result<()> {
        self.link = Some(scx_ops_attach!(self.skel, now_ops)?);
        crate::stats::add_existing_cgroups(&self.skel.maps.cgroup_totals);
        notices::attend(&self.skel.maps.notices)?;
        self.follow_machine()
    }

    pub fn maps(&self) -> Result<Maps> {
        let maps = &self.skel.maps;
        let origin = Origin::Scheduler {
            clock: self.skel.progs.read_clock.as_fd().try_clone_to_owned()?,
            power: self.power,
            saving_power: self.saving_power.clone(),
        };
        Maps::new([&maps.counters, &maps.long_waits, &maps.cgroup_totals], origin)
    }

    /// Ends the process's part, and leaves the scheduler attached for the next one.
    pub fn hand_over(self) -> Result<()> {
        let maps = &self.skel.maps;
        let with_callbacks = [&maps.timers, &maps.lock_watches, &maps.exits].map(AsFd::as_fd);
        handover::leave(&Vec::from_iter(self.link.iter().map(AsFd::as_fd).chain(with_callbacks)))
    }

    /// Becomes readable once the kernel has taken the scheduler off.
    pub fn exit_bell(&self) -> BorrowedFd<'_> {
        self.skel.maps.exit_bell.as_fd()
    }

    pub fn has_exited(&self) -> bool {
        uei_exited!(&self.skel, uei)
    }

    pub fn detach(mut self) -> Result<Next> {
        self.link = None;
        exit_of!(self.skel)
    }
}

/// Sets the flags, and leaves out the callbacks, that depend on the kernel.
fn choose_ops(skel: &mut OpenBpfSkel, opts: &Opts, has: Features) {
    let lazy = matches!(opts.preempt, Preempt::Auto | Preempt::Lazy);
    let flags = [
        ("SCX_OPS_KEEP_BUILTIN_IDLE", true),
        // The only way to take a CPU from a throttled task that has it to itself.
        ("SCX_OPS_ENQ_LAST", true),
        ("SCX_OPS_ALLOW_QUEUED_WAKEUP", true),
        ("SCX_OPS_ENQ_EXITING", true),
        ("SCX_OPS_ENQ_MIGRATION_DISABLED", true),
        ("SCX_OPS_LAZY_RESCHED", lazy),
        ("SCX_OPS_SWITCH_PARTIAL", opts.partial),
        // 6.12 complains without this, and later kernels with it.
        ("SCX_OPS_HAS_CGROUP_WEIGHT", has.cgroups && !has.cached_clock),
    ];
    // It serves a helper that is not used here, and cannot attach while ftrace is off.
    skel.progs.scx_lib_init_probe.set_autoload(false);
    let ops = skel.struct_ops.now_ops_mut();
    ops.exit_dump_len = opts.exit_dump_len;
    for (name, wanted) in flags {
        ops.flags |= if wanted { ops_flag(name) } else { 0 };
    }
    if has.immediate_insert {
        ops.cpu_release = std::ptr::null_mut();
    }
    if !has.reports_quota {
        ops.cgroup_set_bandwidth = std::ptr::null_mut();
    }
    if !has.cgroups {
        ops.cgroup_init = std::ptr::null_mut();
        ops.cgroup_exit = std::ptr::null_mut();
    }
}

fn configure(skel: &mut OpenBpfSkel, opts: &Opts, has: Features, machine: &Machine) -> Result<()> {
    let (cpus, domains) = (machine.possible_cpus as u32, machine.domains.len() as u32);
    let cores = &machine.cores;
    let watchdog_ms = skel.struct_ops.now_ops().timeout_ms;
    let settings = skel.maps.rodata_data.as_mut().context("no settings in the BPF object")?;
    let online = machine.domains.iter().map(|domain| domain.cpus.len()).sum();
    settings.slice_ns = cli::slice_ns(opts.slice_us, online);
    settings.watchdog_ns = u64::from(watchdog_ms) * 1_000_000;
    // The coarse clock advances at each tick.
    settings.tick_ns = ClockId::CLOCK_MONOTONIC_COARSE.res()?.tv_nsec() as u64;
    settings.preempt_mode = opts.preempt as u32;
    settings.force_ktime = opts.clock == Clock::Ktime;
    settings.count_clock = opts.count_clock;
    settings.force_heap = opts.force_heap;
    settings.partial = opts.partial;
    settings.hierarchy = cgroups::HIERARCHY.id;
    settings.nr_cpus = cpus;
    settings.nr_llcs = domains;
    settings.has_timers = has.timers;
    settings.has_cpufreq = machine.cpufreq;
    settings.has_nodes = machine.domains.iter().any(|it| it.node != machine.domains[0].node);
    settings.has_smt = machine.smt;
    settings.has_classes =
        cores.can_change() || !machine.little.is_empty() || !cores.of(Class::Preferred).is_empty();
    settings.sizes.little = cores.least_size(Class::Little);
    settings.sizes.medium = cores.least_size(Class::Medium);
    settings.has_nohz_full = !machine.nohz_full.is_empty();

    let state = skel.maps.bss_data.as_mut().context("no state in the BPF object")?;
    let packing = cores.packing();
    state.packing = std::array::from_fn(|i| packing.get(i).map_or(-1, |&cpu| cpu as i32));

    let maps = &mut skel.maps;
    maps.cpus.set_max_entries(cpus)?;
    maps.cpu_places.set_max_entries(cpus)?;
    maps.scratch_masks.set_max_entries(cpus)?;
    maps.timers.set_max_entries(cpus)?;
    maps.lock_watches.set_max_entries(cpus)?;
    maps.tasks.set_max_entries(if has.safe_task_storage { 1 } else { kernel::most_tasks()? })?;
    maps.exits.set_max_entries(if has.task_work { kernel::most_tasks()? } else { 1 })?;
    maps.llcs.set_max_entries(domains)?;
    maps.llc_shapes.set_max_entries(domains)?;
    maps.search_masks.set_max_entries(domains * SEARCHES_PER_LLC)?;
    Ok(())
}

fn padded<const N: usize>(ids: &[usize]) -> [u16; N] {
    std::array::from_fn(|i| ids.get(i).map_or(0, |&id| id as u16))
}

fn describe_machine(skel: &BpfSkel, machine: &Machine) -> Result<()> {
    let flag = |flag, set: bool| if set { flag } else { 0 };
    for (index, domain) in (0u32..).zip(&machine.domains) {
        let shape = intf::llc_shape {
            node: domain.node as u32,
            nr_cpus: domain.cpus.len() as u32,
            cpus: padded(&domain.cpus),
            others: padded(&domain.others),
        };
        store(&skel.maps.llc_shapes, index, &shape)?;
        for (member, cpu) in (0..).zip(&domain.cpus) {
            let traits = intf::cpu_traits_CPU_KNOWN
                | flag(intf::cpu_traits_CPU_NOHZ_FULL, machine.nohz_full.contains(cpu))
                | flag(intf::cpu_traits_CPU_SHARES_CLOCK, machine.shared_clocks.contains(cpu));
            let own = &machine.cores.cpus[cpu];
            let (core, sibling, capacity) = (own.class as u32, own.sibling as u32, own.capacity);
            let place = intf::cpu_place {
                node: shape.node,
                llc: index,
                member,
                traits,
                core,
                sibling,
                capacity,
            };
            store(&skel.maps.cpu_places, *cpu as u32, &place)?;
        }
    }
    for _ in 0..MASK_TRIES {
        if skel.progs.follow_classes.test_run(ProgramInput::default())?.return_value == 0 {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    bail!("there is no memory for the masks of CPUs; free some, and start again")
}

fn store(map: &impl MapCore, index: u32, value: &impl bytemuck::Pod) -> Result<()> {
    Ok(map.update(&index.to_ne_bytes(), bytemuck::bytes_of(value), MapFlags::ANY)?)
}

/// The verifier gives up at a million instructions.
fn log_program_sizes(skel: &BpfSkel) {
    for program in skel.object().progs().filter(|program| program.autoload()) {
        let fd = std::os::fd::AsRawFd::as_raw_fd(&program.as_fd());
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap_or_default();
        if let Some(count) = info.lines().find_map(|line| line.strip_prefix("verified_insns:")) {
            log::debug!("verified {} instructions of {}", count.trim(), program.name().display());
        }
    }
}
