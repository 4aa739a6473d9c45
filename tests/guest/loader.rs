// SPDX-License-Identifier: GPL-2.0-only
//! Starting, stopping, and each way in which that can fail.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use scx_now::kernel::{self, Features};
use scx_now_bench::scheduler::{self, Scheduler, wait_for};
use scx_now_bench::task::{Crowd, Policy, THIS, Task, ms, now};
use scx_now_bench::workloads::shares::{self, settled};
use scx_now_bench::workloads::tools::shell;

use crate::harness::{Test, expect, expect_near, skip_unless, start, totals, under_scx_now};
use crate::latency::timer_median;
use crate::observe::{METRICS, scrape};
use crate::services::greatest;
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Counted, a_signal_detaches_within_a_second).unattached().once(),
    test!(Counted, every_option_passes_the_verifier).unattached(),
    test!(Parallel, sysrq_is_a_clean_exit).unattached(),
    test!(Parallel, an_ejection_prints_the_reason_and_our_state).unattached(),
    test!(Parallel, each_blocker_is_named_with_its_fix).unattached().once(),
    test!(Parallel, check_finds_what_only_a_start_would_meet).unattached().once(),
    test!(Parallel, it_starts_in_a_container_with_no_configuration).unattached(),
    test!(Eight, waits_says_when_the_loader_is_stuck).once(),
    test!(Parallel, a_running_scx_now_is_left_alone),
    test!(Parallel, a_broken_socket_does_not_stop_scheduling).unattached().once(),
    test!(Parallel, check_needs_no_root_and_loads_nothing).unattached(),
    test!(Parallel, the_user_space_variant_schedules).unattached().once(),
    test!(Parallel, the_bare_metal_benchmark_leaves_no_trace).unattached().once(),
    test!(Counted, nohup_outlives_a_hang_up_and_a_kill_is_remembered).unattached().once(),
    test!(Isolated, isolcpus_is_named).unattached().once(),
    test!(Isolated, lockdown_is_named).unattached().once(),
];

const SOCKET: &str = "/var/run/scx/root/stats";
const NOBODY: u32 = 65534;

