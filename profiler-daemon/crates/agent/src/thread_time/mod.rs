//! The time that threads spend off a CPU. `docs/thread-time.md` explains how it adds up.

mod accounts;
#[cfg(test)]
mod accounts_tests;
mod sleepers;
mod wait_stack;
mod waits;

pub use sleepers::{Sleeper, Sleepers};
pub use wait_stack::{Copied, Frames, WaitStack};
pub use waits::{Waits, unix_millis};
