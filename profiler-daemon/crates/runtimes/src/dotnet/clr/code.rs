//! From an address in a code heap or a ReadyToRun image to its method and its unwind data.

use binaries::arch::{RUNTIME_FUNCTION_BYTES, RuntimeFunction, is_pointer};

use super::layout::Release;
use crate::memory::Memory;

/// A method has a funclet for each of its handlers.
const MAX_FUNCLETS: u64 = 4096;
const MAX_METHOD_BYTES: u64 = 4 << 20;

/// A method's body or one of its funclets. Each has a frame of its own.
pub struct Part {
    pub code: RuntimeFunction,
    pub method_start: u64,
    /// The `MethodDesc`.
    pub method: Option<u64>,
    /// The compiler's map to offsets in IL.
    pub debug_info: Option<u64>,
}

pub enum Found {
    Part(Part),
    Stub,
}

/// A table of `RUNTIME_FUNCTION`s: each starts with the offset of its code from `base`.
struct Table {
    base: u64,
    first: u64,
    count: u64,
}

impl Table {
    fn start(&self, memory: &Memory<'_>, index: u64) -> Option<u64> {
        Some(self.base + memory.u32(self.first + RUNTIME_FUNCTION_BYTES * index)?)
    }

    /// With its index. The inner `None` is for an address that no entry holds.
    fn part(&self, memory: &Memory<'_>, address: u64) -> Option<Option<(u64, Part)>> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            match self.start(memory, middle)? <= address {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        let Some(index) = low.checked_sub(1) else { return Some(None) };
        let entry = self.first + RUNTIME_FUNCTION_BYTES * index;
        let code = RuntimeFunction::read(entry, self.base, |at, len| memory.bytes(at, len))?;
        let part =
            Part { method_start: code.addresses.start, code, method: None, debug_info: None };
        Some((address < part.code.addresses.end).then_some((index, part)))
    }
}

pub fn in_code_heap(memory: &Memory<'_>, base: u64, heap: u64, address: u64) -> Option<Found> {
    /// In place of a pointer to its header, a block of stubs has a small number.
    const LAST_STUB_KIND: u64 = 15;
    let method_start = method_start(memory, heap, address)?;
    let header = memory.u64(method_start.checked_sub(8)?).filter(|&it| is_pointer(it))?;
    if header <= LAST_STUB_KIND {
        return Some(Found::Stub);
    }
    let table =
        Table { base, first: header + 36, count: memory.u32(header + 32)?.min(MAX_FUNCLETS) };
    let (_, part) = table.part(memory, address)??;
    let (method, debug_info) = (memory.pointer(header + 24), memory.pointer(header));
    Some(Found::Part(Part { method_start, method, debug_info, ..part }))
}

/// A heap's "nibble map" has four bits for each 32 bytes, which say where in them a method starts.
fn method_start(memory: &Memory<'_>, heap: u64, address: u64) -> Option<u64> {
    const BUCKET_BYTES: u64 = 32;
    const WORD_BYTES: u64 = 8 * BUCKET_BYTES;
    let (base, map) = (memory.pointer(heap + 32)?, memory.pointer(heap + 40)?);
    let offset = address.checked_sub(base)?;
    for index in (offset.saturating_sub(MAX_METHOD_BYTES) / WORD_BYTES..=offset / WORD_BYTES).rev()
    {
        let word = memory.u32(map + 4 * index)?;
        // Since .NET 10, a word that lies wholly inside a method has the offset of its start.
        if word & 15 > 8 {
            return Some(base + (word & !15) + 4 * ((word & 15) - 9));
        }
        let mut starts = (0..8).rev().filter_map(|bucket| {
            let within = (word >> (28 - 4 * bucket) & 15).checked_sub(1)?;
            Some(index * WORD_BYTES + bucket * BUCKET_BYTES + 4 * within)
        });
        if let Some(start) = starts.find(|&start| start <= offset) {
            return Some(base + start);
        }
    }
    None
}

pub fn in_ready_to_run(
    release: &Release,
    memory: &Memory<'_>,
    base: u64,
    module: u64,
    address: u64,
) -> Option<Found> {
    const SIGNATURE: &[u8; 4] = b"RTR\0";
    const RUNTIME_FUNCTIONS: u64 = 102;
    const MAX_SECTIONS: u64 = 64;
    let own_info = memory.pointer(module + release.module_ready_to_run)?;
    // The assemblies of a composite image share its tables. For any other, this leads to itself.
    let info = memory.pointer(own_info + release.composite_info)?;
    let header = memory.pointer(info + release.image_header)?;
    memory.array(header).filter(|signature| signature == SIGNATURE)?;
    // Each is a type, an offset and a size.
    let mut sections =
        (0..memory.u32(header + 12)?.min(MAX_SECTIONS)).map(|index| header + 16 + 12 * index);
    let section = sections.find(|&section| memory.u32(section) == Some(RUNTIME_FUNCTIONS))?;
    let count = memory.u32(section + 8)? / RUNTIME_FUNCTION_BYTES;
    let table = Table { base, first: base + memory.u32(section + 4)?, count };
    let Some((index, mut part)) = table.part(memory, address)? else { return Some(Found::Stub) };

    // Funclets follow their method, and only that has an entry point.
    let buckets = memory.pointer(info + release.entry_points)?;
    for index in (index.saturating_sub(MAX_FUNCLETS)..=index).rev() {
        part.method_start = table.start(memory, index)?;
        part.method = look_up(memory, buckets, part.method_start)?;
        if part.method.is_some() {
            break;
        }
    }
    Some(Found::Part(part))
}

/// In the runtime's hash map of pointers. A bucket has four keys and four values, and the first
/// bucket only the number of the others.
fn look_up(memory: &Memory<'_>, buckets: u64, key: u64) -> Option<Option<u64>> {
    const BUCKET_BYTES: u64 = 64;
    const VALUES: u64 = 32;
    const MAX_PROBES: u64 = 64;
    let count = memory.u32(buckets).filter(|&count| count > 1)? as u32;
    let mut seed = (key >> 2) as u32;
    let step = 1 + ((key >> 5) as u32).wrapping_add(1) % (count - 1);
    for _ in 0..MAX_PROBES {
        let bucket = buckets + BUCKET_BYTES * (1 + u64::from(seed % count));
        for slot in (bucket..bucket + VALUES).step_by(8) {
            if memory.u64(slot)? == key {
                // The highest bit is a flag, and the pointer is kept without its lowest.
                return Some(Some(memory.u64(slot + VALUES)? << 1).filter(|&it| is_pointer(it)));
            }
        }
        let has_overflowed = memory.u64(bucket + VALUES)? >> 63 == 1;
        if !has_overflowed {
            return Some(None);
        }
        seed = seed.wrapping_add(step);
    }
    None
}
