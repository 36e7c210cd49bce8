//! What a thread spends its time on.

use crate::frame::{Frame, FrameKind};

/// The numbers are written to the store, and the BPF sampler uses the same ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum ThreadState {
    Running = 0,
    Sleeping = 1,
    Uninterruptible = 2,
    Runnable = 3,
}

const MODULE: &str = "state";

impl ThreadState {
    pub const WAITS: [Self; 3] = [Self::Sleeping, Self::Uninterruptible, Self::Runnable];

    /// These names are written to the store too.
    fn marker_name(self) -> &'static str {
        ["[running]", "[sleeping]", "[uninterruptible]", "[waiting for CPU]"][self as usize]
    }

    /// The leaf of every stack of a wait. A stack of CPU time has none.
    pub fn marker(self) -> Frame {
        Frame::new(FrameKind::Marker, self.marker_name(), MODULE, None)
    }

    pub fn of_leaf(leaf: &Frame) -> Self {
        let is_marker = leaf.kind == FrameKind::Marker && !leaf.is_type();
        let is_leaf = |state: &Self| is_marker && *leaf.name == *state.marker_name();
        Self::WAITS.into_iter().find(is_leaf).unwrap_or(Self::Running)
    }
}
