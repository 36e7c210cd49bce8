//! When a JVM is asked to write its perf map, which can pause it.

use std::ops::Range;

use foldhash::HashSet;
use sys::SECOND;

use crate::interface::UnnamedCode;

pub const SHORTEST_INTERVAL: u64 = 3 * SECOND;
/// The next dump comes no sooner than this many times as long as the last one took.
const INTERVAL_PER_PAUSE: u64 = 100;
const MAX_NAMELESS: usize = 20_000;

pub struct DumpSchedule {
    earliest: u64,
    /// When the last dump began.
    dumped_at: u64,
    /// Whether a sample since then lacks a name.
    has_missed: bool,
    /// Addresses that had no name even after a dump, for which no further one is worth its pause.
    nameless: HashSet<u64>,
}

impl DumpSchedule {
    pub fn new(earliest: u64) -> Self {
        Self { earliest, dumped_at: 0, has_missed: false, nameless: HashSet::default() }
    }

    pub fn is_due(&self, now: u64) -> bool {
        self.has_missed && self.earliest <= now
    }

    /// Returns the time of the dump that may name `code`, if any may.
    pub fn note_miss(&mut self, code: &UnnamedCode) -> Option<u64> {
        if code.time < self.dumped_at && self.nameless.len() < MAX_NAMELESS {
            self.nameless.insert(code.address);
        }
        if code.time < self.dumped_at || self.nameless.contains(&code.address) {
            return None;
        }
        self.has_missed = true;
        Some(self.earliest)
    }

    pub fn note_dump(&mut self, during: Range<u64>) {
        let took = (during.end - during.start).min(SECOND);
        self.earliest = during.start + SHORTEST_INTERVAL.max(INTERVAL_PER_PAUSE * took);
        self.dumped_at = during.start;
        self.has_missed = false;
    }
}

#[test]
fn only_a_name_that_a_dump_can_give_asks_for_one() {
    let code = |address, time| UnnamedCode {
        address,
        time,
        is_anonymous: true,
        callee: None,
        is_caller: false,
    };
    let mut schedule = DumpSchedule::new(SECOND);
    assert!(!schedule.is_due(u64::MAX));
    assert_eq!(schedule.note_miss(&code(0x10, 1)), Some(SECOND));
    assert!(!schedule.is_due(SECOND - 1) && schedule.is_due(SECOND));

    schedule.note_dump(SECOND..SECOND + SECOND / 10);
    assert_eq!(schedule.note_miss(&code(0x10, 1)), None);
    assert_eq!(schedule.note_miss(&code(0x10, 2 * SECOND)), None);
    assert!(!schedule.is_due(u64::MAX));
    assert_eq!(schedule.note_miss(&code(0x20, 2 * SECOND)), Some(11 * SECOND));
}
