//! Reads the stacks of threads that a sweep found waiting. A read can hang on a process's memory,
//! so workers do it, one for each process.

use std::{collections::VecDeque, rc::Rc};

use foldhash::HashMap;
use profiler_common::SampleHeader;
use runtimes::Walk;
use sys::{Clock, Job, ProcFs, TargetMemory, Workers};

use super::wait_stack::{Copied, WaitStack};
use crate::input::OwnedSample;

/// The most that one job reads, beyond its first stack.
const JOB_BYTES: u64 = 1 << 20;
/// Not counting those that hang.
const MAX_JOBS: usize = 8;
/// With this many, no more stacks are read, so that other work still finds workers.
const MAX_HUNG_JOBS: usize = 16;

/// A sample whose stack has no bytes yet, and the wait that it belongs to.
pub type Sleeper = (OwnedSample, Rc<WaitStack>);
/// The stack and the notes on the interpreter, with the time by which they had been read.
type Bytes = (Box<[u8]>, Box<[u8]>, u64);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Sleeper>,
    reading: Vec<Sleeper>,
    job: Option<Job<Vec<Bytes>>>,
}

/// A thread is here once for each of its waits, and is dropped when that is over.
pub struct Sleepers {
    by_pid: HashMap<u32, Queue>,
    workers: Workers,
    proc_fs: ProcFs,
    clock: Clock,
}

impl Sleepers {
    pub fn new(workers: Workers, proc_fs: ProcFs, clock: Clock) -> Self {
        Self { by_pid: HashMap::default(), workers, proc_fs, clock }
    }

    pub fn add(&mut self, sleeper: Sleeper) {
        let pid = sleeper.0.get().header.task.ids.pid;
        self.by_pid.entry(pid).or_default().waiting.push_back(sleeper);
    }

    /// When the oldest was found.
    pub fn oldest(&self) -> Option<u64> {
        let firsts =
            self.by_pid.values().filter_map(|it| it.reading.first().or(it.waiting.front()));
        firsts.map(|(sample, _)| sample.get().header.time).min()
    }

    /// Those that have been read, or given up on, which leaves them with no bytes. A thread may have
    /// run meanwhile, which only a later drain tells.
    pub fn take_read(&mut self, may_wait: bool) -> Vec<Sleeper> {
        let hung = self.by_pid.values().filter(|it| it.job.is_some() && it.reading.is_empty());
        let may_read = may_wait && hung.count() < MAX_HUNG_JOBS;
        let mut done = vec![];
        self.by_pid.retain(|_, queue| {
            let read = match queue.job.as_ref().map(Job::poll) {
                Some(Err(job)) if may_wait && job.is_worth_waiting() => return true,
                None if may_read => return true,
                Some(Ok(read)) => {
                    queue.job = None;
                    read.unwrap_or_default()
                }
                // The job stays, so that no other worker gets stuck on this process.
                _ => {
                    queue.reading.extend(queue.waiting.drain(..));
                    vec![]
                }
            };
            let mut read = read.into_iter();
            for (mut sample, stack) in queue.reading.drain(..) {
                let (bytes, notes, time) = read.next().unwrap_or_default();
                if stack.copied.get() == Copied::NotYet {
                    // Zero stands for a copy by the sampler, which would be read again.
                    stack.copied.set(Copied::By(time.max(1)));
                }
                sample.set_stack(bytes, notes);
                done.push((sample, stack));
            }
            queue.job.is_some() || !queue.waiting.is_empty()
        });
        done
    }

    pub fn start_reading(&mut self) {
        let is_busy = |queue: &&Queue| !queue.reading.is_empty();
        let jobs = self.by_pid.values().filter(|queue| queue.job.is_some());
        let room = (MAX_JOBS.saturating_sub(jobs.clone().filter(is_busy).count()))
            .min((MAX_JOBS + MAX_HUNG_JOBS).saturating_sub(jobs.count()));
        for queue in self.by_pid.values_mut().filter(|queue| queue.job.is_none()).take(room) {
            let mut headers = vec![];
            let mut bytes = 0;
            while let Some(sleeper) = queue.waiting.pop_front_if(|_| bytes < JOB_BYTES) {
                let header = *sleeper.0.get().header;
                bytes += u64::from(header.stack_len);
                headers.push((header, sleeper.1.walk.take()));
                queue.reading.push(sleeper);
            }
            let clock = self.clock;
            let proc_fs = self.proc_fs.clone();
            queue.job = Some(self.workers.run(move || read(&headers, &proc_fs, clock)));
        }
    }
}

/// If a thread's id has passed to another, its wait is over, and these bytes are not used.
fn read(headers: &[(SampleHeader, Option<Walk>)], proc_fs: &ProcFs, clock: Clock) -> Vec<Bytes> {
    let mut memory = None;
    let read_one = |(header, walk): &(SampleHeader, Option<Walk>)| {
        // The main thread may have ended, and its folder then leads to no memory.
        if memory.is_none() {
            memory = proc_fs.process(header.task.ids.tid).and_then(|it| it.memory()).ok();
        }
        let mut bytes = vec![0; header.stack_len as usize];
        let len = memory.as_ref().and_then(|it| it.read(header.stack_start, &mut bytes).ok());
        bytes.truncate(len.unwrap_or(0));
        let notes = walk.as_ref().zip(memory.as_ref()).map(|(walk, memory)| {
            walk.run(memory, clock, header.task.thread_pointer, header.registers.interpreter_hint())
        });
        (bytes.into(), notes.unwrap_or_default(), clock.now())
    };
    headers.iter().map(read_one).collect()
}
