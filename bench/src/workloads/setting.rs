// SPDX-License-Identifier: GPL-2.0-only
//! Running a real program: its server, its load generator, any hogs and their cgroups.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Figures, all_interrupts, figures, with_moves};
use crate::cgroup::Cgroup;
use crate::moves::Moves;
use crate::scheduler::wait_for;
use crate::task::{Crowd, cpus, ms, now};

/// Names the directory that `scripts/programs.sh` has filled.
pub const DIRECTORY: &str = "SCX_NOW_BENCH_PROGRAMS";

pub fn program(name: &str) -> Result<PathBuf> {
    Ok(Path::new(&std::env::var(DIRECTORY).context("use `make bench`")?).join(name))
}

/// It is stopped, with its children, when this is dropped.
pub struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGINT);
        let _ = self.0.wait();
    }
}

pub struct Setting {
    hogs: Crowd,
    /// For the server, the client and the hogs, and their parent.
    units: Option<[Cgroup; 4]>,
    pub beside_hogs: bool,
    /// The client is still setting itself up until it has so many threads.
    pub client_threads: usize,
    moves: Moves,
    pub port: u16,
    /// The figures of the client's run that are the same for all programs.
    costs: Figures,
    pub directory: tempfile::TempDir,
}

impl Setting {
    pub fn new(units: bool, beside_hogs: bool) -> Result<Self> {
        let create = || -> Result<_> {
            let top = Cgroup::top()?;
            Ok([top.child("server")?, top.child("client")?, top.child("batch")?, top])
        };
        Ok(Self {
            hogs: Crowd(Vec::new()),
            units: units.then(create).transpose()?,
            beside_hogs,
            client_threads: 1,
            moves: Moves::of(&[])?,
            port: TcpListener::bind("127.0.0.1:0")?.local_addr()?.port(),
            costs: Figures::new(),
            directory: tempfile::tempdir()?,
        })
    }

    pub fn run(mut self, program: fn(&mut Self) -> Result<Figures>) -> Result<Figures> {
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

    pub fn serve(&self, command: &mut Command) -> Result<Server> {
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
            "sysbench" => 16.0,
            "memcaslap" => 6.0,
            "tbench" => 8.0,
            "stencil" => count,
            "wrk" => count + 2.0,
            _ => 10.0,
        };
        count * 2.0 * count / (2.0 * count + threads)
    }

    /// Runs the load generator to its end, or interrupts it after `limit`, and returns its output.
    pub fn load(&mut self, name: &str, arguments: &str, limit: Option<Duration>) -> Result<String> {
        if self.beside_hogs {
            self.hogs = self.within(2, || Crowd::hogs(2 * cpus().len()))?;
            sleep(ms(100));
        }
        let mut command = Command::new(program(name)?);
        command.args(arguments.split(' ')).current_dir(&self.directory);
        // In lockstep a `pause` lasts 2 µs, so this is a spin of a few milliseconds, as on hardware.
        command.env("GOMP_SPINCOUNT", "3000");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let client = self.within(1, || Ok(command.spawn()?))?;
        let threads = || fs::read_dir(format!("/proc/{}/task", client.id())).map(Iterator::count);
        wait_for(ms(30_000), || threads().is_ok_and(|count| count >= self.client_threads));

        let hogs_time = || self.hogs.iter().map(|hog| hog.work_done()).sum::<Duration>();
        let (start, before) = (now(), hogs_time());
        let interrupts = all_interrupts()?;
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
            figures([
                ("hogs", hogs),
                ("hogs_share", hogs / self.hogs_due(name)),
                ("interrupts", (all_interrupts()? - interrupts) / seconds),
            ]),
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
pub fn word_after<'a>(text: &'a str, marks: &[&str]) -> Result<&'a str> {
    let rest = marks.iter().try_fold(text, |text, mark| Some(text.split_once(mark)?.1));
    rest.and_then(|rest| rest.split_whitespace().next())
        .with_context(|| format!("no {marks:?} in {text}"))
}

pub fn number_after(text: &str, marks: &[&str]) -> Result<f64> {
    Ok(word_after(text, marks)?.parse()?)
}
