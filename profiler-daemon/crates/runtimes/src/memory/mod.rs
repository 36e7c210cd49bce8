//! What the runtimes share that are read from the process's memory.
//!
//! A [`Reader`] knows one runtime's layout. It runs on a worker, where it may block, and makes a
//! [`Step`] of each frame. A [`Walker`] is its counterpart on the pipeline's thread: it hands the
//! worker a sample's stack, and has the answers ready when that sample is unwound again.

mod cache;
mod function;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod library;
mod reader;
mod view;
mod walker;
mod worker;

pub use cache::Cache;
pub use function::{Function, unknown_frame};
pub use library::{find_exports, name_starts_with};
pub use reader::{FrameList, Reader, Sample, Step};
pub use view::Memory;
pub use walker::Walker;
