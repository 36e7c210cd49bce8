//! Runs all stages from capture to the sink, for the daemon and for `record` alike.
//!
//! `event_loop` decides when to drain and to commit. `stages` takes each sample through `selector`
//! (is it wanted?), `walk` (its frames) and `output`. On the way a sample may have to wait: in
//! `pending` for a worker, or in `unnamed` for the names of generated code. On a large host,
//! `shards` runs several sets of stages side by side.

mod batch;
mod entered;
mod event_loop;
mod frequent;
mod handle;
mod interpreted;
mod listened;
mod memory_pressure;
mod options;
mod output;
mod pending;
mod selector;
mod shard_sink;
mod shards;
mod shared;
mod stack;
mod stages;
mod subject;
mod throttling;
mod unnamed;
mod walk;
mod young;

pub use event_loop::{EventLoop, Request};
pub use handle::{Pipeline, Remote};
pub use options::{Environment, Options};
