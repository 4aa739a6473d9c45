// SPDX-License-Identifier: GPL-2.0-only
//! Tasks that exchange messages, of which several workloads are built.

use std::io::{PipeReader, PipeWriter, Read, Write, pipe};
use std::os::unix::net::UnixDatagram;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::task::{Board, Crowd, Task, ask_for_short_slice, ms, work};

const GROUPS: usize = 2;
const PER_GROUP: usize = 10;

/// Two pipes, for a request and its answer.
pub struct Line {
    request: (PipeReader, PipeWriter),
    answer: (PipeReader, PipeWriter),
}

impl Line {
    pub fn new() -> Result<Self> {
        Ok(Self { request: pipe()?, answer: pipe()? })
    }

    pub fn call(&self) -> Result<()> {
        (&self.request.1).write_all(&[0])?;
        Ok((&self.answer.0).read_exact(&mut [0])?)
    }

    /// A task that does `job` for each call.
    pub fn serve(&self, mut job: impl FnMut() -> Result<()>) -> Result<Task> {
        Task::spawn(|| {
            ask_for_short_slice()?;
            loop {
                (&self.request.0).read_exact(&mut [0])?;
                job()?;
                (&self.answer.1).write_all(&[0])?;
            }
        })
    }
}

/// Groups of senders that each send so many messages to each receiver. They start on return.
pub fn chatter(messages: u64) -> Result<Crowd> {
    let (gate, mut opener) = std::io::pipe()?;
    let mut tasks = Crowd(Vec::new());
    for _ in 0..GROUPS {
        let sockets =
            (0..PER_GROUP).map(|_| UnixDatagram::pair()).collect::<Result<Vec<_>, _>>()?;
        for (receiving, _) in &sockets {
            tasks.0.push(Task::spawn(|| {
                for _ in 0..messages.saturating_mul(PER_GROUP as u64) {
                    receiving.recv(&mut [0; 100])?;
                }
                Ok(())
            })?);
            tasks.0.push(Task::spawn(|| {
                (&gate).read_exact(&mut [0])?;
                for _ in 0..messages {
                    for (_, sending) in &sockets {
                        sending.send(&[0; 100])?;
                    }
                }
                Ok(())
            })?);
        }
    }
    sleep(ms(100));
    opener.write_all(&[0; GROUPS * PER_GROUP])?;
    Ok(tasks)
}

/// Pairs of processes that pass a byte back and forth. The client and the server work for `spans`
/// on each trip, and each client counts its trips on a cache line of its own. They start on return.
pub fn talk<S: Read + Write>(
    count: usize,
    connect: impl Fn() -> Result<(S, S)>,
    spans: [Duration; 2],
) -> Result<(Crowd, Board)> {
    let (gate, mut opener) = pipe()?;
    let (mut tasks, trips) = (Crowd(Vec::new()), Board::new(count * Board::LINE)?);
    for pair in 0..count {
        let (client, server) = connect()?;
        for (mut socket, opens, span) in [(client, true, spans[0]), (server, false, spans[1])] {
            tasks.0.push(Task::spawn(|| {
                if opens {
                    (&gate).read_exact(&mut [0])?;
                    socket.write_all(&[0])?;
                }
                loop {
                    socket.read_exact(&mut [0])?;
                    work(span);
                    socket.write_all(&[0])?;
                    if opens {
                        trips.add(pair * Board::LINE, 1);
                    }
                }
            })?);
        }
    }
    sleep(ms(20));
    opener.write_all(&vec![0; count])?;
    Ok((tasks, trips))
}
