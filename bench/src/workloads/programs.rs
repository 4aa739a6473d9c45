// SPDX-License-Identifier: GPL-2.0-only
//! schbench, and real servers under their own load generators, over loopback.
//!
//! A workload's name is a program's, then `-units` if the server, the client and any hogs are in
//! sibling cgroups, then `-hogs` if there are two for each CPU.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::setting::{Setting, number_after, program, word_after};
use super::tools::shell;
use super::{Figures, Skipped, Workload, brief, figures};
use crate::task::{cpus, ms};

macro_rules! settings {
    ($($name:literal: $program:ident),*) => {&[$(
        ($name, || Setting::new(false, false)?.run($program)),
        (concat!($name, "-hogs"), || Setting::new(false, true)?.run($program)),
        (concat!($name, "-units"), || Setting::new(true, false)?.run($program)),
        (concat!($name, "-units-hogs"), || Setting::new(true, true)?.run($program)),
    )*]};
}

pub const WORKLOADS: &[Workload] = settings!("schbench": schbench, "schbench-L": schbench_unlocked, "redis": redis, "nginx": nginx, "postgres": postgres);

const NOBODY: u32 = 65534;

fn schbench(setting: &mut Setting) -> Result<Figures> {
    schbench_with(setting, "")
}

/// Without the spin lock that its workers take for each CPU.
fn schbench_unlocked(setting: &mut Setting) -> Result<Figures> {
    schbench_with(setting, " -L")
}

fn schbench_with(setting: &mut Setting, option: &str) -> Result<Figures> {
    if let Ok(reason) = fs::read_to_string(program("schbench.missing")?) {
        return Err(Skipped(reason.trim().into()).into());
    }
    let threads = if setting.beside_hogs { "-m1 -t2" } else { "-m2 -t4" };
    let text = setting.load("schbench", &format!("{threads} -F128 -n1 -r1{option}"), None)?;
    Ok(figures([
        ("wake", number_after(&text, &["Wakeup Latencies", "99.0th:"])? / 1e3),
        ("p99", number_after(&text, &["Request Latencies", "99.0th:"])? / 1e3),
        ("rate", number_after(&text, &["average rps:"])?),
    ]))
}

fn redis(setting: &mut Setting) -> Result<Figures> {
    let port = setting.port.to_string();
    let arguments = ["--bind", "127.0.0.1", "--port", &port, "--save", ""];
    let _server = setting.serve(Command::new(program("redis-server")?).args(arguments))?;
    let requests = brief(ms(80_000)).as_millis();
    let arguments = format!("-p {port} -t get -c 50 -n {requests} --csv");
    let text = setting.load("redis-benchmark", &arguments, None)?.replace(['"', ','], " ");
    // After the test's name: the rate, then the mean, least, p50, p95 and p99 in milliseconds.
    let row: Vec<&str> = text.split("GET").nth(1).context("no row")?.split_whitespace().collect();
    ensure!(row.len() > 5, "redis-benchmark printed {text}");
    Ok(figures([("p99", row[5].parse()?), ("rate", row[0].parse()?)]))
}

fn nginx(setting: &mut Setting) -> Result<Figures> {
    let (directory, port) = (setting.directory.path().display(), setting.port);
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {directory};"))
        .concat();
    let config = format!(
        "daemon off; user root; worker_processes {}; pid {directory}/pid; events {{}}
         http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port}; root {directory}; }} }}",
        cpus().len()
    );
    let path = setting.directory.path().join("nginx.conf");
    fs::write(&path, config)?;
    fs::write(path.with_file_name("index.html"), [b'x'; 600])?;
    let mut command = Command::new(program("nginx")?);
    let _server = setting.serve(command.args(["-e", "stderr", "-c"]).arg(path))?;

    let arguments = format!("-t2 -c64 -d60s --latency http://127.0.0.1:{port}/index.html");
    let text = setting.load("wrk", &arguments, Some(brief(ms(2500))))?;
    ensure!(!text.contains("Non-2xx"), "nginx answered with errors: {text}");
    let tail = word_after(&text, &["Distribution", "99%"])?;
    let in_ms = |(unit, ms): (&str, f64)| Some(tail.strip_suffix(unit)?.parse::<f64>().ok()? * ms);
    let p99 = [("us", 1e-3), ("ms", 1.0), ("s", 1e3)].into_iter().find_map(in_ms);
    Ok(figures([
        ("p99", p99.with_context(|| format!("wrk printed {tail}"))?),
        ("rate", number_after(&text, &["Requests/sec:"])?),
    ]))
}

fn postgres(setting: &mut Setting) -> Result<Figures> {
    let (directory, port) = (setting.directory.path().to_owned(), setting.port);
    // It refuses to run as root.
    shell(&format!(
        "cp -r '{}/.' {1} && chown -R {NOBODY} {1} && chmod 700 {1}/data",
        program("postgres")?.display(),
        directory.display()
    ))?;
    let options = format!("-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -F -B 32MB");
    let mut command = Command::new(directory.join("usr/lib/postgresql/15/bin/postgres"));
    let _server = setting.serve(command.args(options.split(' ')).uid(NOBODY).gid(NOBODY))?;

    let each = brief(ms(4000)).as_millis();
    let arguments =
        format!("-S -c8 -j2 -M prepared -n -l -t {each} -h 127.0.0.1 -p {port} -U bench postgres");
    let text = setting.load("pgbench", &arguments, None)?;
    // A line for each transaction, whose third field is its time in microseconds.
    let log = shell(&format!("cat {}/pgbench_log.*", directory.display()))?;
    let mut times: Vec<f64> =
        log.lines().filter_map(|line| line.split(' ').nth(2)?.parse().ok()).collect();
    ensure!(!times.is_empty(), "pgbench logged nothing");
    times.sort_by(f64::total_cmp);
    Ok(figures([
        ("p99", times[(times.len() * 99).div_ceil(100) - 1] / 1e3),
        ("rate", number_after(&text, &["tps ="])?),
    ]))
}
