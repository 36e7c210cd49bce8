//! Reads .NET's frames from its memory, and unwinds them by its own unwind data.
//!
//! ```text
//! address ─► range section ─┬─► code heap ─► code header ────────┬─► MethodDesc ─► metadata ─► name
//!                           └─► ReadyToRun image ─► entry point ─┘                 portable PDB ─► line
//! ```

mod bounds;
mod code;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod image;
mod layout;
mod metadata;
mod methods;
mod pdb;
mod sections;
mod signature;
mod walk;

pub use layout::{major_version, runtime_exports};
pub use walk::Clr;
