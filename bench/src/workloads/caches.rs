// SPDX-License-Identifier: GPL-2.0-only
//! Work whose speed depends on which cache holds its data, and on the cost of one wake-up.

use std::hint::black_box;
use std::io::{PipeReader, PipeWriter, Read, Write, pipe};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;

use super::messages::talk;
use super::{Figures, Workload, figures, rate};
use crate::task::{Board, Crowd, THIS, Task, cpus, ms, us};

pub const WORKLOADS: &[Workload] = &[
    ("ping", || ping(cpus().len() / 2)),
    ("pong", || ping(2 * cpus().len())),
    ("thinkers", thinkers),
    ("sharers", sharers),
    ("call-pipe", || call(Pipes::pair)),
    ("call-unix", || call(|| Ok(UnixStream::pair()?))),
    ("call-tcp", || call(tcp_pair)),
];

fn ping(pairs: usize) -> Result<Figures> {
    let (_tasks, trips) = talk(pairs, || Ok(UnixStream::pair()?), [us(2), us(0)])?;
    sleep(ms(30));
    Ok(figures([("rate", rate(&trips, ms(20))? / 1e3)]))
}

/// Stores to each line of `table`, in an order that no prefetcher follows, with some 40
/// instructions of work for each. It has a power of two of `lines`.
pub fn touch(table: &Board, lines: usize) {
    for line in 0..lines {
        table.set(line * 709 % lines * Board::LINE, 0);
        (0..12).for_each(|turn| _ = black_box(turn));
    }
}

/// Touches `table` and sleeps for up to `most`, for ever. It counts its rounds in its own line.
fn think(table: &Board, lines: usize, most: Duration, rounds: &Board, number: usize) -> ! {
    let mut random = fastrand::Rng::with_seed(number as u64);
    loop {
        touch(table, lines);
        rounds.add(number * Board::LINE, 1);
        sleep(most.mul_f64(random.f64()));
    }
}

fn thinkers() -> Result<Figures> {
    const LINES: usize = (128 << 10) / 64;
    let count = 3 * cpus().len();
    let rounds = Board::new(count * Board::LINE)?;
    let _tasks = Crowd::of(count, |number| {
        Task::spawn(|| think(&Board::new(LINES * Board::LINE)?, LINES, us(300), &rounds, number))
    })?;
    sleep(ms(100));
    Ok(figures([("rate", rate(&rounds, ms(40))? / 1e3)]))
}

fn sharers() -> Result<Figures> {
    const LINES: usize = (256 << 10) / 64;
    let (all, rounds) = (cpus(), Board::new(3 * Board::LINE)?);
    let _process = Task::spawn(|| {
        let table = Board::new(LINES * Board::LINE)?;
        let member = |number: usize| -> Result<()> {
            THIS.pin(&[all[number * (all.len() - 1) / 2]])?;
            THIS.pin(&all)?;
            think(&table, LINES, us(60), &rounds, number)
        };
        thread::scope(|scope| (0..3).for_each(|n| drop(scope.spawn(move || member(n)))));
        Ok(())
    })?;
    sleep(ms(2000));
    Ok(figures([("rate", rate(&rounds, ms(60))? / 1e3)]))
}

/// One end of two pipes.
struct Pipes(PipeReader, PipeWriter);

impl Pipes {
    fn pair() -> Result<(Self, Self)> {
        let (there, back) = (pipe()?, pipe()?);
        Ok((Self(back.0, there.1), Self(there.0, back.1)))
    }
}

impl Read for Pipes {
    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(bytes)
    }
}

impl Write for Pipes {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.1.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.1.flush()
    }
}

fn tcp_pair() -> Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let pair = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    pair.0.set_nodelay(true)?;
    pair.1.set_nodelay(true)?;
    Ok(pair)
}

/// Microseconds for a trip of one pair on an idle machine.
fn call<S: Read + Write>(connect: impl Fn() -> Result<(S, S)>) -> Result<Figures> {
    let (_tasks, trips) = talk(1, connect, [us(5); 2])?;
    sleep(ms(20));
    Ok(figures([("us", 1e6 / rate(&trips, ms(50))?)]))
}
