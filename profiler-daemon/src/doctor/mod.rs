//! Finds out what keeps the profiler from making a good profile here, and says how to fix it.
//!
//! Each check tries the real operation where it can, and gives a `Check`.

mod check;
mod confinement;
mod host;
mod privileges;
mod process;

pub use check::Verdict;
pub use host::{blockers, host, shortcomings};
pub use process::process;
