//! Whether classes are being unloaded. Only then can another method take the place of one that was
//! sampled, and look just like it.

use sys::SECOND;

use super::tables::Tables;
use crate::memory::Memory;

const COUNTER: &str = "java.cls.unloadedClasses";
/// A JVM has a few hundred counters.
const MAX_COUNTERS: i64 = 4096;
/// If classes were unloaded less often than this since the last look, as over the life of a server,
/// it is taken that none was in the second or so since the sample.
const RARE: u64 = 10 * SECOND;
/// More are likely to follow, between the look at the counter and that at a method.
const AFTERMATH: u64 = 2 * SECOND;

enum Counter {
    Classes(u64),
    /// With -XX:-UsePerfData, any collection may have unloaded a class. A young JVM has no heap yet.
    Collections {
        heap_variable: u64,
        offset: u64,
    },
}

pub struct Unloading {
    counter: Counter,
    count: u64,
    read_at: u64,
    /// Whether any was unloaded since the round before.
    pub has_happened: bool,
    frequent_until: u64,
}

impl Unloading {
    pub fn new(tables: &Tables, memory: &Memory<'_>, start_time: u64) -> Option<Self> {
        let counter = match find_counter(tables, memory) {
            Some(address) => Counter::Classes(address),
            None => Counter::Collections {
                heap_variable: tables.address("Universe::_collectedHeap")?,
                offset: tables.field("CollectedHeap::_total_collections")?.offset,
            },
        };
        Some(Self {
            counter,
            count: 0,
            read_at: start_time,
            has_happened: false,
            frequent_until: 0,
        })
    }

    pub fn update(&mut self, memory: &Memory<'_>, now: u64) {
        let address = match self.counter {
            Counter::Classes(address) => Some(address),
            Counter::Collections { heap_variable, offset } => {
                memory.pointer(heap_variable).map(|heap| heap + offset)
            }
        };
        let count = address.and_then(|address| memory.u32(address)).unwrap_or(self.count);
        let unloaded = count.abs_diff(self.count);
        self.has_happened = unloaded > 0;
        if unloaded.saturating_mul(RARE) > now.saturating_sub(self.read_at) {
            self.frequent_until = now + AFTERMATH;
        }
        (self.count, self.read_at) = (count, now);
    }

    pub fn is_frequent_after(&self, time: u64) -> bool {
        time < self.frequent_until
    }
}

fn find_counter(tables: &Tables, memory: &Memory<'_>) -> Option<u64> {
    let field = |name| tables.field(name);
    let start = memory.pointer(tables.address("PerfMemory::_start")?)?;
    let mut entry = field("PerfDataPrologue::entry_offset")?.added_to(memory, start, start)?;
    for _ in 0..field("PerfDataPrologue::num_entries")?.int(memory, start)?.min(MAX_COUNTERS) {
        let place = |name| field(name)?.added_to(memory, entry, entry);
        if memory.text(place("PerfDataEntry::name_offset")?)? == COUNTER {
            return place("PerfDataEntry::data_offset");
        }
        entry = place("PerfDataEntry::entry_length")?;
    }
    None
}
