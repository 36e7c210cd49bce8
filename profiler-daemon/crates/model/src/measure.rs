//! What is recorded besides thread time: samples of other types, and timed events.

use std::collections::BTreeMap;

/// What a sample's value measures. The numbers are stored, and come after those of `ThreadState`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleType {
    /// Bytes that were allocated.
    Allocation = 16,
    /// Exceptions that were thrown.
    Exception = 17,
    /// Nanoseconds spent waiting for a lock.
    Lock = 18,
}

/// Something that happened in a process and has no stack, such as a pause for garbage collection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimedEvent {
    /// Unix milliseconds.
    pub time: i64,
    pub duration_ns: u64,
    pub name: String,
    /// The name of each says its unit, as `heap_bytes` does.
    pub values: BTreeMap<String, i64>,
}
