//! The samples of a window, added up.

use std::{collections::BTreeMap, sync::Arc};

use model::{Counts, Frame, Node, Process, Reason, SampleType, ThreadState, Window};

use super::{coverage::Program, selection::Selection};
use crate::store::Row;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub samples: u64,
    /// For a `SampleType`, the value in its unit.
    pub nanos: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.nanos = self.nanos.saturating_add(other.nanos);
    }
}

impl Weight {
    pub fn of(row: &Row) -> Self {
        Self { samples: row.count, nanos: row.weight_ns }
    }
}

/// Nanoseconds in each thread state, indexed by `ThreadState`.
pub type StateTimes = [u64; 4];

/// Why a stack is truncated, and why its innermost unnamed frame has no name.
pub type Flaws = [Option<Reason>; 2];

/// The samples of one process that have one stack.
pub struct Entry {
    /// An index into `Profile::processes`.
    pub process: u32,
    /// An index into `Profile::thread_names`.
    pub thread: u32,
    /// The stack's leaf, as an index into `Profile::nodes`.
    pub node: u32,
    pub state: ThreadState,
    pub flaws: Flaws,
    /// If its own function has no name, an index into `Profile::unnamed`.
    pub unnamed: Option<u32>,
    pub weight: Weight,
}

/// A binary, or other code, with functions that have no name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UnnamedCode {
    pub module: Arc<str>,
    /// In hexadecimal, or empty.
    pub build_id: String,
    pub why: Reason,
}

pub struct ProcessTotals {
    pub process: Process,
    pub weight: Weight,
    pub states: StateTimes,
    pub flaws: Counts,
    /// The time in which its own function had no name.
    pub unnamed_nanos: u64,
}

#[derive(Default)]
pub struct Profile {
    /// The selection that was applied, after any ambiguous container name was resolved.
    pub selection: Selection,
    /// From the first to the last moment in the window at which the daemon was sampling.
    pub watched: Window,
    /// The length of `watched` without its gaps. Rates divide by this, so a gap does not look idle.
    pub watched_millis: u64,
    /// The part of that in which waits were recorded.
    pub wait_millis: u64,
    /// A wait counts as many samples as the same time on a CPU would have produced.
    pub weight: Weight,
    pub cpu_samples: u64,
    pub states: StateTimes,
    /// Whether waits were recorded in any part of the window.
    pub has_waits: bool,
    /// For a `SampleType`: whether any selected process was listened to, and whether only in part.
    pub has_events: bool,
    pub is_estimate: bool,
    /// For a `SampleType`: for how much of its time at work each program was listened to.
    pub heard_shares: BTreeMap<Program, f64>,
    pub counts: Counts,
    pub warnings: Vec<String>,
    pub processes: Vec<ProcessTotals>,
    /// Only an empty name, unless the selection tells threads apart.
    pub thread_names: Vec<String>,
    /// Whether the stack filter left out any sample.
    pub has_dropped_stacks: bool,
    pub frames: Vec<Frame>,
    /// The stacks of all processes, as one prefix tree over `frames`.
    pub nodes: Vec<Node>,
    pub entries: Vec<Entry>,
    /// Each with the time in which the own function was one of its unnamed ones.
    pub unnamed: Vec<(UnnamedCode, u64)>,
}

impl Profile {
    /// Whether what the selection asks for was being recorded, besides CPU time.
    pub fn was_recorded(&self) -> bool {
        (self.has_waits || !self.selection.thread_time)
            && (self.has_events || self.selection.sample_type.is_none())
    }

    /// What a folded stack counts, in `count_name`.
    pub fn count(&self, weight: Weight) -> u64 {
        match self.selection.sample_type {
            None => weight.samples,
            Some(SampleType::Allocation | SampleType::Exception) => weight.nanos,
            Some(_) => weight.nanos.saturating_add(500) / 1000,
        }
    }

    pub fn count_name(&self) -> &'static str {
        match self.selection.sample_type {
            None => "samples",
            Some(SampleType::Allocation) => "bytes",
            Some(SampleType::Exception) => "throws",
            Some(_) => "µs",
        }
    }

    /// What is measured, for a title.
    pub fn subject(&self) -> &'static str {
        match self.selection.sample_type {
            None if self.selection.thread_time => "Thread time",
            None => "CPU time",
            Some(SampleType::Allocation) => "Allocations",
            Some(SampleType::Exception) => "Exceptions",
            Some(SampleType::Lock) => "Lock waits",
            Some(SampleType::Pause) => "Pauses",
            Some(SampleType::Throttle) => "Throttling",
        }
    }
}
