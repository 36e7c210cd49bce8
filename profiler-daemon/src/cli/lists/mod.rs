//! `profiler top` and `profiler ps`, and the rows that they share with `diff` and `watch`.

mod calls;
mod ps;
mod rows;
mod top;

pub use ps::{PsArguments, process_json, ps};
pub use rows::{function_json, in_unit, print_functions};
pub use top::{TopArguments, top};
