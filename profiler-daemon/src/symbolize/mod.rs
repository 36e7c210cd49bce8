//! From addresses to names.

mod code_map;
mod demangle;
mod kernel;
mod perf_map;
mod table;

pub use code_map::{Code, CodeMap};
pub use demangle::demangle;
pub use kernel::{Kernel, kernel_symbols_are_visible};
pub use perf_map::{PerfMap, PerfMapState};
pub use table::{SealedTable, Table, TableBuilder};
