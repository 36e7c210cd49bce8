//! Names for generated code, where addresses are reused.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::atomic::{AtomicUsize, Ordering},
};

use model::Frame;
use sys::memory;

/// The limit for one process, which holds about 400,000 methods, and for all together.
const MAX_BYTES: usize = 64 << 20;
const MAX_TOTAL_BYTES: usize = 512 << 20;
const ENTRY_OVERHEAD: usize = 80;
/// Replaced entries that are kept for samples which still wait for names.
const MAX_RETIRED: usize = 4096;

static TOTAL_BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Code {
    pub start: u64,
    pub end: u64,
    pub name: Box<str>,
    /// When the code was loaded, on the clock of samples. Zero if that is not known.
    pub since: u64,
}

#[derive(Default)]
pub struct CodeMap {
    live: BTreeMap<u64, Code>,
    /// Each with the time of its end, oldest first.
    retired: VecDeque<(Code, u64)>,
    bytes: usize,
}

impl CodeMap {
    /// Replaces whatever it overlaps. Says whether there was room.
    pub fn insert(&mut self, start: u64, len: u64, name: &str, since: u64) -> bool {
        let Some(end) = start.checked_add(len).filter(|_| len > 0) else { return true };
        let name = &name[..name.floor_char_boundary(Frame::MAX_NAME_BYTES)];
        if self.live.get(&start).is_some_and(|same| same.end == end && &*same.name == name) {
            return true;
        }
        self.remove(start, end, since);
        let bytes = name.len() + ENTRY_OVERHEAD;
        let total = TOTAL_BYTES.load(Ordering::Relaxed);
        if self.bytes + bytes > MAX_BYTES
            || total > MAX_TOTAL_BYTES
            || !memory::may_grow(total, bytes)
        {
            return false;
        }
        self.bytes += bytes;
        TOTAL_BYTES.fetch_add(bytes, Ordering::Relaxed);
        self.live.insert(start, Code { start, end, name: name.into(), since });
        true
    }

    /// Ends, at `time`, all code that overlaps `start..end`.
    pub fn remove(&mut self, start: u64, end: u64, time: u64) {
        while let Some((&key, _)) =
            self.live.range(..end).next_back().filter(|(_, it)| it.end > start)
            && let Some(code) = self.live.remove(&key)
        {
            self.bytes -= code.name.len() + ENTRY_OVERHEAD;
            TOTAL_BYTES.fetch_sub(code.name.len() + ENTRY_OVERHEAD, Ordering::Relaxed);
            if time > 0 {
                if self.retired.len() == MAX_RETIRED {
                    self.retired.pop_front();
                }
                self.retired.push_back((code, time));
            }
        }
    }

    /// The code that was at `address` at `time`.
    pub fn find(&self, address: u64, time: u64) -> Option<&Code> {
        let fits = |code: &Code| (code.start..code.end).contains(&address) && code.since <= time;
        let live = self.live.range(..=address).next_back().map(|(_, code)| code);
        live.filter(|code| fits(code)).or_else(|| {
            let since_then = self.retired.iter().rev().take_while(|(_, until)| *until > time);
            since_then.map(|(code, _)| code).filter(|code| fits(code)).last()
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.live.len()
    }
}

impl Drop for CodeMap {
    fn drop(&mut self) {
        TOTAL_BYTES.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[test]
fn a_reused_address_has_the_name_that_it_had_at_the_time() {
    let mut map = CodeMap::default();
    map.insert(0x100, 0x40, "first", 10);
    map.insert(0x120, 0x40, "second", 20);
    map.remove(0x120, 0x160, 30);
    let name = |address, time| map.find(address, time).map(|code| &*code.name);
    assert_eq!(
        [5, 15, 25, 35].map(|time| name(0x130, time)),
        [None, Some("first"), Some("second"), None]
    );
    assert_eq!(name(0x100, 25), None);
}
