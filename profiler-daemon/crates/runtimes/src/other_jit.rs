//! Generated code in a process with no runtime that we know. Its perf map is taken as it stands.

use model::{Frame, FrameKind};
use sys::Pending;

use crate::{
    frames::Frames,
    interface::{Resolved, Runtime, Site, by_frame_pointer},
    perf_map::PerfMapState,
};

pub struct OtherJit;

impl Runtime for OtherJit {
    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        let spell = |name: &str| Frame::new(FrameKind::Managed, name, "jit", None);
        Ok(Resolved {
            is_named: frames.push_code(site.listed, spell),
            next: by_frame_pointer(site.listed, site.position.address),
        })
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        perf_map.advice("make its runtime write /tmp/perf-PID.map")
    }
}
