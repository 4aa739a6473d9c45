// SPDX-License-Identifier: GPL-2.0-only
//! Running a generated program. `Shape` describes each function here.

use std::fs::File;
use std::io::{PipeReader, PipeWriter, Read, Write, pipe};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use nix::fcntl::{FallocateFlags, fallocate};

use super::locks::Gate;
use super::{Call, Meter, Program, Shape, Spread};
use crate::sync::Semaphore;
use crate::task::{Crowd, Task, exit, now, sleep_until, us};

const SHARED_FILE: &str = "/dev/shm/generated";
const STAGES: usize = 6;

#[derive(Clone, Copy)]
struct Run<'a> {
    program: &'a Program,
    meter: &'a Meter,
    after_job: &'a (dyn Fn() + Sync),
}

/// One thread of a program.
struct Worker<'a> {
    run: Run<'a>,
    index: usize,
    random: Rng,
}

impl Worker<'_> {
    fn work(&self, span_us: u64) {
        self.run.meter.work(self.index, us(span_us));
    }

    fn job(&mut self) {
        let Run { program, meter, after_job } = self.run;
        meter.work(self.index, program.spread.draw(program.work, &mut self.random));
        after_job();
    }

    fn count(&self) {
        self.run.meter.rounds.add(0, 1);
    }

    fn time_from(&self, due: Duration) {
        self.run.meter.latencies.record(now().saturating_sub(due));
    }

    /// Sleeps until the next period begins, which is `phase` after a whole number of them.
    fn next_period(&self, phase: Duration) -> Duration {
        let (period, first) = (us(self.run.program.rest), self.run.meter.origin + phase);
        let passed = now().checked_sub(first).map(|time| time.as_nanos() / period.as_nanos());
        let due = first + period * passed.map_or(0, |count| count as u32 + 1);
        sleep_until(due);
        due
    }
}

fn pipes(count: usize) -> Result<Vec<(PipeReader, PipeWriter)>> {
    Ok((0..count).map(|_| pipe()).collect::<Result<_, _>>()?)
}

fn semaphores(count: usize, permits: usize) -> Vec<Semaphore> {
    (0..count).map(|_| Semaphore::with(permits)).collect()
}

fn shared_file() -> Result<File> {
    Ok(File::options().write(true).create(true).truncate(false).open(SHARED_FILE)?)
}

