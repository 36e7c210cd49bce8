//! How much work one sample may cause. A process chooses its own tables and its own stack, and could
//! otherwise keep the pipeline busy for seconds with each sample.

use std::cell::Cell;

/// A unit is about the time that one byte of an unwind table takes, so this is about a millisecond.
const UNITS: usize = 400_000;

pub struct WorkBudget {
    left: Cell<usize>,
}

impl Default for WorkBudget {
    fn default() -> Self {
        Self { left: UNITS.into() }
    }
}

impl WorkBudget {
    /// For work that has been done. What it found is cached, so the next sample gets further.
    pub fn charge(&self, units: usize) {
        self.left.set(self.left.get().saturating_sub(units));
    }

    pub fn is_spent(&self) -> bool {
        self.left.get() == 0
    }
}
