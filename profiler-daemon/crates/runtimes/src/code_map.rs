//! Names for generated code, where addresses are reused.

use std::{
    cell::Cell,
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use model::Frame;

use crate::name_budget::Share;

/// The limit for one process, which holds about 350,000 methods.
const MAX_BYTES: usize = 64 << 20;
/// What an entry takes besides its name, in a tree whose nodes are partly empty.
const ENTRY_OVERHEAD: usize = 128;
/// Replaced entries that are kept for samples which still wait for names.
const MAX_RETIRED: usize = 4096;
/// A full map drops one entry in this many at once, so that the search for them is seldom made.
const EVICTED_ONE_IN: usize = 8;

pub struct Code {
    pub start: u64,
    pub end: u64,
    pub name: Box<str>,
    /// The time from which it is known to have been here, on the clock of samples. Zero if no other
    /// code can have been here before.
    pub since: u64,
    /// The map's tick when it was last inserted, and when it was last inserted or found.
    listed: u64,
    used: Cell<u64>,
}

impl Code {
    fn bytes(&self) -> usize {
        self.name.len() + ENTRY_OVERHEAD
    }
}

/// When one piece of code took the place of another. In between, neither is known to have been there.
#[derive(Clone, Copy)]
pub struct Handover {
    pub old_until: u64,
    pub new_since: u64,
}

impl Handover {
    pub fn at(time: u64) -> Self {
        Self { old_until: time, new_since: time }
    }
}

pub struct CodeMap {
    live: BTreeMap<u64, Code>,
    /// Each with the time of its end, oldest first.
    retired: VecDeque<(Code, u64)>,
    /// Counts insertions.
    tick: u64,
    share: Share,
}

impl Default for CodeMap {
    fn default() -> Self {
        Self::with_limit(MAX_BYTES)
    }
}

impl CodeMap {
    pub(crate) fn with_limit(bytes: usize) -> Self {
        Self { live: BTreeMap::new(), retired: VecDeque::new(), tick: 0, share: Share::new(bytes) }
    }

    /// Replaces whatever it overlaps. If the map is full, the entries that have gone unused for longest
    /// make room. Returns how many names were dropped.
    pub fn insert(&mut self, start: u64, len: u64, name: &str, handover: Handover) -> u64 {
        let Some(end) = start.checked_add(len).filter(|_| len > 0) else { return 0 };
        let name = &*Frame::cut_name(name);
        self.tick += 1;
        if let Some(same) = self.live.get_mut(&start)
            && same.end == end
            && &*same.name == name
        {
            same.listed = self.tick;
            return 0;
        }
        self.remove(start..end, handover.old_until);
        let code = Code {
            start,
            end,
            name: name.into(),
            since: handover.new_since,
            listed: self.tick,
            used: self.tick.into(),
        };
        let mut dropped = 0;
        while !self.share.grow(code.bytes()) {
            if self.live.is_empty() && self.retired.is_empty() {
                return dropped + 1;
            }
            dropped += self.evict();
        }
        self.live.insert(start, code);
        dropped
    }

    /// Ends, at `time`, all code that overlaps `addresses`.
    pub fn remove(&mut self, addresses: Range<u64>, time: u64) {
        loop {
            let start = self.overlapping(addresses.clone()).next().map(|code| code.start);
            let Some(code) = start.and_then(|start| self.live.remove(&start)) else { return };
            self.retire(code, time);
        }
    }

    /// The code that is now in `addresses`, from the highest down.
    pub fn overlapping(&self, addresses: Range<u64>) -> impl Iterator<Item = &Code> + use<'_> {
        let below_end = self.live.range(..addresses.end).rev().map(|(_, code)| code);
        below_end.take_while(move |code| code.end > addresses.start)
    }

    /// The code that was at `address` at `time`.
    pub fn find(&self, address: u64, time: u64) -> Option<&Code> {
        let fits = |code: &&Code| (code.start..code.end).contains(&address) && code.since <= time;
        let ended_since = self.retired.iter().rev().take_while(|(_, until)| *until > time);
        let retired = ended_since.map(|(code, _)| code).filter(fits).last();
        let live = || self.live.range(..=address).next_back().map(|(_, code)| code).filter(fits);
        // An entry in use outlasts those that are inserted in the next half of the map's life.
        let used = self.tick + self.live.len() as u64 / 2;
        retired.or_else(live).inspect(|code| code.used.set(used))
    }

    /// Marks the start of a new listing of all code, for `remove_unlisted`.
    pub(crate) fn start_listing(&self) -> u64 {
        self.tick
    }

    /// Ends, at `time`, the code that has not been inserted again since `listing` began.
    pub(crate) fn remove_unlisted(&mut self, listing: u64, time: u64) {
        let unlisted: Vec<_> = self.live.extract_if(.., |_, code| code.listed <= listing).collect();
        for (_, code) in unlisted {
            self.retire(code, time);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.live.len()
    }

    fn retire(&mut self, code: Code, time: u64) {
        if time <= code.since {
            return self.share.shrink(code.bytes());
        }
        self.retired.push_back((code, time));
        if self.retired.len() > MAX_RETIRED {
            self.evict();
        }
    }

    /// Frees some memory, and returns how many live entries that cost.
    fn evict(&mut self) -> u64 {
        if let Some((oldest, _)) = self.retired.pop_front() {
            self.share.shrink(oldest.bytes());
            return 0;
        }
        let mut ranks: Vec<_> = self.live.values().map(|it| (it.used.get(), it.start)).collect();
        let count = ranks.len().div_ceil(EVICTED_ONE_IN);
        ranks.select_nth_unstable(count - 1);
        for code in ranks[..count].iter().filter_map(|(_, start)| self.live.remove(start)) {
            self.share.shrink(code.bytes());
        }
        count as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(map: &CodeMap, address: u64, time: u64) -> Option<&str> {
        map.find(address, time).map(|code| &*code.name)
    }

    #[test]
    fn a_reused_address_has_the_name_that_it_had_at_the_time() {
        let mut map = CodeMap::default();
        map.insert(0x100, 0x40, "first", Handover::at(10));
        map.insert(0x120, 0x40, "second", Handover::at(20));
        map.remove(0x120..0x160, 30);
        assert_eq!(
            [5, 15, 25, 35].map(|time| name(&map, 0x130, time)),
            [None, Some("first"), Some("second"), None]
        );
        assert_eq!(name(&map, 0x100, 25), None);
    }

    #[test]
    fn a_full_map_keeps_the_new_entries_and_those_in_use() {
        let mut map = CodeMap::with_limit(100 * (ENTRY_OVERHEAD + 4));
        let mut dropped = 0;
        for number in 0..1000 {
            dropped += map.insert(number * 16, 16, &format!("f{number:03}"), Handover::at(0));
            if number % 50 == 0 {
                assert_eq!(name(&map, 0, 1), Some("f000"));
            }
        }
        assert!((940..1000).all(|number| name(&map, number * 16, 1).is_some()));
        assert_eq!(name(&map, 16, 1), None);
        assert_eq!(dropped, 1000 - map.len() as u64);
    }

    #[test]
    fn replaced_names_count_towards_the_limit_and_go_first() {
        let limit = 10 * (ENTRY_OVERHEAD + 4000);
        let mut map = CodeMap::with_limit(limit);
        for time in 1..100 {
            assert_eq!(map.insert(0, 16, &format!("{time:4000}"), Handover::at(time)), 0);
        }
        assert_eq!((map.retired.len(), map.share.bytes()), (9, limit));
    }
}
