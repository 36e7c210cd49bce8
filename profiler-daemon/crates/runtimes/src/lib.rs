//! One module for each language runtime, behind one interface. Not public API.
//!
//! A [`RuntimeKind`] recognises its runtime by a file that a process maps, and the [`Registry`]
//! lists all the kinds. For each process in which it is found, a kind starts a [`Runtime`].
//!
//! A process can hold several runtimes, and [`ProcessRuntimes`] keeps them. While the agent unwinds
//! a stack, it offers each frame to them as a [`Site`]. The runtime that is surest of the frame
//! claims it, and answers with any number of named frames and with the way to the caller.
//!
//! A kind whose frames are not on the native stack also starts an [`Interpreter`], which merges them
//! with the native ones once those are unwound.
//!
//! A kind that can report collections, allocations and the like starts an [`EventSource`] too.
//!
//! All this happens on the pipeline's thread, which must not block. A runtime that needs a file or
//! the process's memory asks its [`Target`] for a job, and the sample waits until that has run.
//! `docs/contributing.md` says how to add a runtime.

mod app;
mod attach;
mod code_map;
mod dotnet;
mod event_source;
mod fixed_rule;
mod frames;
mod go;
mod interface;
mod interpreter;
mod jvm;
mod kind;
mod memory;
mod name_budget;
mod node;
mod other_jit;
mod perf_map;
mod perl;
mod php;
mod process;
mod python;
mod registry;
mod ruby;
mod socket;
mod target;

#[cfg(any(test, fuzzing))]
pub mod fuzz {
    //! Targets for `cargo xtask fuzz`. No input may make one panic, hang or take much memory.

    pub use crate::{
        dotnet::fuzz::{assembly, clr, nettrace},
        perf_map::fuzz::perf_map,
    };
    #[cfg(fuzzing)]
    pub use crate::{
        jvm::fuzz::hotspot, node::fuzz::v8, perl::fuzz as perl, php::fuzz as php,
        python::fuzz as python, ruby::fuzz as ruby,
    };
}

pub use attach::Attach;
pub use code_map::{Code, CodeMap, Handover};
pub use event_source::{EventSource, Measure, Report};
pub use frames::Frames;
pub use interface::{CodeKind, Interest, Leaf, Resolved, Runtime, Site, UnnamedCode};
pub use interpreter::{Interpreter, NativeStack, Piece, Walk};
pub use kind::{Module, RuntimeKind};
pub use perf_map::PerfMapState;
pub use process::ProcessRuntimes;
pub use registry::{KindSet, Registry};
pub use target::{Host, Sessions, Target};
