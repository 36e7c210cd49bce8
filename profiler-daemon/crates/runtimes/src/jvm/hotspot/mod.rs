//! Reads HotSpot's frames from its memory, by the layout that it describes itself.

mod blobs;
mod code_heaps;
mod compiled;
mod compressed;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod interpreter;
mod layout;
mod methods;
mod scopes;
mod tables;
mod unloading;
mod walk;

pub use walk::Hotspot;
