//! Executables and libraries: their unwind rules and their names.

pub mod arch;
mod binary;
mod cache;
mod contents;
mod debug_file;
mod demangle;
mod dynamic;
mod elf;
mod functions;
mod go;
mod steps;
mod symbol_table;
#[cfg(test)]
mod tests;
pub mod unwind;

pub use binary::Binary;
pub use cache::{Binaries, Loaded, Loader};
pub use contents::{Contents, module_name};
pub use demangle::demangle;
pub use dynamic::Linkage;
pub use steps::Step;
pub use symbol_table::{SealedTable, Table, TableBuilder};
