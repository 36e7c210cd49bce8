//! V8's strings, which may be in pieces, and have one or two bytes to a character.

use super::layout::Heap;
use crate::memory::Memory;

const FIRST_OTHER_TYPE: u64 = 0x80;
const FORM: u64 = 7;
const SEQUENTIAL: u64 = 0;
const JOINED: u64 = 1;
const EXTERNAL: u64 = 2;
const SLICED: u64 = 3;
const FORWARDED: u64 = 5;
const ONE_BYTE: u64 = 8;
const UNCACHED: u64 = 0x10;

const LENGTH: u64 = 12;
const FIRST: u64 = 16;
const SECOND: u64 = 24;

const MAX_PIECES: usize = 4096;
const CHUNK_CHARACTERS: u64 = 32 << 10;
const MAX_NAME_CHARACTERS: u64 = 1024;
/// Far more than the largest bundles have.
const MAX_SOURCE_CHARACTERS: u64 = 64 << 20;
const MAX_LINES: usize = 2 << 20;

/// Calls `visit` with the first `limit` UTF-16 units. `None` if it is no readable string.
fn read(memory: &Memory<'_>, string: u64, limit: u64, mut visit: impl FnMut(u16)) -> Option<()> {
    let length = |string| memory.u32(string + LENGTH);
    let mut pieces = vec![(string, 0..length(string)?.min(limit))];
    for _ in 0..MAX_PIECES {
        let Some((string, range)) = pieces.pop() else { return Some(()) };
        let kind = memory.type_of(string).filter(|&kind| kind < FIRST_OTHER_TYPE)?;
        let data = match kind & FORM {
            _ if range.is_empty() => continue,
            SEQUENTIAL => string + FIRST,
            EXTERNAL if kind & UNCACHED == 0 => memory.pointer(string + SECOND)?,
            form => {
                let first = memory.object(string + FIRST)?;
                match form {
                    FORWARDED => pieces.push((first, range)),
                    SLICED => {
                        let skipped = u64::from(memory.small_integer(string + SECOND)?);
                        pieces.push((first, range.start + skipped..range.end + skipped));
                    }
                    JOINED => {
                        let split = length(first)?;
                        let rest =
                            range.start.saturating_sub(split)..range.end.saturating_sub(split);
                        pieces.push((memory.object(string + SECOND)?, rest));
                        pieces.push((first, range.start..range.end.min(split)));
                    }
                    _ => return None,
                }
                continue;
            }
        };
        let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
        for start in range.clone().step_by(CHUNK_CHARACTERS as usize) {
            let len = CHUNK_CHARACTERS.min(range.end - start) * width;
            let bytes = memory.bytes(data + start * width, len as usize)?;
            match width {
                1 => bytes.iter().for_each(|&byte| visit(byte.into())),
                _ => bytes.as_chunks().0.iter().for_each(|&pair| visit(u16::from_le_bytes(pair))),
            }
        }
    }
    None
}

pub fn text(memory: &Memory<'_>, string: u64) -> Option<String> {
    let mut units = vec![];
    read(memory, string, MAX_NAME_CHARACTERS, |unit| units.push(unit))?;
    Some(String::from_utf16_lossy(&units))
}

/// The position of each line but the first.
pub fn line_starts(memory: &Memory<'_>, source: u64) -> Option<Vec<u32>> {
    let mut starts = vec![];
    let mut position = 0;
    read(memory, source, MAX_SOURCE_CHARACTERS, |unit| {
        position += 1;
        if matches!(unit, 0x0a | 0x2028 | 0x2029) && starts.len() < MAX_LINES {
            starts.push(position);
        }
    })?;
    (u64::from(position) < MAX_SOURCE_CHARACTERS && starts.len() < MAX_LINES).then_some(starts)
}
