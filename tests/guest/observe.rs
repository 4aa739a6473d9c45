// SPDX-License-Identifier: GPL-2.0-only
//! Statistics, waits and metrics.

use std::ffi::{CStr, OsStr};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use scx_now::stats::{Stats, Wait};
use scx_now_bench::cgroup::Cgroup;
use scx_now_bench::scheduler::{self, Scheduler, wait_for};
use scx_now_bench::task::{Crowd, Policy, Process, THIS, Task, ms, now, sleep_until, us, work};
use scx_now_bench::workloads::latency::Periodic;
use scx_now_bench::workloads::tools::{cyclictest_samples, shell};
use scx_stats::StatsClient;

use crate::harness::{Test, counting, expect, expect_near, skip_unless, start};
use crate::test;

pub const TESTS: &[Test] = &[
    test!(Counted, the_histogram_agrees_with_cyclictest),
    test!(Counted, the_loader_is_small_and_quiet).unattached().once(),
    test!(Eight, each_wait_gets_the_right_reason).on(2).unattached(),
    test!(Parallel, the_socket_speaks_scx_stats),
    test!(Parallel, stats_print_and_the_monitor_survives_a_restart).unattached().once(),
    test!(Parallel, hostile_names_stay_text).with(METRICS).once(),
    test!(Eight, a_bare_port_with_a_colon_takes_both_families).with("--metrics :9477").once(),
    test!(Parallel, bad_clients_hold_up_nothing).unattached().once(),
    test!(Parallel, prometheus_accepts_and_scrapes_the_metrics).with(METRICS).once(),
];

pub const METRICS: &str = "--metrics 9477";
const HOSTILE: &CStr = c"\x1b[2J\"\\\n\xff";
const HOSTILE_SHOWN: &str = r#"\u{1b}[2J"\\\n\xff"#;

/// A real-time task holds up one period in twenty. cyclictest also counts the interrupt and the
/// way back to user space, which shows only in the short waits.
fn the_histogram_agrees_with_cyclictest() -> Result<()> {
    let _hog = Task::hog()?;
    let blocker = Periodic::start(us(23_370), || {
        work(ms(4));
        Ok(())
    })?;
    blocker.task.set_policy(Policy::Fifo(10))?;
    let (samples, stats) = counting(|| cyclictest_samples(3000))?;
    expect("wake-ups seen", stats.wakeups as f64 / samples.len() as f64, 1.0..1.3)?;
    expect("p50, µs less", samples[samples.len() / 2] - stats.wait_p50_us, 0.0..80.0)?;
    expect_near("p99", stats.wait_p99_us / samples[samples.len() * 99 / 100], 1.05, 0.12)
}

pub fn resident_mb(process: Process) -> Result<f64> {
    Ok(process.files()?.status()?.vmrss.context("no resident size")? as f64 / 1024.0)
}

fn the_loader_is_small_and_quiet() -> Result<()> {
    let scheduler = start(METRICS)?;
    sleep(ms(1000));
    let before = scheduler.process().cpu_time()?;
    sleep(ms(20_000));
    expect("% of a CPU", (scheduler.process().cpu_time()? - before).as_secs_f64() * 5.0, ..0.1)?;
    expect("MB", resident_mb(scheduler.process())?, ..20.0)
}

pub fn waits(filter: &str) -> Result<Vec<Wait>> {
    shell(&format!("scx_now --waits --json {filter}"))?
        .lines()
        .map(|line| Ok(serde_json::from_str(line)?))
        .collect()
}

/// A task that sets itself up, sleeps, and then works. Only its last wait is meant to be long.
fn patient(cpus: &[usize], policy: Policy, job_ms: u64) -> Result<Task> {
    let task = Task::spawn(|| {
        sleep(ms(400));
        work(ms(job_ms));
        loop {
            sleep(ms(100_000));
        }
    });
    task?.on(cpus)?.with(policy)
}

