//! What is known of one .NET process, and when it is next asked for a rundown.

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
pub struct Shared {
    pub phase: Phase,
    pub counts: Counts,
    /// The stretch of time for which every compiled method is known.
    pub knows_all_code: Option<(u64, u64)>,
    /// The process frees code, so before this time it may have had methods that we never heard of.
    pub doubtful_until: u64,
    /// Where later samples have found stubs, and so no such method can have been.
    pub stub_heaps: Heaps,
    /// When the last finished rundown began.
    pub last_rundown: u64,
    /// Otherwise a method that it left out may be more than a stub.
    pub was_rundown_whole: bool,
    /// Addresses that even a rundown did not name.
    pub nameless: Addresses,
    missed: Addresses,
    /// How many samples have lacked a name since the last rundown, and the time of the latest.
    missing_samples: (usize, u64),
    earliest_rundown: u64,
    backoff: u64,
}

impl Shared {
    pub fn new(earliest_rundown: u64) -> Self {
        let (counts, stub_heaps, nameless, missed) = Default::default();
        Self {
            phase: Phase::Starting,
            counts,
            knows_all_code: None,
            doubtful_until: 0,
            stub_heaps,
            last_rundown: 0,
            was_rundown_whole: false,
            nameless,
            missed,
            earliest_rundown,
            missing_samples: (0, 0),
            backoff: 0,
        }
    }

    pub fn next_rundown(&self) -> u64 {
        self.earliest_rundown + if self.missing_samples.0 < MANY_MISSES { self.backoff } else { 0 }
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
        let (count, latest) = self.missing_samples;
        if code.time > latest {
            self.missing_samples = (count + 1, code.time);
        }
        code.time > latest && [1, MANY_MISSES].contains(&(count + 1))
    }

    pub fn has_misses(&self) -> bool {
        !self.missed.is_empty()
    }

    pub fn take_misses(&mut self) -> Addresses {
        std::mem::take(&mut self.missed)
    }

    /// After a rundown that ran between these times, and left `unnamed` without names.
    pub fn schedule_after(
        &mut self,
        (began, ended): (u64, u64),
        was_of_use: bool,
        unnamed: Addresses,
    ) {
        self.backoff = if was_of_use {
            0
        } else {
            (2 * self.backoff).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
        };
        self.last_rundown = began;
        self.earliest_rundown = ended + SHORTEST_INTERVAL.max(20 * (ended - began));
        if self.nameless.len() > MAX_ADDRESSES {
            self.nameless.clear();
        }
        self.nameless.extend(unnamed);
        // Samples that still lack a name ask again.
        self.missed.clear();
        self.missing_samples = (0, 0);
    }
}
