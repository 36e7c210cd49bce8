//! Generated code. Each runtime is one module behind `Runtime`.

mod jit;

pub use jit::Jit;

use crate::{
    process::{Mappings, ProcDir, Root},
    profile::{Counts, Frame, FrameKind, Reason},
    symbolize::{Code, PerfMap, PerfMapState},
    unwind::Rule,
};

pub trait Runtime {
    /// The frame for a name from a perf map or from the runtime itself.
    fn frame(&self, name: &str) -> Frame {
        Frame::new(FrameKind::Managed, name, "jit", None)
    }

    /// How to unwind generated code. `code` is the entry around `address`, if there is one.
    fn rule(&mut self, _code: Option<&Code>, _address: u64) -> Rule {
        Rule::FramePointer
    }

    /// The frame for an address in anonymous memory that has no name.
    fn unnamed(&self) -> Frame {
        Frame::unknown(FrameKind::Managed, Reason::NoJitName)
    }

    /// Told that a sample at `time` lacks a name. Says whether the runtime may yet give it.
    fn ask(&mut self, _time: u64) -> bool {
        false
    }

    /// What the user can do to get names or whole stacks, if anything is amiss.
    fn advice(&self, perf_map: PerfMapState) -> Option<String>;
}

/// Any other JIT compiler.
struct Unknown;

impl Runtime for Unknown {
    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        perf_map_advice(perf_map, "make its runtime write /tmp/perf-PID.map")
    }
}

fn perf_map_advice(state: PerfMapState, how_to_get_one: &str) -> Option<String> {
    let problem = match state {
        PerfMapState::Read => return None,
        PerfMapState::Missing => "it has no perf map",
        PerfMapState::NotAFile => "its perf map is not a regular file",
        PerfMapState::OtherOwner => "its perf map belongs to another user",
        PerfMapState::Stale => "its perf map was left by an earlier process",
        PerfMapState::Garbage => "its perf map is not in the form `START SIZE NAME`",
    };
    Some(format!("generated code has no names, because {problem}: {how_to_get_one}"))
}

/// How a running process's generated code would be named, or else what to do about it.
pub fn diagnose(
    folder: &ProcDir,
    root: &Root,
    _: &Mappings,
    ns_pid: u32,
    started: i64,
) -> Result<String, String> {
    let names = std::sync::Mutex::default();
    let state = PerfMap::new(ns_pid, started).refresh(
        root,
        &folder.status_numbers("Uid"),
        &names,
        &mut Counts::default(),
    );
    Unknown.advice(state).map_or_else(
        || Ok(format!("its perf map names {} functions", crate::workers::lock(&names).len())),
        Err,
    )
}
