//! The source that plays a script's steps. Time passes, and jobs run, only while the pipeline sleeps.

use std::{
    collections::VecDeque,
    path::Path,
    sync::{Arc, Mutex, mpsc},
};

use anyhow::Result;
use model::Filter;
use runtimes::{Attach, Registry};
use sys::{ManualClock, ProcFs, SECOND, Waker, Workers, lock};

use super::sink::{Collector, Profile};
use crate::{
    capture,
    input::{Event, NoSampler, OwnedSample, Record, Source, SweepWhen},
    pipeline::{Environment, EventLoop, Options, Request},
};

/// When the daemon starts, on the clock of samples.
pub const START: u64 = 1000 * SECOND;
/// Far in the future, so that the test's real files seem to have been written long before.
pub const UNIX_OFFSET: i64 = 4_000_000_000 * SECOND as i64;
const DAEMON_PID: u32 = 2;

/// Which jobs of the workers do not end.
#[derive(Clone, Copy)]
pub enum Hung {
    Nothing,
    Series(u64),
    Everything,
}

pub enum Step {
    Record(Record),
    Sample(Box<OwnedSample>),
    /// A change to `/proc` or to another file.
    Edit(Box<dyn FnOnce()>),
    Hang(Hung),
    /// The daemon does not run until this time.
    Stall(u64),
}

struct Player {
    steps: VecDeque<(u64, Step)>,
    undrained: Vec<Step>,
    time: &'static ManualClock,
    workers: Workers,
    hung: Hung,
    requests: mpsc::Sender<Request>,
}

impl Player {
    fn run_jobs(&self) -> bool {
        self.workers.run_queued(|series| match self.hung {
            Hung::Nothing => false,
            Hung::Series(hung) => series == Some(hung),
            Hung::Everything => true,
        })
    }
}

impl Source for Player {
    fn drain(&mut self, _: SweepWhen, mut deliver: impl FnMut(Event<'_>)) -> u64 {
        for step in self.undrained.drain(..) {
            match step {
                Step::Record(record) => deliver(Event::Sideband(record)),
                Step::Sample(sample) => deliver(Event::Sample(sample.get())),
                _ => unreachable!("other steps take effect at once"),
            }
        }
        self.time.clock().now()
    }

    fn sleep_until(&mut self, mut wake_at: u64) -> Result<()> {
        // As in the daemon, a job that ends wakes the pipeline. It has taken a microsecond.
        self.time.advance_to(self.time.clock().now() + 1000);
        if self.run_jobs() {
            return Ok(());
        }
        while let Some((time, step)) = self.steps.pop_front_if(|(time, _)| *time <= wake_at) {
            self.time.advance_to(time);
            match step {
                Step::Edit(edit) => edit(),
                Step::Stall(until) => wake_at = wake_at.max(until),
                Step::Hang(hung) => {
                    self.hung = hung;
                    if self.run_jobs() {
                        return Ok(());
                    }
                }
                event => self.undrained.push(event),
            }
        }
        self.time.advance_to(wake_at);
        if self.steps.is_empty() {
            self.requests.send(Request::Stop).ok();
        }
        Ok(())
    }

    fn stop_sampling(&mut self) {}
}

/// Runs the pipeline until the steps, which are in time order, are used up.
pub fn play(
    steps: Vec<(u64, Step)>,
    proc_folder: &Path,
    registry: Registry,
    shards: usize,
) -> Profile {
    let mut steps = VecDeque::from(steps);
    while let Some((_, Step::Edit(edit))) = steps.pop_front_if(|(time, _)| *time < START) {
        edit();
    }
    let time = ManualClock::new(START, UNIX_OFFSET);
    let workers = Workers::new(Waker::new().unwrap(), time.clock(), 0);
    let (requests, inbox) = mpsc::channel();
    let player = Player {
        steps,
        undrained: vec![],
        time,
        workers: workers.clone(),
        hung: Hung::Nothing,
        requests,
    };
    let options = Options {
        capture: capture::Options { frequency: 100, stack_copy: 4096, thread_time: false },
        labels: Default::default(),
        filter: Filter::default(),
        attach: Attach::default(),
        only_commands: false,
    };
    let environment = Environment {
        clock: time.clock(),
        proc_fs: ProcFs::at(proc_folder, DAEMON_PID),
        kernel_modules: proc_folder.with_file_name("module"),
        cpus: 1,
        workers,
        registry,
        max_pending_bytes: 64 << 20,
        shards,
    };
    let profile = Arc::<Mutex<Profile>>::default();
    let sink = Box::new(Collector(profile.clone()));
    let event_loop = EventLoop::new(options, environment, player, Box::new(NoSampler), sink, inbox);
    event_loop.unwrap().run().unwrap();
    std::mem::take(&mut lock(&profile))
}
