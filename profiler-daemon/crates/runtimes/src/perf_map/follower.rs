//! Decides when a process's perf map is read again, and has a worker do it.

use std::sync::{Arc, Mutex, MutexGuard};

use model::Counts;
use sys::{Job, MILLISECOND, Pending, lock};

use super::{reader::PerfMap, state::PerfMapState};
use crate::{code_map::CodeMap, target::Target};

/// How often a perf map is looked for if there was none.
const INTERVAL_IF_ABSENT: u64 = 2_000 * MILLISECOND;
/// Runtimes buffer their perf maps, so a missing line is looked for until this long after a sample.
const WRITE_DELAY: u64 = 2_500 * MILLISECOND;

pub struct Follower {
    reader: Arc<Mutex<PerfMap>>,
    names: Arc<Mutex<CodeMap>>,
    job: Option<Job<(PerfMapState, Counts)>>,
    state: PerfMapState,
    checked_at: u64,
    /// When the process was first seen in generated code.
    first_seen: u64,
}

impl Follower {
    pub fn new(target: &Target, first_seen: u64) -> Self {
        Self {
            reader: Arc::new(Mutex::new(PerfMap::new(
                target.ns_pid,
                target.start_time,
                target.host.clock,
            ))),
            names: Arc::default(),
            job: None,
            state: PerfMapState::Missing,
            checked_at: 0,
            first_seen,
        }
    }

    pub fn names(&self) -> MutexGuard<'_, CodeMap> {
        lock(&self.names)
    }

    /// `None` while a read is under way.
    pub fn state(&self) -> Option<PerfMapState> {
        self.job.is_none().then_some(self.state)
    }

    /// Whether the last read is too old for a sample from `time`. Code can be replaced at any moment,
    /// so only a read after the sample will do.
    pub fn is_stale(&self, time: u64) -> bool {
        let slack = if self.expects_file(time) { 0 } else { INTERVAL_IF_ABSENT };
        self.job.is_none() && self.checked_at + slack < time
    }

    /// Lets this read go by, since no runtime needs it.
    pub fn skip_read(&mut self, now: u64) {
        self.checked_at = now;
    }

    /// The worker calls `before` first.
    pub fn start_read(&mut self, target: &Target, before: impl FnOnce(&Target) + Send + 'static) {
        self.checked_at = target.now();
        let read = self.blocking_read(target);
        let workers = &target.host.workers;
        let target = target.clone();
        self.job = Some(workers.run(move || {
            before(&target);
            read()
        }));
    }

    /// Gives a function that reads what is new in the file.
    pub fn blocking_read(
        &self,
        target: &Target,
    ) -> impl FnOnce() -> (PerfMapState, Counts) + use<> {
        let reader = self.reader.clone();
        let names = self.names.clone();
        let Target { root, owners, .. } = target.clone();
        move || {
            let mut counts = Counts::default();
            let state = lock(&reader).refresh(&root, &owners, &names, &mut counts);
            (state, counts)
        }
    }

    /// Takes the outcome of the read that is under way, if there is one.
    pub fn poll(&mut self, counts: &mut Counts) -> Result<(), Pending> {
        let Some(job) = &self.job else { return Ok(()) };
        if let Some((state, losses)) = job.poll()? {
            self.state = state;
            counts.add_all(&losses);
        }
        self.job = None;
        Ok(())
    }

    /// Whether a later read may name a sample from `time`. `ending` is when sampling stopped.
    pub fn may_name(&self, time: u64, ending: Option<u64>) -> bool {
        let until = ending.unwrap_or(u64::MAX).min(time + WRITE_DELAY);
        self.job.is_some() || self.checked_at < until && self.expects_file(time)
    }

    fn expects_file(&self, time: u64) -> bool {
        self.state == PerfMapState::Read || time < self.first_seen + WRITE_DELAY
    }
}
