//! From the kernel's records to named samples. Not public API.
//!
//! A [`Source`](input::Source) delivers [`Event`](input::Event)s in time order: samples, and the
//! side-band records that tell of forks, execs and mappings. In the daemon the source is
//! [`Capture`](capture::Capture), which owns the BPF programs and perf buffers.
//!
//! The [`Pipeline`](pipeline::Pipeline) applies side-band records to its table of processes, unwinds
//! and names each sample, and hands the result to a `model::Sink`. It is one thread, or a few on a
//! large host. It never blocks: a sample that needs a file or `/proc` is set aside until a worker
//! has read that.
//!
//! The source, the clock, `/proc` and the sink can all be replaced, and the tests in `replay` do so
//! to run the pipeline through exact sequences of events.

pub mod capture;
pub mod input;
mod kallsyms;
mod kernel_modules;
mod kernel_symbols;
pub mod pipeline;
pub mod process;
#[cfg(test)]
mod replay;
mod thread_time;

pub use kallsyms::kernel_symbols_are_visible;
