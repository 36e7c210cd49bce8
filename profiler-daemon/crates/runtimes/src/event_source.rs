//! How a runtime reports what the sampler cannot see: collections, allocations, throws and locks.

use std::{ops::Range, sync::Arc};

use model::{Counts, EventDetail, Frame, SampleHead, SampleType};

/// Times are on the clock of samples.
pub enum Report {
    Measure(Measure),
    Event { time: u64, duration_ns: u64, ns_tid: u32, detail: EventDetail },
}

/// Some events of one thread with one stack, added up.
#[derive(Clone)]
pub struct Measure {
    pub sample_type: SampleType,
    pub time: u64,
    /// In the type's unit.
    pub value: u64,
    pub thread: ThreadIds,
    /// Return addresses in generated code, innermost first.
    pub stack: Arc<[u64]>,
    pub is_cut: bool,
    /// What was allocated or thrown, or else empty.
    pub type_name: Arc<str>,
}

#[derive(Clone, Copy, Default)]
pub struct ThreadIds {
    /// Zero if the thread had ended before it was looked up.
    pub tid: u32,
    pub ns_tid: u32,
    pub name: [u8; 16],
}

/// The events of one process. No method may block. Frames start at the leaf.
pub trait EventSource {
    /// What has come since the last call. The process was sampled first and last at the ends of `sampled`.
    fn take(&mut self, now: u64, sampled: Range<u64>, counts: &mut Counts) -> Vec<Report>;

    /// Asks for the last reports, and says whether they are still to come.
    fn finish(&mut self) -> bool;

    /// Whether the events that `collector` needs for this CPU sample have yet to come.
    fn awaits_events(&self, time: u64, frames: &[Arc<Frame>]) -> bool;

    /// If a CPU sample was in the garbage collector: a frame that says so, and its place.
    fn collector(
        &self,
        time: u64,
        head: &SampleHead,
        frames: &[Arc<Frame>],
    ) -> Option<(usize, Arc<Frame>)>;

    /// Whether a frame at the top of an event's stack only delivers the event.
    fn is_plumbing(&self, frame: &Frame) -> bool;
}
