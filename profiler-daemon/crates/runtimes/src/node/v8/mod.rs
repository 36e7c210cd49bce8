//! Reads V8's frames from its memory.
//!
//! A frame holds its closure, which any collection may move. So a frame is known by its code: the
//! bytecode that it points to, or the machine code at its address. Those move only in a full
//! collection. The closure then serves as a witness that nothing else has taken that place.

mod code;
mod functions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod layout;
mod positions;
mod strings;
mod walk;

pub use walk::V8;
