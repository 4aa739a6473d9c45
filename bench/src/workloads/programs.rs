// SPDX-License-Identifier: GPL-2.0-only
//! schbench, and real servers under their own load generators, over loopback.
//!
//! A workload's name is a program's, then `-units` if the server, the client and any hogs are in
//! sibling cgroups, then `-hogs` if there are two for each CPU.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::tools::shell;
use super::{Figures, Skipped, Workload, brief, figures, with_moves};
use crate::cgroup::Cgroup;
use crate::moves::Moves;
use crate::scheduler::wait_for;
use crate::task::{Crowd, cpus, ms, now};

macro_rules! settings {
    ($($name:literal: $program:ident),*) => {&[$(
        ($name, || Setting::new(false, false)?.run($program)),
        (concat!($name, "-hogs"), || Setting::new(false, true)?.run($program)),
        (concat!($name, "-units"), || Setting::new(true, false)?.run($program)),
        (concat!($name, "-units-hogs"), || Setting::new(true, true)?.run($program)),
    )*]};
}

pub const WORKLOADS: &[Workload] = settings!("schbench": schbench, "schbench-L": schbench_unlocked, "redis": redis, "nginx": nginx, "postgres": postgres);

/// Names the directory that `scripts/programs.sh` has filled.
pub const DIRECTORY: &str = "SCX_NOW_BENCH_PROGRAMS";
const NOBODY: u32 = 65534;

fn program(name: &str) -> Result<PathBuf> {
    Ok(Path::new(&std::env::var(DIRECTORY).context("use `make bench`")?).join(name))
}

/// It is stopped, with its children, when this is dropped.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGINT);
        let _ = self.0.wait();
    }
}

struct Setting {
    hogs: Crowd,
    /// For the server, the client and the hogs, and their parent.
    units: Option<[Cgroup; 4]>,
    beside_hogs: bool,
    moves: Moves,
    port: u16,
    /// The figures of the client's run that are the same for all programs.
    costs: Figures,
    directory: tempfile::TempDir,
}

impl Setting {
    fn new(units: bool, beside_hogs: bool) -> Result<Self> {
        let create = || -> Result<_> {
            let top = Cgroup::top()?;
            Ok([top.child("server")?, top.child("client")?, top.child("batch")?, top])
        };
        Ok(Self {
            hogs: Crowd(Vec::new()),
            units: units.then(create).transpose()?,
            beside_hogs,
            moves: Moves::of(&[])?,
            port: TcpListener::bind("127.0.0.1:0")?.local_addr()?.port(),
            costs: Figures::new(),
            directory: tempfile::tempdir()?,
        })
    }

    fn run(mut self, program: fn(&mut Self) -> Result<Figures>) -> Result<Figures> {
        let mut figures = program(&mut self)?;
        figures.append(&mut self.costs);
        Ok(figures)
    }

    fn within<T>(&self, unit: usize, body: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.units {
            Some(units) => units[unit].inside(body),
            None => body(),
        }
    }

    fn serve(&self, command: &mut Command) -> Result<Server> {
        let log = self.directory.path().join("log");
        command.current_dir(&self.directory).stdout(Stdio::null()).stderr(fs::File::create(&log)?);
        let server = self.within(0, || Ok(Server(command.spawn()?)))?;
        let listens = wait_for(ms(10_000), || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        ensure!(listens, "the server did not start: {}", fs::read_to_string(log)?);
        sleep(ms(100));
        Ok(server)
    }

    /// The CPUs that the hogs are due, if every thread of this client and its server wants one.
    fn hogs_due(&self, client: &str) -> f64 {
        let count = cpus().len() as f64;
        let threads = match client {
            _ if self.units.is_some() => return count / 3.0,
            "schbench" => 3.0,
            "redis-benchmark" => 2.0,
            "wrk" => count + 2.0,
            _ => 10.0,
        };
        count * 2.0 * count / (2.0 * count + threads)
    }

    /// Runs the load generator to its end, or interrupts it after `limit`, and returns its output.
    fn load(&mut self, name: &str, arguments: &str, limit: Option<Duration>) -> Result<String> {
        if self.beside_hogs {
            self.hogs = self.within(2, || Crowd::hogs(2 * cpus().len()))?;
            sleep(ms(100));
        }
        let mut command = Command::new(program(name)?);
        command.args(arguments.split(' ')).current_dir(&self.directory);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let client = self.within(1, || Ok(command.spawn()?))?;

        let hogs_time = || self.hogs.iter().map(|hog| hog.work_done()).sum::<Duration>();
        let (start, before) = (now(), hogs_time());
        let (output, moved) = self.moves.during(|| {
            if let Some(limit) = limit {
                sleep(limit);
                kill(Pid::from_raw(client.id() as i32), Signal::SIGINT)?;
            }
            Ok(client.wait_with_output()?)
        })?;
        let seconds = (now() - start).as_secs_f64();
        let hogs = (hogs_time() - before).as_secs_f64() / seconds;
        self.costs = with_moves(
            figures([("hogs", hogs), ("hogs_share", hogs / self.hogs_due(name))]),
            moved,
            seconds,
        );
        self.hogs = Crowd(Vec::new());

        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "{name} failed: {text}");
        Ok(text)
    }
}

/// The word that follows each of `marks` in turn.
fn word_after<'a>(text: &'a str, marks: &[&str]) -> Result<&'a str> {
    let rest = marks.iter().try_fold(text, |text, mark| Some(text.split_once(mark)?.1));
    rest.and_then(|rest| rest.split_whitespace().next())
        .with_context(|| format!("no {marks:?} in {text}"))
}

fn number_after(text: &str, marks: &[&str]) -> Result<f64> {
    Ok(word_after(text, marks)?.parse()?)
}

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
