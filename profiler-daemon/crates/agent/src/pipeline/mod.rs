//! Runs all stages from capture to the sink on one thread, for the daemon and for `record` alike.
//!
//! `event_loop` decides when to drain and to commit. `stages` takes each sample through `selector`
//! (is it wanted?), `walk` (its frames) and `output`. On the way a sample may have to wait: in
//! `pending` for a worker, or in `unnamed` for the names of generated code.

mod entered;
mod event_loop;
mod handle;
mod interpreted;
mod listened;
mod memory_pressure;
mod options;
mod output;
mod pending;
mod selector;
mod stack;
mod stages;
mod subject;
mod throttling;
mod unnamed;
mod walk;
mod young;

#[cfg(test)]
pub(crate) use event_loop::{EventLoop, Request};
pub use handle::{Pipeline, Remote};
#[cfg(test)]
pub(crate) use options::Environment;
pub use options::Options;
