//! From addresses to names.

mod code_map;
mod kernel;
mod perf_map;

pub use code_map::{Code, CodeMap};
pub use kernel::{Kernel, kernel_symbols_are_visible};
pub use perf_map::{PerfMap, PerfMapState};
