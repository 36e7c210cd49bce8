//! What queries ask of a store, whether it is a data folder or ClickHouse.

use anyhow::Result;
use model::{Counts, Filter, SampleType, Window};

use super::snapshot::{Events, Snapshot};

pub trait History: Send + Sync {
    /// Calls `visit` for each part of the window, oldest first, and returns warnings.
    fn scan(
        &self,
        request: &ScanRequest<'_>,
        visit: &mut SnapshotVisitor<'_>,
    ) -> Result<Vec<String>>;

    fn overview(&self) -> Result<Overview>;

    /// The shortest step of time that the store has sums for. A shorter one is much slower to query.
    fn cheap_step_millis(&self) -> i64 {
        1
    }

    /// How long samples take to arrive, if they come from other hosts.
    fn delay_millis(&self) -> Option<i64> {
        None
    }

    /// For a fleet: how long each host that matches the filter's labels was watched in `window`.
    fn host_times(&self, _window: Window, _filter: &Filter) -> Result<Vec<HostTime>> {
        Ok(vec![])
    }

    /// For a fleet: the name of each such host that has history after `since`, and where that ends.
    fn shipped_until(&self, _since: i64, _filter: &Filter) -> Result<Vec<(String, i64)>> {
        Ok(vec![])
    }
}

#[derive(Clone, Default)]
pub struct HostTime {
    pub name: String,
    pub watched_millis: u64,
    /// The part of that in which waits were recorded.
    pub wait_millis: u64,
    /// Whether a process that matches the filter ran there in the window.
    pub has_match: bool,
}

/// An outer error ends the scan. An inner one means that this part is damaged, and the scan goes on.
pub type SnapshotVisitor<'a> = dyn FnMut(&Snapshot) -> Result<Result<()>> + 'a;

/// What a query groups by, so that the store can answer from its coarsest sums. A store may give
/// more detail than is asked for.
#[derive(Clone, Copy)]
pub struct ScanRequest<'a> {
    pub window: Window,
    pub filter: &'a Filter,
    pub group_by: GroupBy,
    pub stacks: StackDetail,
    pub leaves: LeafDetail,
    /// Samples of this type, in place of those of thread time.
    pub sample_type: Option<SampleType>,
    pub events: Events,
    /// The length of the buckets of time that the query groups by. `None` means one for the window.
    pub step_millis: Option<i64>,
    /// Whether time off a CPU is wanted too.
    pub waits: bool,
    /// Whether samples are wanted at all. If not, the processes and the watched time are enough.
    pub rows: bool,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GroupBy {
    /// Processes with the same name and advice may be merged. If no stacks are wanted, they must
    /// have the same `app` label too.
    Programs,
    Processes,
    /// The processes of one host may be merged.
    Hosts,
    Threads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StackDetail {
    None,
    /// Stacks with the same thread state and the same flaws may be merged.
    Flaws,
    Whole,
}

/// How much is wanted of the place in its last function at which a sample was.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LeafDetail {
    None,
    /// Places with the same inlined functions may be merged, as far as the store knows those.
    Inlined,
    /// As `Address` where that takes little time, and otherwise as `Inlined`.
    AddressIfCheap,
    Address,
}

impl<'a> ScanRequest<'a> {
    /// The least that can be asked for.
    pub fn without_rows(window: Window, filter: &'a Filter) -> Self {
        Self {
            window,
            filter,
            group_by: GroupBy::Programs,
            stacks: StackDetail::None,
            leaves: LeafDetail::None,
            sample_type: None,
            events: Events::None,
            step_millis: None,
            waits: false,
            rows: false,
            is_cancelled: &|| false,
        }
    }

    pub fn ensure_not_cancelled(&self) -> Result<()> {
        anyhow::ensure!(!(self.is_cancelled)(), model::Refusal::Cancelled);
        Ok(())
    }
}

/// The totals of a whole store, for `profiler status`.
#[derive(Default)]
pub struct Overview {
    pub window: Option<Window>,
    pub bytes: u64,
    pub samples: u64,
    pub counts: Counts,
    pub warnings: Vec<String>,
}
