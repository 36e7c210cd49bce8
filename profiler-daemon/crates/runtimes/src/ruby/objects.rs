//! Ruby's strings and arrays. A short one is embedded in its object.

use binaries::arch::is_pointer;

use crate::{interpreter::Layout, memory::Memory};

pub const TYPE_MASK: u64 = 0x1f;
pub const CLASS: u64 = 2;
pub const MODULE: u64 = 3;
const STRING: u64 = 5;
pub const ARRAY: u64 = 7;
pub const DATA: u64 = 12;

/// For a string it means the opposite of what it does for an array.
const EMBED_FLAG: u64 = 1 << 13;
const MAX_TEXT_BYTES: u64 = 1024;

/// The flags of `object`, if it is one and has this type.
pub fn flags(memory: &Memory<'_>, object: u64, kind: u64) -> Option<u64> {
    let is_object = object != 0 && object & 7 == 0 && is_pointer(object);
    is_object.then(|| memory.u64(object))?.filter(|flags| flags & TYPE_MASK == kind)
}

pub fn text(layout: &Layout, memory: &Memory<'_>, string: u64) -> Option<String> {
    let flags = flags(memory, string, STRING)?;
    let (data, len) = match (flags & EMBED_FLAG != 0, layout["release"]) {
        (true, _) => (memory.pointer(string + 24)?, memory.u64(string + 16)?),
        (false, 301) => (string + 16, flags >> 14 & 31),
        (false, _) => (string + 24, memory.u64(string + 16)?),
    };
    Some(String::from_utf8_lossy(&memory.bytes(data, len.min(MAX_TEXT_BYTES) as usize)?).into())
}

pub fn element(memory: &Memory<'_>, array: u64, index: u64) -> Option<u64> {
    let flags = flags(memory, array, ARRAY)?;
    let (data, len) = match flags & EMBED_FLAG != 0 {
        true => (array + 16, flags >> 15 & 127),
        false => (memory.pointer(array + 32)?, memory.u64(array + 16)?),
    };
    (index < len).then(|| memory.u64(data.wrapping_add(index.wrapping_mul(8))))?
}
