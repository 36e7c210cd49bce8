//! Samples that wait for a worker.

use std::{collections::VecDeque, rc::Rc};

use binaries::WorkBudget;
use sys::{Pending, SECOND};

use crate::{
    input::OwnedSample,
    process::{Mappings, SharedProcess},
    thread_time::{Copied, WaitStack},
};

/// A job that is older may hang, and its samples must leave half of the room to others.
const SLOW_JOB: u64 = SECOND;

/// What goes with a sample through all attempts to unwind it.
pub struct SampleContext {
    pub process: SharedProcess,
    /// `None` for a sample of CPU time.
    pub wait: Option<Rc<WaitStack>>,
    /// The mappings as they were known when the sample was first set aside.
    pub mappings: Option<Mappings>,
    pub work_budget: WorkBudget,
}

impl SampleContext {
    pub fn new(process: SharedProcess, wait: Option<Rc<WaitStack>>) -> Self {
        Self { process, wait, mappings: None, work_budget: WorkBudget::default() }
    }
}

pub struct PendingSample {
    pub sample: OwnedSample,
    pub context: SampleContext,
}

impl PendingSample {
    fn bytes(&self) -> usize {
        self.sample.bytes() + self.context.mappings.as_ref().map_or(0, Mappings::bytes_of_clone)
    }
}

pub struct PendingSamples {
    /// Each with the job that it waits for.
    samples: VecDeque<(PendingSample, Pending)>,
    bytes: usize,
    max_bytes: usize,
}

impl PendingSamples {
    pub fn new(max_bytes: usize) -> Self {
        Self { samples: VecDeque::new(), bytes: 0, max_bytes }
    }

    pub fn has_room_for(&self, job: &Pending) -> bool {
        self.bytes < self.max_bytes / 2 || self.bytes < self.max_bytes && job.age() < SLOW_JOB
    }

    pub fn is_nearly_empty(&self) -> bool {
        self.bytes < self.max_bytes / 16
    }

    pub fn add(&mut self, sample: PendingSample, job: Pending) {
        self.bytes += sample.bytes();
        self.samples.push_back((sample, job));
    }

    /// Those whose wait is over, or all unless they `may_wait`, in the order in which they came.
    pub fn take_ready(&mut self, may_wait: bool) -> Vec<PendingSample> {
        let mut ready = vec![];
        for _ in 0..self.samples.len() {
            match self.samples.pop_front_if(|(_, job)| !may_wait || job.is_due()) {
                Some((sample, _)) => ready.push(sample),
                None => self.samples.rotate_left(1),
            }
        }
        self.bytes -= ready.iter().map(PendingSample::bytes).sum::<usize>();
        self.samples.shrink_to(2 * (self.samples.len() + ready.len()));
        ready
    }

    pub fn has_ready(&self) -> bool {
        self.samples.iter().any(|(_, job)| job.is_due())
    }

    pub fn oldest(&self) -> Option<u64> {
        self.samples.iter().map(|(pending, _)| pending.sample.get().header.time).min()
    }

    pub fn has_unread_sleepers(&self) -> bool {
        let mut stacks =
            self.samples.iter().filter_map(|(pending, _)| pending.context.wait.as_ref());
        stacks.any(|stack| stack.copied.get() == Copied::NotYet)
    }
}
