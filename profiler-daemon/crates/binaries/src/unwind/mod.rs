//! Walks a copied stack. It is a pure function of registers, bytes and rules.

mod cursor;
mod frame_table;
mod input;
mod rule;
#[cfg(test)]
mod tests;
mod walk;

pub use frame_table::FrameTable;
pub use input::Input;
pub use rule::Rule;
pub use walk::{Next, Outcome, Position, unwind};

pub use crate::arch::{Address, RegisterRules, Saved};
