//! Inlined functions and source lines, from DWARF or from Go's tables.
//!
//! Debug information can take gigabytes and minutes to parse, and comes from untrusted files. So the
//! daemon never parses it. It starts its own executable again as a *helper*, which reads one file,
//! answers for a batch of addresses, and exits. The helper has a cap on its memory and CPU time, and
//! if it crashes, only that batch goes without.

mod dwarf;
mod go_lines;
mod helper;
mod launch;
mod messages;
mod sandbox;

#[cfg(any(test, fuzzing))]
pub(crate) use go_lines::GoLines;
pub use helper::run_if_helper;
pub use launch::{Answer, Query, ask_helper};
