//! What the side-band records have told so far, and where they have gaps. This decides for which
//! times a mapping is known to have held.

use std::{collections::VecDeque, ops::Range};

/// Beyond this many, the two oldest gaps are joined.
const MAX_GAPS: usize = 64;
const MAX_MAPS: usize = 8192;

/// The part of a record of `mmap` that is needed to tell whether it replaced another mapping.
pub struct LoggedMap {
    pub time: u64,
    /// Zero for a process outside the daemon's PID namespace: the kernel does not say which.
    pub pid: u32,
    pub addresses: Range<u64>,
    pub inode: u64,
}

#[derive(Default)]
pub struct RecordLog {
    /// Every record up to this time has been applied, or lies in a gap.
    pub applied_until: u64,
    /// The times in which records may have been lost. In order, and apart.
    gaps: VecDeque<Range<u64>>,
    /// The latest records of `mmap`, for judging mappings that could not be followed by PID.
    maps: VecDeque<LoggedMap>,
    /// The time of the last record that `maps` has dropped.
    maps_complete_since: u64,
}

impl RecordLog {
    pub fn add_gap(&mut self, mut gap: Range<u64>) {
        while let Some(last) = self.gaps.pop_back_if(|last| last.end >= gap.start) {
            gap = gap.start.min(last.start)..gap.end.max(last.end);
        }
        self.gaps.push_back(gap);
        if self.gaps.len() > MAX_GAPS
            && let Some(oldest) = self.gaps.pop_front()
        {
            self.gaps[0].start = oldest.start;
        }
    }

    /// Whether a record from between these times may have been lost.
    pub fn has_gap(&self, from: u64, to: u64) -> bool {
        let mut later_gaps = self.gaps.iter().rev().take_while(|gap| gap.end > from);
        later_gaps.any(|gap| gap.start < to)
    }

    pub fn add_map(&mut self, map: LoggedMap) {
        if self.maps.len() == MAX_MAPS
            && let Some(oldest) = self.maps.pop_front()
        {
            self.maps_complete_since = oldest.time;
        }
        self.maps.push_back(map);
    }

    /// `maps_after` is whole for this time and later ones.
    pub fn maps_complete_since(&self) -> u64 {
        self.maps_complete_since
    }

    pub fn last_map_time(&self) -> u64 {
        self.maps.back().map_or(0, |map| map.time)
    }

    /// The records of one PID after `time`, newest first.
    pub fn maps_after(&self, pid: u32, time: u64) -> impl Iterator<Item = &LoggedMap> {
        let later = self.maps.iter().rev().take_while(move |map| map.time > time);
        later.filter(move |map| map.pid == pid)
    }
}

#[test]
fn gaps_that_overlap_or_are_too_many_join_and_none_is_forgotten() {
    let mut log = RecordLog::default();
    [20..30, 10..25, 50..50].into_iter().for_each(|gap| log.add_gap(gap));
    let spans = [(0, 10), (0, 11), (29, 40), (30, 50), (49, 51)];
    assert_eq!(spans.map(|(from, to)| log.has_gap(from, to)), [false, true, true, false, true]);
    (1..1000).for_each(|step| log.add_gap(100 * step..100 * step + 1));
    assert!(log.gaps.len() == MAX_GAPS && log.has_gap(0, 11) && !log.has_gap(99_801, 99_900));
}
