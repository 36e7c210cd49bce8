//! History on disk: a folder of SQLite files, one for each stretch of time. `docs/storage.md`
//! describes the format.

mod closed;
mod columns;
mod damage;
mod dictionary;
#[cfg(test)]
mod fault_tests;
mod format;
mod history;
mod interner;
mod long_waits;
mod partition;
mod reader;
mod recorder;
mod rollup;
mod snapshot;
mod tail;
#[cfg(test)]
mod tests;
mod writer;

pub use dictionary::Tree;
pub use format::{Row, Tally, without_suspends};
pub use history::{GroupBy, History, Overview, ScanRequest, SnapshotVisitor, StackDetail};
pub use reader::Reader;
pub use recorder::Recorder;
pub use snapshot::Snapshot;
pub use tail::{Batch, Position, SealedBlock, Tail, Unreadable, beyond};
pub use writer::{Follower, Limits, Writer};