fn each_wait_gets_the_right_reason() -> Result<()> {
    let _scheduler = start("")?;
    let mut expected = Vec::new();
    let normal = Policy::Nice(0);
    let mut note = |task: &Task, reason, behind: Option<&Task>| {
        expected.push((task.0, reason, behind.map(|task| task.0)))
    };
    let top = Cgroup::top()?.with("cpu.max", "10000 1000000")?;
    THIS.pin(&[0])?;

    let throttled = patient(&[1], normal, 15)?;
    top.add(&throttled)?;
    sleep(ms(1200));
    note(&throttled, "throttled", None);

    let greedy = patient(&[1], Policy::Nice(10), 60)?;
    // It wakes many times, since any one wake-up may come just as the hog's slice ends.
    let batch = Task::repeat(|| sleep(ms(23)))?.on(&[0])?.with(Policy::Batch)?;
    sleep(ms(200));
    let hogs = [Task::hog()?.on(&[0])?.with(Policy::Slice(ms(100)))?, Task::hog()?.on(&[1])?];
    sleep(ms(1200));
    note(&greedy, "over_share", Some(&hogs[1]));
    note(&batch, "policy", Some(&hogs[0]));
    drop((hogs, batch));

    // Only one of these can be the first to run when the real-time task has gone.
    let blocked = Crowd::of(2, |_| patient(&[1], normal, 0))?;
    sleep(ms(300));
    let holder = Task::hog()?.on(&[1])?.with(Policy::Fifo(10))?;
    sleep(ms(300));
    blocked.iter().for_each(|task| note(task, "realtime", Some(&holder)));
    drop(holder);

    // Many light tasks wake at once: on one CPU while the other is idle, and then on both.
    let mut herds = Vec::new();
    for (cpus, reason) in [(&[1][..], "pinned"), (&[0, 1], "busy")] {
        let at = now() + ms(800);
        let member = |_| {
            let task = Task::spawn(|| {
                sleep_until(at);
                work(us(1500));
                loop {
                    sleep(ms(100_000));
                }
            });
            sleep(ms(20));
            task?.on(cpus)
        };
        herds.push((Crowd::of(16, member)?, reason));
        sleep_until(at + ms(200));
    }

    let waits = waits("")?;
    let of = |pid: nix::unistd::Pid| waits.iter().find(|wait| wait.pid == pid.as_raw() as u32);
    for (pid, reason, behind) in expected {
        let wait = of(pid).with_context(|| format!("no {reason} wait in {waits:?}"))?;
        ensure!(wait.reason == reason, "expected {reason}: {wait:?}");
        ensure!(
            behind.is_none_or(|pid| wait.behind_pid == pid.as_raw() as u32),
            "behind {behind:?}: {wait:?}"
        );
        ensure!(
            wait.cgroup == if reason == "throttled" { "/scx_now_bench" } else { "/" },
            "{wait:?}"
        );
    }
    let table = shell("scx_now --waits")?;
    for (herd, reason) in &herds {
        let right = herd.iter().filter_map(|task| of(task.0)).filter(|wait| wait.reason == *reason);
        expect(reason, right.count() as f64, 3.0..).context(table.clone())?;
    }
    ensure!(table.starts_with([' ', 'W']) && table.contains("behind a real-time task"), "{table}");
    Ok(())
}

fn the_socket_speaks_scx_stats() -> Result<()> {
    let mut client = StatsClient::new().connect(None)?;
    let meta: serde_json::Value = client.request("stats_meta", vec![])?;
    ensure!(meta["Stats"]["fields"]["wait_p99_us"].is_object(), "{meta}");
    let _: Stats = client.request("stats", vec![])?;
    Periodic::timer(ms(5))?.measure(40)?;
    let span: Stats = client.request("stats", vec![])?;
    expect("seconds", span.seconds, 0.4..3.0)?;
    expect("wake-ups", span.wakeups as f64, 50.0..2000.0)
}

fn stats_print_and_the_monitor_survives_a_restart() -> Result<()> {
    let mut monitor = Scheduler::spawn("scx_now --monitor 0.1 --json")?;
    let rows = |monitor: &Scheduler| {
        monitor.log().lines().filter(|line| serde_json::from_str::<Stats>(line).is_ok()).count()
    };
    for _ in 0..2 {
        let before = rows(&monitor);
        let scheduler = start("--stats 0.1")?;
        ensure!(wait_for(ms(10_000), || rows(&monitor) > before + 5), "{}", monitor.log());
        let log = scheduler.log();
        let table: Vec<&str> =
            log.lines().skip_while(|line| !line.contains("wait p50")).take(3).collect();
        ensure!(table.len() == 3, "{log}");
        let has_unit = |wait: &str| {
            let unit = wait.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
            ["us", "ms", "s"].contains(&unit)
        };
        let waits = table[1..].iter().flat_map(|row| row.split_whitespace().take(3));
        ensure!(waits.filter(|wait| has_unit(wait)).count() == 6, "{log}");
        ensure!(table.iter().all(|row| row.len() == table[0].len()), "{log}");
    }
    ensure!(monitor.stop(Signal::SIGINT)?.success());
    Ok(())
}

pub fn scrape() -> Result<String> {
    shell("wget -qO- http://127.0.0.1:9477/metrics")
}

/// A throttled task with a hostile name, in a cgroup with another.
fn hostile_waiter(top: &Cgroup) -> Result<(Task, Cgroup)> {
    let group = top.child(OsStr::from_bytes(b"a\"\\\x1b\xfe"))?.with("cpu.max", "10000 1000000")?;
    let task = Task::spawn(|| {
        nix::sys::prctl::set_name(HOSTILE)?;
        group.add(&THIS)?;
        loop {
            work(ms(1));
        }
    })?;
    sleep(ms(1500));
    Ok((task, group))
}

