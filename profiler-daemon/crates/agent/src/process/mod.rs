//! What each process is: its identity, its labels, its mappings and the way to its files.

mod app;
mod cgroup;
mod container_names;
mod inspect;
mod mapped_file;
mod mappings;
mod sampled;
mod table;

use binaries::Binaries;
pub use inspect::Inspector;
pub use mapped_file::{Access, MappedFile};
pub use mappings::{Backing, Mapping, Mappings};
use model::Counts;
pub use sampled::Sampled;
use sys::{Clock, Workers};
pub use table::{Process, Shared, Table};

use crate::runtime::{Attach, Contacts};

/// What all processes share.
pub struct Services {
    pub workers: Workers,
    pub binaries: Binaries,
    pub inspector: Inspector,
    pub clock: Clock,
    pub attach: Attach,
    pub contacts: Contacts,
    /// Faults that belong to no one sample.
    pub counts: Counts,
}

impl Services {
    /// Says whether a binary was dropped.
    pub fn sweep(&mut self) -> bool {
        self.workers.sweep();
        self.inspector.sweep();
        self.binaries.sweep()
    }
}
