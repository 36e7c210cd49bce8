//! From an address to the start of the blob that holds it, through the code heaps' segment maps.

use std::ops::Range;

use super::tables::{Field, Tables};
use crate::memory::Memory;

/// The code cache has one heap, or three.
const MAX_HEAPS: i64 = 8;
const FREE_SEGMENT: u8 = 0xff;
/// A hop is of up to 254 segments, but a map that has not been tidied has many short ones.
const MAX_HOPS: usize = 4096;

struct Heap {
    addresses: Range<u64>,
    /// A byte for each segment, which says how far back to look for the start of its block.
    segment_map: u64,
    segment_bits: u32,
}

pub struct CodeHeaps {
    heaps: Vec<Heap>,
    header_bytes: u64,
    is_used: Field,
}

impl CodeHeaps {
    pub fn read(tables: &Tables, memory: &Memory<'_>) -> Option<Self> {
        let addresses = match tables.address("CodeCache::_heap") {
            Some(only) => vec![memory.pointer(only)?],
            None => {
                let list = memory.pointer(tables.address("CodeCache::_heaps")?)?;
                let len =
                    tables.any_field(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?;
                let first = tables.field("GrowableArray<int>::_data")?.pointer(memory, list)?;
                let indexes = 0..len.int(memory, list)?.clamp(0, MAX_HEAPS) as u64;
                indexes.map(|index| memory.pointer(first + 8 * index)).collect::<Option<_>>()?
            }
        };
        let read_heap = |heap: u64| {
            let bound =
                |space, end| tables.field(end)?.pointer(memory, heap + tables.field(space)?.offset);
            let bits = tables.field("CodeHeap::_log2_segment_size")?.int(memory, heap)?;
            Some(Heap {
                addresses: bound("CodeHeap::_memory", "VirtualSpace::_low_boundary")?
                    ..bound("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
                segment_map: bound("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?,
                segment_bits: bits.clamp(0, 16) as u32,
            })
        };
        Some(Self {
            heaps: addresses.into_iter().map(read_heap).collect::<Option<_>>()?,
            header_bytes: tables.size("HeapBlock")?,
            is_used: tables.field("HeapBlock::Header::_used")?,
        })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.addresses.contains(&address))
    }

    pub fn blob_at(&self, memory: &Memory<'_>, address: u64) -> Option<u64> {
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&address))?;
        let mut segment = (address - heap.addresses.start) >> heap.segment_bits;
        for _ in 0..MAX_HOPS {
            match memory.u8(heap.segment_map + segment)? {
                FREE_SEGMENT => break,
                0 => {
                    let block = heap.addresses.start + (segment << heap.segment_bits);
                    let blob = block + self.header_bytes;
                    return self.is_in_use(memory, blob).then_some(blob);
                }
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        None
    }

    pub fn is_in_use(&self, memory: &Memory<'_>, blob: u64) -> bool {
        memory.u8(blob - self.header_bytes + self.is_used.offset) == Some(1)
    }
}
