//! From an ID to its text, which is all that a method written in C has for a name.

use std::ops::Range;

use super::objects;
use crate::{interpreter::Layout, memory::Memory};

const MAX_DATA_BYTES: u64 = 1 << 20;
const IDS_PER_LIST: u64 = 512;
const SCOPE_BITS: u64 = 4;

/// The address of the variable that holds the lists of texts.
pub struct Symbols(u64);

impl Symbols {
    /// That variable is not exported. It lies two words after the number of IDs, and knows `+`.
    pub fn find(layout: &Layout, memory: &Memory<'_>, data: &[Range<u64>]) -> Option<Self> {
        data.iter().find_map(|range| {
            let start = range.start & !7;
            let bytes =
                memory.bytes(start, range.end.checked_sub(start)?.min(MAX_DATA_BYTES) as usize)?;
            let counts = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).zip(0..);
            let likely =
                counts.filter(|&(count, _)| (layout["last_operator_id"]..1 << 28).contains(&count));
            likely.map(|(_, index)| Self(start + 8 * index + 16)).find(|symbols| {
                symbols.text(layout, memory, b'+'.into()).is_some_and(|text| text == "+")
            })
        })
    }

    pub fn text(&self, layout: &Layout, memory: &Memory<'_>, id: u64) -> Option<String> {
        let serial = if id > layout["last_operator_id"] { id >> SCOPE_BITS } else { id };
        let list = objects::element(memory, memory.u64(self.0)?, serial / IDS_PER_LIST)?;
        let index = serial % IDS_PER_LIST;
        let string = match objects::flags(memory, list, objects::DATA) {
            // From 4.0 a list is a C array, after its length and its capacity, with the text second.
            Some(_) => memory.u64(memory.pointer(list + 32)? + 16 + 16 * index + 8)?,
            None => objects::element(memory, list, 2 * index)?,
        };
        objects::text(layout, memory, string)
    }
}
