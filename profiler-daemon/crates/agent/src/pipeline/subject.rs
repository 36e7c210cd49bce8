//! What a walk is given.

use binaries::WorkBudget;
use model::Counts;
use sys::Pending;

use crate::{
    input::Sample,
    process::{Mappings, RecordLog, Sampled},
};

/// A sample, and what is known of its process.
pub struct Subject<'a> {
    pub sample: Sample<'a>,
    pub process: &'a mut Sampled,
    pub mappings: &'a Mappings,
    /// For a sample that has waited: the mappings as they were known when it was drained.
    pub earlier_mappings: Option<&'a Mappings>,
    pub log: &'a RecordLog,
    pub work_budget: &'a WorkBudget,
    /// For losses that belong to no one sample.
    pub counts: &'a mut Counts,
    /// Whether the sample can be set aside until a worker is done.
    pub may_wait: bool,
}

impl Subject<'_> {
    /// Passes on a job that is worth waiting for. Otherwise the walk must go on without its result.
    pub fn wait_for<T>(&self, outcome: Result<T, Pending>) -> Result<Option<T>, Pending> {
        match outcome {
            Err(pending) if self.may_wait && pending.is_worth_waiting() => Err(pending),
            outcome => Ok(outcome.ok()),
        }
    }
}