impl<'a> Run<'a> {
    fn worker(self, index: usize) -> Worker<'a> {
        Worker { run: self, index, random: Rng::with_seed(index as u64) }
    }

    /// Has so many threads do `step` for ever, from the meter's origin.
    fn team(self, threads: usize, step: impl Fn(&mut Worker) -> Result<()> + Sync) -> Result<()> {
        let member = |index| {
            let mut worker = self.worker(index);
            sleep_until(self.meter.origin);
            while step(&mut worker).is_ok() {}
            exit(1)
        };
        thread::scope(|scope| {
            for index in 1..threads {
                let builder = thread::Builder::new().stack_size(64 << 10);
                builder.spawn_scoped(scope, move || member(index))?;
            }
            member(0)
        })
    }

    fn all(self, step: impl Fn(&mut Worker) -> Result<()> + Sync) -> Result<()> {
        self.team(self.program.threads, step)
    }

    fn periodic(self, step: impl Fn(&mut Worker) -> Result<()> + Sync) -> Result<()> {
        let Program { shape, rest, threads, .. } = *self.program;
        let apart = if shape == Shape::Crowd { 0 } else { rest / threads as u64 };
        self.all(|worker| {
            let due = worker.next_period(us(apart * worker.index as u64));
            step(worker).map(|()| worker.time_from(due))
        })
    }

    /// One more thread brings the jobs. Each is timed from its arrival, however late that one is.
    fn open(
        self,
        deliver: impl Fn(Duration, &mut Rng) -> Result<()> + Sync,
        serve: impl Fn(&mut Worker) -> Result<()> + Sync,
    ) -> Result<()> {
        self.team(self.program.threads + 1, |worker| {
            let mut due = self.meter.origin;
            while worker.index == self.program.threads {
                due += Spread::Exponential.draw(self.program.rest, &mut worker.random);
                if now() < due {
                    sleep_until(due);
                }
                deliver(due, &mut worker.random)?;
            }
            serve(worker)
        })
    }

    fn pool(self) -> Result<()> {
        let (waiting, taken) = (Semaphore::default(), AtomicUsize::new(0));
        let (brought, arrivals) = (AtomicUsize::new(0), crate::task::Board::new(1 << 16)?);
        let next = |count: &AtomicUsize| count.fetch_add(1, Ordering::SeqCst) % (1 << 16);
        let deliver = |due: Duration, _: &mut Rng| {
            arrivals.set(next(&brought), due.as_nanos() as u64);
            waiting.post();
            Ok(())
        };
        self.open(deliver, |worker| {
            waiting.wait();
            let due = Duration::from_nanos(arrivals.get(next(&taken)));
            worker.job();
            worker.time_from(due);
            Ok(())
        })
    }

    fn loops(self) -> Result<()> {
        let pipes = pipes(self.program.threads)?;
        let deliver = |due: Duration, random: &mut Rng| {
            let mut pipe = &pipes[random.usize(..pipes.len())].1;
            Ok(pipe.write_all(&(due.as_nanos() as u64).to_ne_bytes())?)
        };
        self.open(deliver, |worker| {
            let mut events = [0; 128];
            let length = (&pipes[worker.index].0).read(&mut events)?;
            for event in events[..length].as_chunks().0 {
                worker.job();
                worker.time_from(Duration::from_nanos(u64::from_ne_bytes(*event)));
            }
            Ok(())
        })
    }

    fn calls(self) -> Result<()> {
        let Program { threads, width, .. } = *self.program;
        let (pipes, clients) = (pipes(threads)?, threads / 2);
        self.all(|worker| {
            let (mut own, mut client) = (&pipes[worker.index].0, [0; 8]);
            if worker.index >= clients {
                own.read_exact(&mut client)?;
                worker.job();
                return Ok((&pipes[usize::from_ne_bytes(client)].1).write_all(&[0])?);
            }
            worker.job();
            for nth in 0..width {
                let server = clients + (worker.index + nth) % (threads - clients);
                (&pipes[server].1).write_all(&worker.index.to_ne_bytes())?;
            }
            own.read_exact(&mut vec![0; width])?;
            worker.count();
            Ok(())
        })
    }

    fn pipeline(self) -> Result<()> {
        let stages = self.program.threads.min(STAGES);
        let (items, room) = (semaphores(stages, 0), semaphores(stages, self.program.width));
        self.all(|worker| {
            let stage = worker.index % stages;
            if stage > 0 {
                items[stage].wait();
                room[stage].post();
            }
            worker.job();
            if stage + 1 < stages {
                room[stage + 1].wait();
                items[stage + 1].post();
            } else {
                worker.count();
            }
            Ok(())
        })
    }

    fn barrier(self) -> Result<()> {
        let gate = Gate::new(self.program.lock, self.program.threads);
        self.all(|worker| {
            worker.job();
            if gate.meet() {
                worker.count();
            }
            Ok(())
        })
    }

    fn locks(self) -> Result<()> {
        let Program { lock, threads, rest, hold, .. } = *self.program;
        let gate = Gate::new(lock, threads);
        self.all(|worker| {
            let due = now() + Spread::Exponential.draw(rest, &mut worker.random);
            if rest > 0 {
                sleep_until(due);
            }
            for _ in 0..2 {
                worker.job();
                gate.hold(|| worker.work(hold));
            }
            worker.count();
            worker.time_from(due);
            Ok(())
        })
    }

    fn frame(self) -> Result<()> {
        let (asked, done) = (Semaphore::default(), Semaphore::default());
        self.all(|worker| {
            if worker.index > 0 {
                asked.wait();
                worker.job();
                done.post();
                return Ok(());
            }
            let due = worker.next_period(Duration::ZERO);
            for _ in 0..self.program.width {
                worker.job();
                (1..self.program.threads).for_each(|_| asked.post());
                (1..self.program.threads).for_each(|_| done.wait());
            }
            worker.time_from(due);
            Ok(())
        })
    }

    fn tree(self) -> Result<()> {
        let Program { threads, width, rest, hold, .. } = *self.program;
        let parent = |index| {
            let mut worker = self.worker(index);
            sleep_until(self.meter.origin);
            loop {
                let children = Crowd::of(width, |_| {
                    worker.random = worker.random.fork();
                    Task::spawn(|| {
                        sleep(us(rest));
                        worker.job();
                        worker.count();
                        Ok(())
                    })
                })?;
                worker.work(hold);
                children.join()?;
            }
        };
        Crowd::of(threads, |index| Task::spawn(|| parent(index)))?.join()
    }

    fn ring(self) -> Result<()> {
        let Program { threads, width, .. } = *self.program;
        let pipes = pipes(threads)?;
        (0..width).try_for_each(|token| (&pipes[token * threads / width].1).write_all(&[0]))?;
        self.all(|worker| {
            (&pipes[worker.index].0).read_exact(&mut [0])?;
            worker.job();
            worker.count();
            Ok((&pipes[(worker.index + 1) % threads].1).write_all(&[0])?)
        })
    }

    fn notify(self) -> Result<()> {
        let news = semaphores(self.program.threads, 0);
        self.all(|worker| {
            if worker.index % 2 == 1 {
                news[worker.index / 2].wait();
                worker.job();
                return Ok(());
            }
            sleep(us(self.program.rest));
            news[worker.index / 2].post();
            let lingers = worker.random.u8(..8) == 0;
            worker.work(if lingers { self.program.hold } else { 0 });
            Ok(())
        })
    }

    fn syscalls(self) -> Result<()> {
        let (file, bytes) = (shared_file()?, self.program.width << 20);
        nix::sys::prctl::set_thp_disable(true)?;
        let mut memory = vec![0u8; bytes];
        if self.program.call == Call::Fork {
            memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
        }
        self.all(|worker| {
            match self.program.call {
                Call::Fallocate => fallocate(&file, FallocateFlags::empty(), 0, bytes as i64)?,
                Call::Write => file.write_all_at(&memory, 0)?,
                Call::Fork => Task::spawn(|| Ok(()))?.join()?,
            }
            file.set_len(0)?;
            worker.job();
            sleep(us(self.program.rest));
            Ok(())
        })
    }

    fn writer(self) -> Result<()> {
        let file = shared_file()?;
        self.periodic(|_| Ok(file.write_all_at(&[0; 64], 0)?))
    }
}

