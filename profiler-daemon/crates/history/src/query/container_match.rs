//! Resolves a container or pod filter that is ambiguous.
//!
//! `--container db` matches a container named `db`, and also one whose id starts with `db`. Which was
//! meant is known only once all the window's processes have been seen, so a query collects them
//! here, and runs again if its first reading of the filter was wrong.

use anyhow::Result;
use foldhash::HashMap;
use model::Process;

use super::selection::Selection;
use crate::store::Snapshot;

#[derive(Default)]
pub struct ContainerMatch {
    /// By process id. The filter has not been applied to these.
    processes: HashMap<u64, Seen>,
}

struct Seen {
    process: Process,
    was_sampled: bool,
}

impl ContainerMatch {
    /// `was_sampled` says, for each process of the snapshot, whether it has samples in the window.
    pub fn add(&mut self, selection: &Selection, snapshot: &Snapshot, was_sampled: &[bool]) {
        if !selection.filter.uses_inner_ids() || snapshot.is_filtered {
            return;
        }
        for (process, &was_sampled) in snapshot.processes.iter().zip(was_sampled) {
            let new = || Seen { process: process.clone(), was_sampled };
            self.processes.entry(process.id).or_insert_with(new).was_sampled |= was_sampled;
        }
    }

    /// The selection to run instead, if this one took a container's name for the start of an id.
    pub fn correction(&self, selection: &Selection) -> Result<Option<Selection>> {
        let all = self.processes.values().map(|seen| &seen.process);
        let sampled = self.processes.values().filter(|seen| seen.was_sampled);
        let filter = selection.filter.without_doubt(all, sampled.map(|seen| &seen.process))?;
        Ok((filter != selection.filter).then(|| Selection { filter, ..selection.clone() }))
    }
}
