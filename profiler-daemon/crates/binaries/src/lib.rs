//! From a file's bytes to unwind rules and names. It knows nothing of processes. Not public API.
//!
//! A worker has the [`Loader`] read a file into [`Contents`]: copies of its unwind tables and its
//! symbols. On the pipeline's thread, [`Binaries`] turns that into a [`Binary`], which all processes
//! that run the file share. A binary gives the [`AddressInfo`] of an address, which is its frame and
//! the rule that leads to its caller, and remembers it. Where the tables have no rule, it derives one
//! from the instructions.
//!
//! [`unwind`] walks a copied stack by such rules, [`sources`] finds inlined functions and lines, and
//! [`arch`] has all that depends on the processor.

mod address_cache;
pub mod arch;
mod binaries;
mod binary;
mod code_cache;
mod compression;
mod contents;
mod debug_file;
mod demangle;
mod dynamic;
mod elf;
mod exports;
mod file_id;
mod functions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod go;
mod loader;
mod pclntab;
mod sectionless;
pub mod sources;
mod symbol_table;
#[cfg(test)]
mod tests;
pub mod unwind;
mod work_budget;

pub use address_cache::AddressInfo;
pub use binaries::Binaries;
pub use binary::{Binary, CodeMiss};
pub use code_cache::{CodeRequest, CodeWindow};
pub use contents::{Contents, module_name};
pub use debug_file::DebugFileCheck;
pub use demangle::demangle;
pub use dynamic::Linkage;
pub use elf::read_identity;
pub use exports::Exports;
pub use file_id::FileId;
pub use loader::{Loaded, LoadedFile, Loader, SourceFile};
pub use symbol_table::{SealedTable, Table, TableBuilder};
pub use work_budget::WorkBudget;