fn hostile_names_stay_text() -> Result<()> {
    let top = Cgroup::top()?;
    let (task, _group) = hostile_waiter(&top)?;
    let waits = waits("")?;
    let wait = waits.iter().find(|wait| wait.pid == task.0.as_raw() as u32).context("no wait")?;
    ensure!(
        wait.task == HOSTILE_SHOWN && wait.cgroup == r#"/scx_now_bench/a"\\\u{1b}\xfe"#,
        "{wait:?}"
    );
    let (table, metrics) = (shell("scx_now --waits")?, scrape()?);
    ensure!(table.contains(HOSTILE_SHOWN), "{table}");
    // OpenMetrics escapes three characters, and a label has to be UTF-8.
    let labels =
        "task=\"\x1b[2J\\\"\\\\\\n\u{fffd}\",cgroup=\"/scx_now_bench/a\\\"\\\\\x1b\u{fffd}\"";
    ensure!(metrics.contains(labels), "{metrics}");
    ensure!(
        (table + &shell("scx_now --top 0.5 | head -n 9")?)
            .chars()
            .all(|c| c == '\n' || c.is_ascii_graphic() || " …".contains(c))
    );
    Ok(())
}

fn a_bare_port_with_a_colon_takes_both_families() -> Result<()> {
    ensure!(scrape()?.ends_with("# EOF\n"));
    skip_unless(std::net::TcpListener::bind("[::1]:0").is_ok(), "this kernel has no IPv6")?;
    Ok(TcpStream::connect("[::1]:9477").map(drop)?)
}

fn bad_clients_hold_up_nothing() -> Result<()> {
    let mut scheduler = start(METRICS)?;
    ensure!(shell("netstat -ltn")?.contains("127.0.0.1:9477"), "it is not on loopback");
    scrape()?;
    let before = resident_mb(scheduler.process())?;
    let connect = || TcpStream::connect("127.0.0.1:9477");
    let _silent = (0..20).map(|_| connect()).collect::<Result<Vec<_>, _>>()?;
    for junk in [b"\x00\xff nonsense\r\n\r\n".to_vec(), [b"GET /", &[b'a'; 1 << 20][..]].concat()] {
        for _ in 0..10 {
            let mut stream = connect()?;
            let mut answer = String::new();
            // It may hang up on us before we are done.
            let _ = stream.write_all(&junk).and_then(|()| stream.read_to_string(&mut answer));
            ensure!(answer.is_empty() || answer.starts_with("HTTP/1.1 400"), "{answer}");
        }
    }
    ensure!(scrape()?.ends_with("# EOF\n"));
    expect("MB grown", resident_mb(scheduler.process())? - before, ..2.0)?;
    let _silent = (0..20).map(|_| connect()).collect::<Result<Vec<_>, _>>()?;
    ensure!(scheduler.stop(Signal::SIGTERM)?.success() && scheduler::state() == "disabled");
    Ok(())
}

fn prometheus_accepts_and_scrapes_the_metrics() -> Result<()> {
    let top = Cgroup::top()?;
    let _waiter = hostile_waiter(&top)?;
    // promtool reads the older text format.
    let metrics = scrape()?;
    shell(
        "wget -qO- --header 'Accept: text/plain' --header 'Accept-Encoding: gzip' \
         http://127.0.0.1:9477/metrics | gunzip >/tmp/metrics",
    )?;
    shell("promtool check metrics < /tmp/metrics && promtool check rules /alerts.yml")?;
    for name in
        std::fs::read_to_string("/alerts.yml")?.split(|c: char| !c.is_alphanumeric() && c != '_')
    {
        ensure!(!name.starts_with("scx_now_") || metrics.contains(name), "no metric {name}");
    }

    let config = "scrape_configs: [{job_name: scx_now, scrape_interval: 1s, static_configs: [{targets: ['127.0.0.1:9477']}]}]";
    std::fs::write("/tmp/prometheus.yml", config)?;
    let mut server = Scheduler::spawn(
        "prometheus --config.file=/tmp/prometheus.yml --storage.tsdb.path=/tmp/tsdb --web.listen-address=127.0.0.1:9090",
    )?;
    let query = "histogram_quantile(0.5,scx_now_wait_seconds_bucket)*scalar(count(scx_now_longest_wait_seconds))";
    let answered = || {
        shell(&format!("wget -qO- 'http://127.0.0.1:9090/api/v1/query?query={query}'"))
            .is_ok_and(|json| json.contains("\"0."))
    };
    let scraped = wait_for(ms(120_000), || {
        sleep(ms(1000));
        answered()
    });
    server.process().signal(Signal::SIGKILL)?;
    server.wait(ms(10_000))?;
    ensure!(scraped, "{}", server.log());
    Ok(())
}
