//! What each process is: its identity, its labels, its mappings and the way to its files.
//!
//! The [`Table`] holds a [`Process`] for each PID, and applies side-band records to it. What those
//! do not say, [`Inspections`] has an [`Inspector`] read from `/proc`. [`Files`] loads the binary
//! behind a [`Mapping`], and has its code and its source lines read when they are needed.

mod code_reads;
mod debug_files;
mod entry;
mod examine;
mod file_locator;
mod files;
mod held_file;
mod inspections;
mod inspector;
mod labels;
mod mapped_file;
mod mappings;
mod record_log;
mod sampled;
mod shared_loads;
mod shared_map;
mod source_lookups;
mod source_schedule;
mod startup_files;
mod table;

pub(crate) use entry::{Process, SharedProcess};
pub use examine::{Examination, examine};
pub(crate) use files::{Files, Outcome};
pub(crate) use inspections::Inspections;
pub use inspector::Inspector;
#[cfg(fuzzing)]
pub use labels::fuzz as fuzz_labels;
pub use labels::{LabelSources, Lookup, Pod, PodName, PodSource, kept_labels, label_entry};
pub(crate) use mapped_file::MappedFile;
#[cfg(test)]
pub(crate) use mapped_file::series_of;
pub(crate) use mappings::{Backing, Mapping, Mappings};
pub(crate) use record_log::RecordLog;
pub(crate) use sampled::Sampled;
pub(crate) use table::Table;
