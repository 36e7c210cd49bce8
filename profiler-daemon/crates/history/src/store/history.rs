//! What queries ask of a store, be it a data folder or a fleet's.

use anyhow::Result;
use model::{Counts, Filter, Window};

use super::Snapshot;

pub trait History: Send + Sync {
    /// Calls `visit` for each part of the window, oldest first, and returns warnings. The outer error
    /// of `visit` ends the scan, and its inner one means that the part is damaged.
    fn scan(&self, need: &ScanRequest<'_>, visit: &mut SnapshotVisitor<'_>) -> Result<Vec<String>>;

    fn overview(&self) -> Result<Overview>;

    /// Times that are closer than this are much dearer to tell apart.
    fn cheap_step_millis(&self) -> i64 {
        1
    }

    /// How long samples take to arrive, if they come from other hosts.
    fn delay_millis(&self) -> Option<i64> {
        None
    }
}

pub type SnapshotVisitor<'a> = dyn FnMut(&Snapshot) -> Result<Result<()>> + 'a;

/// What must be told apart in the rows. A store may add up the rest, or give more.
#[derive(Clone, Copy)]
pub struct ScanRequest<'a> {
    pub window: Window,
    pub filter: &'a Filter,
    pub group_by: GroupBy,
    pub stacks: StackDetail,
    /// Times within one multiple of this are the same. With `None`, all are.
    pub step_millis: Option<i64>,
    pub waits: bool,
    /// If not, the processes and the time that was watched will do.
    pub rows: bool,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GroupBy {
    /// One process may stand for all with its name and advice and, unless stacks are needed, its app.
    Programs,
    Processes,
    /// Anything with the label `host` will do.
    Hosts,
    Threads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StackDetail {
    None,
    /// One stack may stand for all with its state and flaws.
    Flaws,
    Whole,
}

impl<'a> ScanRequest<'a> {
    /// The least that can be asked for.
    pub fn without_rows(window: Window, filter: &'a Filter) -> Self {
        Self {
            window,
            filter,
            group_by: GroupBy::Programs,
            stacks: StackDetail::None,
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

#[derive(Default)]
pub struct Overview {
    pub window: Option<Window>,
    pub bytes: u64,
    pub samples: u64,
    pub counts: Counts,
    pub warnings: Vec<String>,
}
