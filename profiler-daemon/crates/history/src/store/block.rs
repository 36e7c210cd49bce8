//! A block while it is in memory.

use model::Window;
use prost::Message;

use super::{
    format::{CounterRecords, EventRecords, Keys, Row},
    names::Names,
};

/// What one commit adds to a partition, or several merged.
#[derive(Default)]
pub struct Block {
    /// The time that the daemon was watching, widened to hold every row.
    pub window: Window,
    pub keys: Keys,
    pub stack_hashes: Vec<u64>,
    pub names: Names,
    pub counters: CounterRecords,
    pub rows: Vec<Row>,
    /// Samples of other types than thread time.
    pub measures: Vec<Row>,
    pub events: EventRecords,
}

impl Block {
    /// Its size on disk if nothing compressed.
    pub fn largest_size(&self) -> u64 {
        (self.keys.encoded_len()
            + self.names.largest_size()
            + self.events.encoded_len()
            + self.counters.encoded_len()
            + 8 * (self.rows.len() + self.measures.len() + self.stack_hashes.len())) as u64
    }

    pub fn samples(&self) -> u64 {
        self.rows.iter().map(|row| row.count).sum()
    }

    /// Sorts the rows, and adds up waits that share a stack and a stretch of time.
    pub fn sort_and_merge_rows(&mut self) {
        self.rows.sort_unstable();
        self.rows.dedup_by(|later, first| {
            let is_same = later.duration_ns > later.weight_ns
                && *first == Row { weight_ns: first.weight_ns, ..*later };
            if is_same {
                first.weight_ns += later.weight_ns;
            }
            is_same
        });
    }

    pub fn append(&mut self, later: Self) {
        self.window = if self.window == Window::default() {
            later.window
        } else {
            self.window.union(later.window)
        };
        self.keys.processes.extend(later.keys.processes);
        self.keys.threads.extend(later.keys.threads);
        self.keys.host.extend(later.keys.host);
        self.keys.builds.extend(later.keys.builds);
        self.keys.salt |= later.keys.salt;
        self.stack_hashes.extend(later.stack_hashes);
        self.keys.waits.extend(later.keys.waits);
        self.keys.wait_ends.extend(later.keys.wait_ends);
        self.keys.wait_period_ns = self.keys.wait_period_ns.max(later.keys.wait_period_ns);
        self.names.append(later.names);
        self.counters.entries.extend(later.counters.entries);
        self.rows.extend(later.rows);
        self.measures.extend(later.measures);
        self.events.entries.extend(later.events.entries);
    }
}
