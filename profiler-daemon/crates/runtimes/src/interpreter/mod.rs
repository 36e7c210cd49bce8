//! What the runtimes share whose frames are not on the native stack.
//!
//! A [`Language`] knows one interpreter's layout, and writes a program for the machine in
//! `profiler_common::walk`. The sampler runs that at each sample, and sends *notes* on the frames. A
//! [`Driver`] names those, and puts them in place of the interpreter's own native frames:
//!
//! ```text
//! Language ─► Assembler ─► Walk ─► the sampler ─► notes ─► Driver ─► merge ─► one stack
//! ```

mod assembler;
mod driver;
#[cfg(fuzzing)]
pub mod fuzz;
#[cfg(test)]
pub mod garbage;
mod language;
mod layout;
mod merge;
mod names;
mod notes;
mod opening;
mod thread_local;
mod walk;

pub use assembler::{ADDRESS, Assembler, HINT, Register, Witness, ZERO};
pub use driver::{Driver, Interpreter, NativeStack, StartInterpreter};
pub use language::{Code, CodeKey, Language, Role, Spelling, frame};
pub use layout::Layout;
pub use merge::Piece;
pub use thread_local::ThreadLocal;
pub use walk::Walk;
