//! History on disk: a folder of SQLite files, one for each stretch of time. `docs/storage.md`
//! describes the format.

mod columns;
mod format;
mod interner;
mod long_waits;
mod partition;
mod reader;
mod recorder;
mod rollup;
mod snapshot;
#[cfg(test)]
mod tests;
mod writer;

pub use format::Row;
pub use reader::Reader;
pub use recorder::{Progress, Recorder, SampleHead};
pub use snapshot::{Detail, Snapshot, Tree};
pub use writer::{Limits, Writer};
