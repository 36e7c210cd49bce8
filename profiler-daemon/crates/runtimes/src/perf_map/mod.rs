//! `/tmp/perf-PID.map`, in which a process lists its generated code, one `START SIZE NAME` a line.
//! All runtimes of a process share the one file, and each spells its own names.

mod checksums;
mod entries;
mod follower;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod reader;
mod state;
#[cfg(test)]
mod tests;

pub use follower::Follower;
pub use state::PerfMapState;
