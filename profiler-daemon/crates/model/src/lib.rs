//! The plain data that the profiler's other crates pass to each other.
//!
//! A sample says that a [`Thread`] of a [`Process`] was in a stack of [`Frame`]s at some time. The
//! agent takes samples and hands them to a [`Sink`], which the store implements. Whenever a sample
//! is lost, cut short or left without a name, a [`Reason`] says why, and [`Counts`] adds those up.
//! A native frame also has a [`Location`], from which its inlined functions and its line follow.
//! A managed runtime can also report samples of another [`SampleType`], and [`TimedEvent`]s.
//!
//! A query picks samples with a [`Window`] of time and a [`Filter`], and holds their stacks as a
//! tree of [`Node`]s. If it cannot answer, it gives a [`Refusal`].
//!
//! This crate is not public API: it changes whenever the daemon needs it to.

mod event;
mod filter;
mod frame;
mod hash;
pub mod label;
mod location;
mod measure;
mod process;
mod reason;
mod refusal;
mod sink;
mod state;
mod text;
mod tree;
mod window;

pub use event::{
    Collection, Compilation, EventDetail, LONGEST_SPAN_MILLIS, Listening, Starvation, TimedEvent,
};
pub use filter::Filter;
pub use frame::{Frame, FrameKind, stack_hash, stack_sort_key};
pub use location::{Build, Line, Location, Source};
pub use measure::{EventKind, EventKinds, SampleType};
pub use process::{Labels, Process, Thread};
pub use reason::{Counts, Effect, Reason};
pub use refusal::Refusal;
pub use sink::{OnCommit, Progress, SampleHead, Sink, StoreWarning};
pub use state::ThreadState;
pub use text::{name_of, printable};
pub use tree::{Node, TreeBuilder};
pub use window::{Window, now};
