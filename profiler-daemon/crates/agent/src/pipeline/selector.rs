//! Which samples are wanted, and what the sampler is told so that it sends no more than is needed.

use std::sync::{Arc, Mutex};

use binaries::unwind::Outcome;
use model::{Filter, Reason};
use profiler_common::{HINT_THRESHOLD, SampleHeader, Task, bound, policy};
use runtimes::{Registry, Walk};
use sys::{Clock, SECOND, lock};

use crate::{input::SamplerControl, process::Sampled};

/// A process's labels have settled by this age, and the sampler is told if they do not match.
const IGNORE_AFTER: u64 = 5 * SECOND;

/// By this age a process has usually started its JIT compiler, if it has one.
const NO_CODE_AFTER: u64 = 5 * SECOND;

pub type SharedControl = Arc<Mutex<Box<dyn SamplerControl>>>;

#[derive(PartialEq, Eq)]
pub enum Verdict {
    Wanted,
    Unwanted,
    /// As the labels are now, which may yet change.
    UnwantedSoFar,
}

pub struct Selector {
    control: SharedControl,
    filter: Filter,
    pub only_commands: bool,
    clock: Clock,
    registry: Registry,
    started: u64,
}

impl Selector {
    pub fn new(
        filter: Filter,
        only_commands: bool,
        control: SharedControl,
        clock: Clock,
        registry: Registry,
    ) -> Self {
        Self { control, filter, only_commands, clock, registry, started: clock.now() }
    }

    /// `is_followed` says whether the process descends from a command that we ran.
    pub fn judge(&mut self, task: &Task, process: &Sampled, is_followed: bool) -> Verdict {
        if (is_followed || !self.only_commands) && self.filter.matches_process(&process.about) {
            let is_wanted = self.filter.matches_thread(task.ids.tid, task.ids.ns_tid);
            return if is_wanted { Verdict::Wanted } else { Verdict::Unwanted };
        }
        let has_settled = self.clock.now() > process.first_seen + IGNORE_AFTER;
        let is_certain = self.filter.rules_out_by_name_or_pid(&process.about)
            || self.only_commands && task.start_time < self.started
            || has_settled && !process.labels_are_pending;
        // A sample that waited may be from before the process changed its name.
        if is_certain && task.process_name == process.task.process_name {
            lock(&self.control).set_policy(task, policy::IGNORE);
        }
        if is_certain || has_settled || !self.filter.uses_labels() {
            Verdict::Unwanted
        } else {
            Verdict::UnwantedSoFar
        }
    }

    /// Has the sampler run `walk`, and says whether it did so for this sample of `task`.
    pub fn require_walk(&mut self, task: &Task, walk: &Walk) -> bool {
        let is_set = task.slot.walk.program != 0;
        if !is_set {
            lock(&self.control).set_walk(task, walk);
        }
        is_set
    }

    /// Tells the sampler what to copy of this thread's stacks, from the `outcome` of a walk.
    /// `needs_code` says whether the process has code that is unwound by its frame pointer.
    pub fn bound_copy(
        &mut self,
        header: &SampleHeader,
        process: &Sampled,
        outcome: &Outcome,
        needs_code: bool,
    ) {
        /// Room for the last frame's own reads.
        const MARGIN: u64 = 64;
        let task = &header.task;
        // The runtime's policy bounds the copy better than a hint can.
        if let Some(policy) = self.registry.sampler_policy(process.kinds) {
            if task.slot.policy != policy {
                lock(&self.control).set_policy(task, policy);
            }
            return;
        }
        if let Some(saved_at) = outcome.uncopied_stack_at {
            lock(&self.control).set_signal_frame(task, saved_at);
            lock(&self.control).set_policy(task, policy::SIGNAL_STACK);
        } else if needs_code && task.slot.policy == policy::NO_CODE {
            lock(&self.control).set_policy(task, policy::SAMPLE);
        } else if !needs_code
            && task.slot.policy == policy::SAMPLE
            && header.time > task.start_time + NO_CODE_AFTER
        {
            lock(&self.control).set_policy(task, policy::NO_CODE);
        }
        let copied = u64::from(header.stack_len);
        let is_wasteful = |end: u64| {
            let used = end.wrapping_sub(header.stack_start);
            copied > HINT_THRESHOLD && used.saturating_add(4096) < copied
        };
        match outcome.end {
            Ok(end) if header.bound != bound::HINT && is_wasteful(end) => {
                lock(&self.control).set_stack_end(task, Some(end + MARGIN));
            }
            Err(Reason::StaleHint) => {
                lock(&self.control).set_stack_end(task, None);
            }
            _ => {}
        }
    }
}