impl Program {
    /// Runs it in this process, for ever. Each thread calls `after_job` after each of its jobs.
    pub fn run(&self, meter: &Meter, after_job: &(dyn Fn() + Sync)) -> Result<()> {
        let run = Run { program: self, meter, after_job };
        let job = |worker: &mut Worker| {
            worker.job();
            Ok(())
        };
        match self.shape {
            Shape::Hogs if self.work == 0 => {
                Self { work: 1000, ..self.clone() }.run(meter, after_job)
            }
            Shape::Hogs => run.all(job),
            Shape::Timers | Shape::Crowd => run.periodic(job),
            Shape::Nappers => run.all(|worker| job(worker).map(|()| sleep(us(self.rest)))),
            Shape::Pool => run.pool(),
            Shape::Loops => run.loops(),
            Shape::Calls => run.calls(),
            Shape::Pipeline => run.pipeline(),
            Shape::Barrier => run.barrier(),
            Shape::Locks => run.locks(),
            Shape::Frame => run.frame(),
            Shape::Tree => run.tree(),
            Shape::Ring => run.ring(),
            Shape::Spawner => run.all(|worker| {
                thread::scope(|scope| drop(scope.spawn(|| worker.job())));
                Ok(())
            }),
            Shape::Notify => run.notify(),
            Shape::Syscalls => run.syscalls(),
            Shape::Writer => run.writer(),
        }
    }
}
