//! Generated code that one rule unwinds, and that interpreted frames stand for.

use binaries::unwind::{Next, Rule};
use model::{Frame, FrameKind};
use sys::Pending;

use crate::{
    frames::Frames,
    interface::{Resolved, Runtime, Site},
    perf_map::PerfMapState,
};

pub struct FixedRule(pub Rule);

impl Runtime for FixedRule {
    fn resolve(&mut self, _: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        frames.push(Frame::new(FrameKind::Managed, "[compiled code]", "jit", None).into());
        Ok(Resolved { is_named: true, next: Next::Rule(self.0) })
    }

    fn uses_perf_map(&self) -> bool {
        false
    }

    fn advice(&self, _: PerfMapState) -> Option<String> {
        None
    }
}
