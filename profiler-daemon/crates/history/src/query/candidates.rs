//! The processes that a container or pod in a filter could mean, whatever its other fields say.

use anyhow::Result;
use foldhash::HashMap;
use model::Process;

use super::Selection;
use crate::store::Snapshot;

/// Each with whether it was sampled in the window.
#[derive(Default)]
pub struct Candidates(HashMap<u64, (Process, bool)>);

impl Candidates {
    pub fn add(&mut self, selection: &Selection, snapshot: &Snapshot, is_active: Vec<bool>) {
        if selection.filter.uses_inner_ids() && !snapshot.is_filtered {
            for (process, is_active) in snapshot.processes.iter().zip(is_active) {
                self.0.entry(process.id).or_insert_with(|| (process.clone(), false)).1 |= is_active;
            }
        }
    }

    /// Another selection, if this one took the name of a container for the start of another's id.
    pub fn correction(&self, selection: &Selection) -> Result<Option<Selection>> {
        let active = self.0.values().filter(|it| it.1).map(|it| &it.0);
        let filter = selection.filter.without_doubt(self.0.values().map(|it| &it.0), active)?;
        Ok((filter != selection.filter).then(|| Selection { filter, ..selection.clone() }))
    }
}
