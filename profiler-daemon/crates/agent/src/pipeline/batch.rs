//! Events on their way to another shard's thread.

use std::ops::Range;

use profiler_common::SampleHeader;

use crate::input::{Event, Sample};

/// A batch of this size is still in the processor's cache when it is read.
const FULL_BYTES: usize = 128 << 10;

enum Entry {
    /// With where its two chains, its other stack, its notes and its stack are among the bytes.
    Sample(SampleHeader, [Range<usize>; 5]),
    Other(Event<'static>),
}

/// The samples share one buffer, which is used again, so that a copy allocates nothing.
#[derive(Default)]
pub struct Batch {
    entries: Vec<Entry>,
    bytes: Vec<u8>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() + size_of_val(&self.entries[..]) >= FULL_BYTES
    }

    pub fn add(&mut self, event: Event<'_>) {
        let entry = match event {
            Event::Sample(sample) => {
                let Sample { header, kernel_chain, user_chain, other_stack, notes, stack } = sample;
                let (kernel, user) = (kernel_chain.as_flattened(), user_chain.as_flattened());
                let parts = [kernel, user, other_stack, notes, stack].map(|part| {
                    self.bytes.extend_from_slice(part);
                    self.bytes.len() - part.len()..self.bytes.len()
                });
                Entry::Sample(*header, parts)
            }
            Event::Sideband(record) => Entry::Other(Event::Sideband(record)),
            Event::Sleeper(sample) => Entry::Other(Event::Sleeper(sample)),
            Event::WaitEnd(end, coverage) => Entry::Other(Event::WaitEnd(end, coverage)),
            Event::WaitTotals(totals, time) => Entry::Other(Event::WaitTotals(totals, time)),
            Event::ThreadExit(totals) => Entry::Other(Event::ThreadExit(totals)),
            Event::FullSweep(time) => Entry::Other(Event::FullSweep(time)),
        };
        self.entries.push(entry);
    }

    /// Leaves the batch empty.
    pub fn deliver(&mut self, mut handle: impl FnMut(Event<'_>)) {
        for entry in self.entries.drain(..) {
            match entry {
                Entry::Other(event) => handle(event),
                Entry::Sample(ref header, parts) => {
                    let [kernel, user, other_stack, notes, stack] = parts.map(|it| &self.bytes[it]);
                    handle(Event::Sample(Sample {
                        header,
                        kernel_chain: kernel.as_chunks().0,
                        user_chain: user.as_chunks().0,
                        other_stack,
                        notes,
                        stack,
                    }));
                }
            }
        }
        self.bytes.clear();
    }
}
