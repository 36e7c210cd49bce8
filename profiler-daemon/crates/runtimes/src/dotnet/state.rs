//! What is known of one .NET process, and when it is next asked for a rundown.

use std::ops::Range;

use foldhash::HashSet;
use model::Counts;
use sys::SECOND;

use super::methods::Heaps;
use crate::interface::UnnamedCode;

/// Rundowns are at least this far apart, and at least 20 times as far as one takes.
const SHORTEST_INTERVAL: u64 = 2 * SECOND;
/// Each rundown that finds no missing name doubles the interval, up to this.
const LONGEST_INTERVAL: u64 = 300 * SECOND;
/// So many samples without a name mean new code, and cut the interval back.
const MANY_MISSES: usize = 32;
const MAX_ADDRESSES: usize = 20_000;

pub type Addresses = HashSet<u64>;

#[derive(PartialEq, Eq)]
pub enum Phase {
    Starting,
    Attached,
    /// With the reason.
    Unreachable(String),
    Ended,
}

/// What the pipeline and the thread tell each other. Times are on the clock of samples.
pub struct SessionState {
    pub phase: Phase,
    pub counts: Counts,
    /// The stretch of time for which every compiled method is known.
    pub all_code_known: Option<Range<u64>>,
    /// The process frees code, so before this time it may have had methods that we never heard of.
    pub doubtful_until: u64,
    /// Where later samples have found stubs, and so no such method can have been.
    pub stub_heaps: Heaps,
    /// While a rundown is taken: since when the live trace has not been read.
    pub unread_since: Option<u64>,
    /// When the last finished rundown began.
    pub last_rundown: u64,
    /// If not, code that it left out may be a method, and cannot be called a stub.
    pub was_rundown_whole: bool,
    /// Addresses that even a rundown did not name.
    pub nameless: Addresses,
    missed: Addresses,
    /// How many samples have lacked a name since the last rundown, and the time of the latest.
    miss_count: usize,
    last_miss: u64,
    earliest_rundown: u64,
    backoff: u64,
}

impl SessionState {
    pub fn new(earliest_rundown: u64) -> Self {
        Self {
            phase: Phase::Starting,
            counts: Counts::default(),
            all_code_known: None,
            doubtful_until: 0,
            stub_heaps: Heaps::default(),
            unread_since: None,
            last_rundown: 0,
            was_rundown_whole: false,
            nameless: Addresses::default(),
            missed: Addresses::default(),
            earliest_rundown,
            miss_count: 0,
            last_miss: 0,
            backoff: 0,
        }
    }

    pub fn next_rundown(&self) -> u64 {
        self.earliest_rundown + if self.miss_count < MANY_MISSES { self.backoff } else { 0 }
    }

    /// Sampling has stopped, so the rundown that is needed is the last, and need not wait its turn.
    /// Says whether it would have.
    pub fn hurry(&mut self) -> bool {
        self.backoff = 0;
        std::mem::take(&mut self.earliest_rundown) > 0
    }

    pub fn is_doubtful(&self, code: &UnnamedCode) -> bool {
        code.time < self.doubtful_until && !self.stub_heaps.contains(code.address)
    }

    /// Says whether this brings the next rundown nearer.
    pub fn note_miss(&mut self, code: &UnnamedCode) -> bool {
        if self.missed.len() < MAX_ADDRESSES {
            self.missed.insert(code.address);
        }
        // A waiting sample asks again and again, in order.
        if code.time <= self.last_miss {
            return false;
        }
        self.last_miss = code.time;
        self.miss_count += 1;
        [1, MANY_MISSES].contains(&self.miss_count)
    }

    pub fn has_misses(&self) -> bool {
        !self.missed.is_empty()
    }

    pub fn take_misses(&mut self) -> Addresses {
        std::mem::take(&mut self.missed)
    }

    /// After a rundown that ran `during` this time, and left `unnamed` without names.
    pub fn schedule_after(&mut self, during: Range<u64>, was_of_use: bool, unnamed: Addresses) {
        self.backoff = if was_of_use {
            0
        } else {
            (2 * self.backoff).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
        };
        self.last_rundown = during.start;
        self.earliest_rundown =
            during.end + SHORTEST_INTERVAL.max(20 * (during.end - during.start));
        if self.nameless.len() > MAX_ADDRESSES {
            self.nameless.clear();
        }
        self.nameless.extend(unnamed);
        // Samples that still lack a name ask again.
        self.missed.clear();
        self.miss_count = 0;
        self.last_miss = 0;
    }
}
