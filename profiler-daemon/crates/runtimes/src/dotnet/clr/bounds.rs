//! The JIT compiler's map from offsets in machine code to offsets in IL.

use super::layout::Release;
use crate::memory::Memory;

const HAS_PATCHPOINTS: u8 = 1;
const HAS_RICH_INFO: u8 = 2;
/// Offsets in IL are kept as this much more. The numbers below stand for no place, prologue and epilogue.
const IL_BIAS: u32 = 3;
const PROLOGUE: u32 = 1;
const MAX_BYTES: u32 = 256 << 10;

/// Numbers in groups of three bits, highest first. The fourth bit says that another group follows.
struct Nibbles<'a> {
    bytes: &'a [u8],
    taken: usize,
}

impl<'a> Nibbles<'a> {
    fn take(&mut self) -> Option<u32> {
        let mut value = 0;
        loop {
            let nibble = self.bytes.get(self.taken / 2)? >> (4 * (self.taken % 2));
            self.taken += 1;
            value = value << 3 | u32::from(nibble & 7);
            if nibble & 8 == 0 {
                return Some(value);
            }
        }
    }

    fn bytes_taken(&self) -> usize {
        self.taken.div_ceil(2)
    }
}

/// Each offset in machine code at which an offset in IL begins.
pub fn read(release: &Release, memory: &Memory<'_>, debug_info: u64) -> Option<Vec<(u32, u32)>> {
    let flags = memory.u8(debug_info)?;
    let mut next = debug_info + 1;
    if flags & HAS_PATCHPOINTS != 0 {
        let (bytes, local_count) = match release.major {
            6 => (20, 0),
            8 | 9 => (32, 8),
            _ => (40, 16),
        };
        next += bytes + 4 * memory.u32(next + local_count)?;
    }
    if flags & HAS_RICH_INFO != 0 {
        next += 4 + memory.u32(next)?;
    }
    let mut header = Nibbles { bytes: &memory.array::<12>(next)?, taken: 0 };
    let len = header.take().filter(|&len| len <= MAX_BYTES)?;
    let _variables_len = header.take()?;
    let bytes = memory.bytes(next + header.bytes_taken() as u64, len as usize)?;
    let entries = if release.major >= 10 { unpack(&bytes) } else { from_nibbles(&bytes) }?;

    let mut offset = 0_u32;
    let mut bounds = vec![];
    for (step, biased) in entries {
        offset = offset.checked_add(step)?;
        let il_offset =
            if biased == PROLOGUE && offset == 0 { Some(0) } else { biased.checked_sub(IL_BIAS) };
        bounds.extend(il_offset.map(|il_offset| (offset, il_offset)));
    }
    Some(bounds)
}

fn from_nibbles(bytes: &[u8]) -> Option<Vec<(u32, u32)>> {
    let mut numbers = Nibbles { bytes, taken: 0 };
    let entries = (0..numbers.take()?).map(|_| {
        let (step, il_offset, _reason) = (numbers.take()?, numbers.take()?, numbers.take()?);
        Some((step, il_offset))
    });
    entries.collect()
}

/// Since .NET 10, all entries have the same number of bits.
fn unpack(bytes: &[u8]) -> Option<Vec<(u32, u32)>> {
    const REASON_BITS: u32 = 2;
    let mut header = Nibbles { bytes, taken: 0 };
    let count = header.take()?;
    let [step_bits, il_bits] = [header.take()?, header.take()?].map(|bits| bits.min(31) + 1);
    let mut position = 8 * header.bytes_taken();
    let mut take = |bits: u32| {
        let bit = |index: usize| Some(u32::from(bytes.get(index / 8)? >> (index % 8) & 1));
        let value = (position..position + bits as usize)
            .rev()
            .try_fold(0, |value, index| Some(value << 1 | bit(index)?));
        position += bits as usize;
        value
    };
    (0..count).map(|_| take(REASON_BITS).and(take(step_bits)).zip(take(il_bits))).collect()
}
