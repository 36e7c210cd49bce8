//! The contract between the agent, which makes samples, and whatever keeps them.

use std::sync::Arc;

use crate::{
    event::TimedEvent, frame::Frame, measure::SampleType, process::Process, reason::Counts,
    state::ThreadState, window::Window,
};

/// All of a sample but its process and its stack.
#[derive(Clone, Copy)]
pub struct SampleHead {
    /// Unix milliseconds.
    pub time: i64,
    pub tid: u32,
    pub ns_tid: u32,
    pub thread_name: [u8; 16],
    pub state: ThreadState,
    /// The thread time that the sample stands for.
    pub weight_ns: u64,
    /// How long a wait lasted. Zero for a sample of CPU time.
    pub duration_ns: u64,
}

/// How far the store has come, and the totals since the daemon started.
#[derive(Clone, Default)]
pub struct Progress {
    /// Every sample before this time has been written or counted as lost.
    pub complete_until: i64,
    /// The time since the last write, in which the daemon was watching and had nothing to write.
    pub idle: Option<Window>,
    pub samples: u64,
    pub counts: Counts,
    pub warnings: Vec<StoreWarning>,
}

/// Something that has gone wrong with the store, such as a full disk.
#[derive(Clone)]
pub struct StoreWarning {
    /// Queries that overlap this time show the warning. `profiler status` always does.
    pub window: Window,
    pub text: String,
}

/// Called once queries can see all that was committed.
pub type OnCommit = Box<dyn FnOnce(Progress) + Send>;

/// Takes the agent's samples. No method but `finish` may wait for a disk.
///
/// Times are Unix milliseconds, and `frames` start at the leaf.
pub trait Sink: Send {
    fn add(&mut self, process: &Arc<Process>, head: &SampleHead, frames: &[Arc<Frame>]);

    /// Adds a sample that may still change. It lasts until the commit after the next.
    fn add_provisional(&mut self, process: &Arc<Process>, head: &SampleHead, frames: &[Arc<Frame>]);

    /// Adds a sample of another type than thread time. Its value is `head.weight_ns`, in the type's
    /// unit, and `head.state` is ignored.
    fn add_measure(
        &mut self,
        sample_type: SampleType,
        process: &Arc<Process>,
        head: &SampleHead,
        frames: &[Arc<Frame>],
    );

    fn add_event(&mut self, process: &Arc<Process>, event: TimedEvent);

    /// Adds a wait that goes on until `end_long_wait` is called with the same key.
    fn begin_long_wait(
        &mut self,
        key: u64,
        process: Arc<Process>,
        head: SampleHead,
        frames: Vec<Arc<Frame>>,
    );

    fn end_long_wait(&mut self, key: u64, time: i64);

    /// Adds losses and faults that belong to no one sample.
    fn count(&mut self, counts: &Counts);

    /// Marks a time in which the host was suspended, so that it is not taken for idle time.
    fn add_gap(&mut self, gap: Window);

    /// Tells that the system clock was set by this much. It must come right after a commit.
    fn step_clock(&mut self, millis: i64);

    /// Gives the time of the oldest sample that has been taken and is yet to be added.
    fn expect_from(&mut self, time: Option<i64>);

    /// Whether a commit should come early, because with this many more samples some would be refused.
    fn is_nearly_full(&self, more_rows: usize) -> bool;

    /// Whether the sources of frames are wanted soon, because later they could not be stored.
    fn wants_sources(&self) -> bool;

    /// Frees what memory it can.
    fn shed(&mut self);

    /// Publishes all that was added, as the record of the time up to `now`.
    fn commit(&mut self, now: i64, waiting: Vec<OnCommit>);

    /// Returns when everything is on disk. The watched time ends at the last commit, so commit
    /// first, with the time at which sampling stopped.
    fn finish(self: Box<Self>) -> anyhow::Result<()>;
}
