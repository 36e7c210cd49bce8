//! What the writer has to tell `profiler status` and queries.

use std::{collections::VecDeque, path::Path};

use model::{StoreWarning, Window};

/// Only this many of the latest deletions are reported.
const MAX_DELETIONS: usize = 4;

#[derive(Default)]
pub struct Warnings {
    /// Why writing fails, until it works again.
    pub failure: Option<anyhow::Error>,
    deletions: VecDeque<StoreWarning>,
    /// The end of the latest partition that was deleted to make room on a full disk.
    deleted_early_until: Option<i64>,
}

impl Warnings {
    /// Someone else deleted `path`, a file of the open partition, which covered `window`.
    pub fn add_deletion(&mut self, path: &Path, window: Window) {
        let text = format!(
            "{} was deleted or replaced while it was being written, so history from {window} may be missing",
            path.display()
        );
        tracing::error!("{text}; starting a new partition");
        if self.deletions.len() == MAX_DELETIONS {
            self.deletions.pop_front();
        }
        self.deletions.push_back(StoreWarning { window, text });
    }

    pub fn add_early_deletion(&mut self, path: &Path, ends: i64) {
        tracing::warn!("the disk is full, so {} is deleted early", path.display());
        self.deleted_early_until = self.deleted_early_until.max(Some(ends));
    }

    /// Leaves out those about history before `oldest`, which retention would have deleted by now.
    pub fn list(&self, oldest: i64) -> Vec<StoreWarning> {
        let mut warnings = Vec::from(self.deletions.clone());
        if let Some(to) = self.deleted_early_until {
            let text = "the oldest history was deleted early, because the disk was full".into();
            warnings.push(StoreWarning { window: Window { from: 0, to }, text });
        }
        if let Some(failure) = &self.failure {
            let text = format!("{failure:#}; samples are lost until that works again");
            warnings.push(StoreWarning { window: Window::ALL, text });
        }
        warnings.retain(|warning| warning.window.to >= oldest);
        warnings
    }
}
