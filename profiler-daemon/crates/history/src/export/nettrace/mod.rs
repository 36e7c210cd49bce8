//! A `.nettrace` of version 6 for PerfView, with the CPU samples and the events of many processes.
//!
//! The store keeps no event as the runtime sent it. `contents` reads a window, `events` makes the
//! runtime's events anew from that, `symbols` invents an address for each frame, and `blocks` is the
//! container. `docs/events.md` says how the result differs from a trace of the runtime's own.

mod blocks;
mod contents;
mod events;
mod symbols;
mod write;

pub use contents::Contents;
pub use write::write;
