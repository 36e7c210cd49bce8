//! History on disk: a folder of SQLite files, called partitions, one for each stretch of time.
//!
//! A partition holds blocks. A block has the samples of a few seconds as [`Row`]s of numbers, and
//! defines the processes, threads and stacks that are new in it. Each commit adds a small block.
//! About once a minute these are merged into a sealed block, which never changes. When the
//! partition ends it gets roll-ups: sums that spare most queries from reading each sample.
//!
//! ```text
//! agent ─► Recorder ─► Writer ─► data folder ─┬─► Reader ─► a Snapshot of each partition ─► query
//!                                             └─► Tail ─► a Batch of sealed blocks ─► shipping
//! ```
//!
//! `docs/storage.md` describes the format.

mod block;
mod chunk_list;
mod closed_partition;
#[cfg(test)]
mod collision_tests;
mod columns;
mod damage;
mod database;
#[cfg(test)]
mod deletion_tests;
mod dictionary;
mod event_removal;
#[cfg(test)]
mod event_tests;
#[cfg(test)]
mod fault_tests;
mod files;
mod finish;
mod flaw_classes;
mod folder;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod history;
mod interner;
#[cfg(test)]
mod location_tests;
mod long_waits;
mod names;
mod open_partition;
mod processes;
mod reader;
mod recorder;
mod regroup;
mod rollup;
mod snapshot;
mod source_index;
mod tail;
#[cfg(test)]
mod tests;
mod tree;
mod warnings;
mod writer;

pub use dictionary::Places;
pub use format::{CounterRecord, EventRecord, EventRecords, Row, without_suspends};
pub use history::{
    GroupBy, History, HostTime, LeafDetail, Overview, ScanRequest, SnapshotVisitor, StackDetail,
};
pub use reader::Reader;
pub use recorder::Recorder;
pub use snapshot::{Events, Snapshot};
pub use tail::{Batch, Position, SealedBlock, Tail, Unreadable, unread_samples};
pub use tree::Tree;
pub use writer::{Follower, Limits, Writer};