fn run_as(uid: u32, program: &str, args: &[&str]) -> Result<(Option<i32>, String)> {
    let output = Command::new(program).args(args).uid(uid).output()?;
    Ok((output.status.code(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

/// Both schedulers must fail with one line that has all of these words.
fn refused(uid: u32, words: &[&str]) -> Result<()> {
    for program in ["scx_now", "scx_now_user"] {
        let (code, text) = run_as(uid, program, &[])?;
        let named = words.iter().all(|word| text.contains(word));
        ensure!(
            code == Some(1) && named && text.lines().count() == 1,
            "{program}: {code:?} {text}"
        );
    }
    if uid == 0 {
        let (code, text) = run_as(NOBODY, "scx_now", &["--check"])?;
        ensure!(code == Some(1) && text.contains(words[0]), "--check: {code:?} {text}");
    }
    Ok(())
}

fn each_blocker_is_named_with_its_fix() -> Result<()> {
    refused(NOBODY, &["root", "sudo"])?;
    let hidden = [
        ("/sys/kernel/sched_ext", ["no sched_ext", "CONFIG_SCHED_CLASS_EXT"]),
        ("/sys/kernel/btf", ["no BTF", "CONFIG_DEBUG_INFO_BTF"]),
        ("/proc/sys/kernel", ["no ftrace", "CONFIG_FUNCTION_TRACER"]),
    ];
    for (directory, words) in hidden {
        shell(&format!("mount -t tmpfs none {directory}"))?;
        let result = refused(0, &words);
        shell(&format!("umount {directory}"))?;
        result?;
    }
    let failures = [
        (&["--waits"][..], "no scx_now is running"),
        (&["--kconfig", "/nowhere"], "cannot read /nowhere"),
        (&["--check", "--kconfig", "/nowhere"], "cannot read /nowhere"),
        (&["--metrics", "9477"], "cannot listen on 127.0.0.1:9477"),
    ];
    let _taken = std::net::TcpListener::bind("127.0.0.1:9477")?;
    for (args, words) in failures {
        let (code, text) = run_as(0, "scx_now", args)?;
        ensure!(code == Some(1) && text.contains(words), "{args:?}: {code:?} {text}");
    }
    Ok(())
}

fn check_finds_what_only_a_start_would_meet() -> Result<()> {
    ensure!(shell("scx_now --check")?.contains("can run here") && scheduler::state() == "disabled");
    let cases = [
        ("SCX_SYSFS_PREFIX=/nowhere scx_now --check", "cannot read /nowhere"),
        ("scx_now --check --btf-custom-path /command", "refused the scheduler"),
        (
            "echo 0 T schedule >/tmp/symbols; unshare -m sh -c \
             'mount --bind /tmp/symbols /proc/kallsyms && scx_now --check'",
            "CONFIG_KALLSYMS_ALL",
        ),
    ];
    for (command, words) in cases {
        let (code, text) = run_as(0, "sh", &["-c", command])?;
        ensure!(code == Some(1) && text.contains(words), "{command}: {code:?} {text}");
    }
    Ok(())
}

fn it_starts_in_a_container_with_no_configuration() -> Result<()> {
    skip_unless(fs::exists("/proc/self/ns/pid")?, "this kernel has no pid namespaces")?;
    let inside = "mount -t tmpfs none /boot; mount --bind /dev/null /proc/config.gz; \
        scx_now --stats 0.1 --json >/tmp/log & \
        until grep -q wakeups.:[1-9] /tmp/log; do kill -0 $! && sleep 0.2 || exit; done; \
        kill $! && wait $!";
    shell(&format!("rm -f /tmp/log; unshare -mpniuf --mount-proc sh -c '{inside}'"))?;
    ensure!(wait_for(ms(5000), || scheduler::state() == "disabled"));
    Ok(())
}

fn waits_says_when_the_loader_is_stuck() -> Result<()> {
    let began = now();
    let text =
        shell("kill -STOP $(pidof scx_now); scx_now --waits 2>&1; kill -CONT $(pidof scx_now)")?;
    ensure!(text.contains("scx_now is running, but its loader gave no answer"), "{text}");
    expect("seconds", (now() - began).as_secs_f64(), ..1.0)
}

fn isolcpus_is_named() -> Result<()> {
    refused(0, &["isolcpus=", "boot without it"])
}

/// It cannot be undone, so this comes last on its machine.
fn lockdown_is_named() -> Result<()> {
    let modes = "/sys/kernel/security/lockdown";
    shell("mount -t securityfs none /sys/kernel/security; true")?;
    skip_unless(fs::exists(modes)?, "this kernel has no lockdown")?;
    fs::write(modes, "confidentiality")?;
    for (uid, option) in [(NOBODY, "--check"), (0, "--observe")] {
        let (code, text) = run_as(uid, "scx_now", &[option])?;
        ensure!(code == Some(1) && text.contains("lockdown=integrity"), "{code:?} {text}");
    }
    shell("dmesg -c").map(drop)
}

fn nohup_outlives_a_hang_up_and_a_kill_is_remembered() -> Result<()> {
    fs::write("/tmp/nohup", "trap '' HUP; exec scx_now")?;
    let mut scheduler = Scheduler::start("sh /tmp/nohup scx_now")?;
    scheduler.process().signal(Signal::SIGHUP)?;
    sleep(ms(1000));
    ensure!(under_scx_now(), "{}", scheduler.log());
    scheduler.stop(Signal::SIGKILL)?;
    let (code, text) = run_as(NOBODY, "scx_now", &["--status"])?;
    ensure!(code == Some(1) && text.contains("last exit: the process was killed"), "{text}");
    Ok(())
}

fn a_running_scx_now_is_left_alone() -> Result<()> {
    let socket = fs::metadata(SOCKET)?.ino();
    for program in ["scx_now", "scx_now_user"] {
        let (code, text) = run_as(0, program, &[])?;
        ensure!(code == Some(1) && text.contains("already running"), "{code:?} {text}");
    }
    let (code, text) = run_as(0, "scx_now", &["--compare", "2"])?;
    ensure!(code == Some(1) && text.contains("stop it first"), "{code:?} {text}");
    ensure!(fs::metadata(SOCKET)?.ino() == socket && totals()?.wakeups > 0);
    let (code, text) = run_as(NOBODY, "scx_now", &["--monitor", "1"])?;
    ensure!(code == Some(1) && text.contains("sudo"), "{code:?} {text}");
    Ok(())
}

/// In counted time, where start-up takes long enough to be caught in each of its stages.
fn a_signal_detaches_within_a_second() -> Result<()> {
    let began = now();
    let mut scheduler = Scheduler::start("scx_now")?;
    let start_up = now() - began;
    ensure!(scheduler.log().lines().count() == 1, "more than one line: {}", scheduler.log());
    for (signal, part) in [
        (Signal::SIGINT, 1.0),
        (Signal::SIGTERM, 0.2),
        (Signal::SIGINT, 0.6),
        (Signal::SIGTERM, 1.5),
    ] {
        if part != 1.0 {
            scheduler = Scheduler::spawn("scx_now")?;
            sleep(start_up.mul_f64(part));
        }
        let sent = now();
        let status = scheduler.stop(signal)?;
        ensure!(
            status.success() && scheduler::state() == "disabled",
            "{status}: {}",
            scheduler.log()
        );
        // Parts of the verifier take no signal, and at this speed the longest lasts for seconds.
        let most = if part < 1.0 { 0.35 * start_up.as_secs_f64() } else { 1.0 };
        expect("seconds", (now() - sent).as_secs_f64(), ..most)?;
    }
    Ok(())
}

fn every_option_passes_the_verifier() -> Result<()> {
    let has = Features::detect();
    for options in [
        "",
        "--preempt immediate --clock ktime --count-clock --force-heap -s 100",
        "--preempt lazy -s 100000",
    ] {
        let scheduler = start(&format!("-v {options}"))?;
        let log = scheduler.log();
        let sizes = log.lines().filter_map(|line| {
            line.strip_prefix("verified ")?.split(' ').next()?.parse::<u32>().ok()
        });
        expect("instructions", sizes.max().context("no sizes")?.into(), ..500_000.0)?;

        let clock =
            if has.cached_clock && !options.contains("ktime") { "scx_bpf_now" } else { "ktime" };
        let lazy = if has.lazy_preemption { "native" } else { "fallback" };
        let line = format!("Linux {}, clock {clock}, lazy preemption {lazy}\n", kernel::release());
        ensure!(log.contains(&line), "no `{line}`");
        let _hog = Task::hog()?;
        expect("median", timer_median(&[0])?, ..300.0)?;
    }
    Ok(())
}

fn sysrq_is_a_clean_exit() -> Result<()> {
    let mut scheduler = start("")?;
    fs::write("/proc/sysrq-trigger", "S")?;
    let status = scheduler.wait(ms(10_000))?;
    shell("dmesg -c")?;
    ensure!(status.success() && scheduler.log().contains("sysrq"), "{status}: {}", scheduler.log());
    Ok(())
}

/// A tick for each of these hogs, on one CPU, comes to more than the watchdog's second.
fn an_ejection_prints_the_reason_and_our_state() -> Result<()> {
    shell("rm -rf /var/lib/scx_now")?;
    let mut scheduler = Scheduler::start("SCX_TIMEOUT_MS=500 scx_now --exit-dump-len 1000000")?;
    // Children have the name from birth, so it is in the dump even if none of them gets to run.
    let name = nix::sys::prctl::get_name()?;
    nix::sys::prctl::set_name(c"\x1b\xff")?;
    shares::duel(Policy::Nice(0), Policy::Nice(0))?;
    let rogue = |_| Task::hog()?.on(&[0])?.with(Policy::Slice(ms(100)));
    // As a real-time task that forks for seconds, this one would be the cause.
    THIS.pin(&[1])?;
    THIS.set_policy(Policy::Nice(0))?;
    // Not even rescues, of a quantum each, can get round so many within the watchdog's limit.
    let crowd = Crowd::of(1500, rogue)?;
    nix::sys::prctl::set_name(&name)?;
    ensure!(wait_for(ms(20_000), || !under_scx_now()), "it was never ejected");
    // Under EEVDF they would hold up the kernel's workers, which finish the detaching.
    drop(crowd);
    let (status, log) = (scheduler.wait(ms(60_000))?, scheduler.log());
    shell("dmesg -c")?;
    ensure!(status.code() == Some(1), "{status}");
    for words in
        ["ejected the scheduler", "runnable task stall", "now: llc=0", "now: vtime=", r"\u{1b}\xff"]
    {
        ensure!(
            log.contains(words),
            "{}\nand the rest lack `{words}`",
            &log[..log.len().min(2000)]
        );
    }
    let (_next, told) = (start(METRICS)?, shell("scx_now --status")?);
    ensure!(
        told.contains("last exit: the kernel ejected") && told.contains("ejections: 1"),
        "{told}"
    );
    expect("ejections", greatest(&scrape()?, "ejections_total", "")?.1, 1.0..=1.0)?;
    // It started just short of 2^64.
    let levels = log.split("level=").filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok());
    let level = levels.min().context("no level")?;
    ensure!(level < 1 << 63, "virtual time never wrapped: {level}");
    Ok(())
}

fn a_broken_socket_does_not_stop_scheduling() -> Result<()> {
    shell("rm -rf /var/run/scx && touch /var/run/scx")?;
    let scheduler = start("--stats 0.1");
    fs::remove_file("/var/run/scx")?;
    let scheduler = scheduler?;
    ensure!(wait_for(ms(5000), || scheduler.log().contains("wait p50")));
    let (code, text) = run_as(0, "scx_now", &["--waits"])?;
    ensure!(code == Some(1) && text.contains("is running, but nothing listens"), "{text}");
    ensure!(
        under_scx_now() && scheduler.log().contains("warning: no stats socket"),
        "{}",
        scheduler.log()
    );
    Ok(())
}

fn check_needs_no_root_and_loads_nothing() -> Result<()> {
    let attachments = scheduler::attachments();
    let (code, text) = run_as(NOBODY, "scx_now", &["--check"])?;
    ensure!(code == Some(0) && text.contains("can run here"), "{code:?} {text}");

    // Against the kernel's version, so that detection itself is checked.
    let release = kernel::release();
    let series: Vec<u32> = release.split('.').take(2).map(str::parse).collect::<Result<_, _>>()?;
    for (name, since) in [
        ("scx_bpf_now", [6, 14]),
        ("cpu.max callback", [6, 17]),
        ("cpu.idle callback", [7, 3]),
        ("BPF task work", [6, 18]),
        ("deadline server", [7, 0]),
    ] {
        let answer = text.lines().find_map(|line| line.strip_prefix(name)).context(name)?.trim();
        ensure!((answer == "yes") == (series[..] >= since[..]), "{name}: {answer}");
    }
    let report: serde_json::Value =
        serde_json::from_str(&run_as(NOBODY, "scx_now", &["--check", "--json"])?.1)?;
    ensure!(report["can_run"] == true && scheduler::attachments() == attachments, "{report}");
    Ok(())
}

fn the_user_space_variant_schedules() -> Result<()> {
    let mut scheduler = Scheduler::start("SCX_TIMEOUT_MS=5000 scx_now_user")?;
    ensure!(
        scheduler.log().contains("cgroup"),
        "it does not say what it lacks: {}",
        scheduler.log()
    );
    refused(0, &["another scheduler, now_user", "stop it first"])?;
    let hogs = |nice| Crowd::of(4, |_| Task::hog()?.with(Policy::Nice(nice)));
    let (heavy, light) = (hogs(0)?, hogs(5)?);
    sleep(ms(500));
    let [heavy_part, light_part] = settled([&heavy, &light])?;
    expect_near("ratio", heavy_part / light_part, 3.06, 0.1)?;
    drop((heavy, light));
    shell("hackbench -g 2 -l 20")?;
    ensure!(under_scx_now() && scheduler.stop(Signal::SIGTERM)?.success(), "{}", scheduler.log());
    ensure!(scheduler::state() == "disabled");
    Ok(())
}

/// The guest is the bare metal here.
fn the_bare_metal_benchmark_leaves_no_trace() -> Result<()> {
    shell("echo -cpu > /sys/fs/cgroup/cgroup.subtree_control")?;
    let machine = || {
        shell(
            "cat /sys/fs/cgroup/cgroup.subtree_control /sys/kernel/sched_ext/state; ls /sys/fs/cgroup",
        )
    };
    let before = machine()?;
    let command = "scx_now_bench --bare-metal -r 1 -s eevdf,now -w weight -o /tmp/bench";
    ensure!(shell(command)?.contains("weight ratio") && machine()? == before);
    ensure!(
        shell("scx_now_bench --from /tmp/bench/results.json -o /tmp/again")?.contains("bare metal")
    );

    let mut interrupted = Scheduler::spawn(command)?;
    ensure!(wait_for(ms(60_000), || under_scx_now()
        && fs::exists("/sys/fs/cgroup/scx_now_bench/light").unwrap_or(false)));
    ensure!(interrupted.stop(Signal::SIGINT)?.code() == Some(1));
    ensure!(machine()? == before, "it left {}", machine()?);
    Ok(())
}
