//! Puts the lines of one read of a perf map into a code map.
//!
//! The file has no times. All that is known of a new line is that it was written after the last read
//! and by the file's time of modification. So if it reuses an address, a sample from between those
//! two times gets neither the old name nor the new.

use std::{collections::BTreeMap, ops::Range};

use crate::code_map::{CodeMap, Handover};

/// Past this many, every further line of the read is taken to reuse an address.
const MAX_REUSED_RANGES: usize = 100_000;

pub struct Entries {
    handover: Handover,
    /// The start and end of the code that this read has replaced. The ranges do not overlap.
    reused: BTreeMap<u64, u64>,
}

impl Entries {
    pub fn new(handover: Handover) -> Self {
        Self { handover, reused: BTreeMap::new() }
    }

    /// Returns how many names were dropped for lack of room.
    pub fn add(&mut self, names: &mut CodeMap, addresses: Range<u64>, name: &str) -> u64 {
        for old in names.overlapping(addresses.clone()) {
            if (old.start..old.end, &*old.name) != (addresses.clone(), name) {
                self.note_reuse(old.start..old.end);
            }
        }
        let is_reuse = self.last_reused_in(&addresses).is_some();
        let new_since = if is_reuse { self.handover.new_since } else { 0 };
        let handover = Handover { new_since, ..self.handover };
        names.insert(addresses.start, addresses.end - addresses.start, name, handover)
    }

    fn last_reused_in(&self, addresses: &Range<u64>) -> Option<Range<u64>> {
        let (&start, &end) = self.reused.range(..addresses.end).next_back()?;
        (end > addresses.start).then_some(start..end)
    }

    fn note_reuse(&mut self, mut addresses: Range<u64>) {
        if self.reused.len() >= MAX_REUSED_RANGES {
            addresses = 0..u64::MAX;
        }
        while let Some(known) = self.last_reused_in(&addresses) {
            if known.start <= addresses.start && addresses.end <= known.end {
                return;
            }
            self.reused.remove(&known.start);
            addresses = addresses.start.min(known.start)..addresses.end.max(known.end);
        }
        self.reused.insert(addresses.start, addresses.end);
    }
}
