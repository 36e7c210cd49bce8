//! The unwind data of Windows on arm64, which .NET uses on Linux too. It has one code for each
//! instruction of a prologue, last first, and of each epilogue, first first.
//!
//! ```text
//! header      the function's length, and how many epilogues and words of codes follow
//! epilogues   for each, where it starts and where its codes do
//! codes       of one to four bytes
//! ```

use std::ops::Range;

use profiler_common::arch::{FRAME_POINTER, STACK_POINTER};

use super::instructions::LINK;
use crate::arch::rules::{Address, RegisterRules, Saved};

/// An entry of the table of functions has two offsets: of the start and of the data.
pub const RUNTIME_FUNCTION_BYTES: u64 = 8;

const END: u8 = 0xe4;
/// What follows this is the prologue of an earlier part of the function, which has always run.
const END_OF_PART: u8 = 0xe5;

pub struct RuntimeFunction {
    pub addresses: Range<u64>,
    pub unwind_info: Vec<u8>,
}

struct Header {
    len: usize,
    function_bytes: u64,
    epilogues: usize,
    /// For a function whose only epilogue is at its end: where the codes of that start.
    last_epilogue: Option<usize>,
    code_bytes: usize,
}

fn word(bytes: &[u8], index: usize) -> Option<usize> {
    bytes.as_chunks().0.get(index).map(|it| u32::from_le_bytes(*it) as usize)
}

impl Header {
    fn parse(info: &[u8]) -> Option<Self> {
        let first = word(info, 0)?;
        let (len, count, code_words) = match first >> 22 {
            0 => word(info, 1).map(|second| (8, second & 0xffff, second >> 16 & 0xff))?,
            counts => (4, counts & 31, counts >> 5),
        };
        let last_epilogue = (first >> 21 & 1 == 1).then_some(count);
        Some(Self {
            len,
            function_bytes: 4 * (first & 0x3ffff) as u64,
            epilogues: if last_epilogue.is_some() { 0 } else { count },
            last_epilogue,
            code_bytes: 4 * code_words,
        })
    }
}

impl RuntimeFunction {
    /// The offsets in the `entry` count from `base`. `bytes` reads so many at an address.
    pub fn read(
        entry: u64,
        base: u64,
        bytes: impl Fn(u64, usize) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let entry = bytes(entry, RUNTIME_FUNCTION_BYTES as usize)?;
        let start = base + word(&entry, 0)? as u64;
        // The low bits mark a packed form of the data, which .NET's compilers do not write.
        let info = base + word(&entry, 1).filter(|offset| offset & 3 == 0)? as u64;
        let header = Header::parse(&bytes(info, 8)?)?;
        let unwind_info = bytes(info, header.len + 4 * header.epilogues + header.code_bytes)?;
        Some(Self { addresses: start..start + header.function_bytes, unwind_info })
    }

    /// `code` starts at `address`, or is empty for a caller.
    pub fn rules(&self, address: u64, _code: &[u8]) -> Option<RegisterRules> {
        let header = Header::parse(&self.unwind_info)?;
        let (epilogues, codes) =
            self.unwind_info.get(header.len..)?.split_at_checked(4 * header.epilogues)?;
        let done = ((address - self.addresses.start) / 4) as usize;
        let count = |from: usize| {
            each_code(codes, from).take_while(|it| !matches!(it[0], END | END_OF_PART)).count()
        };
        if let Some(to_come) = count(0).checked_sub(done) {
            return undo(each_code(codes, 0).skip(to_come));
        }
        // An epilogue ends in a return, which has no code.
        let last = header.last_epilogue.and_then(|from| {
            Some(((header.function_bytes as usize / 4).checked_sub(count(from) + 1)?, from))
        });
        let parse = |scope: &[u8; 4]| {
            let scope = u32::from_le_bytes(*scope) as usize;
            (scope & 0x3ffff, scope >> 22)
        };
        let scopes = epilogues.as_chunks().0;
        let begun = &scopes[..scopes.partition_point(|scope| parse(scope).0 <= done)];
        match begun.last().map(parse).or(last).filter(|&(start, _)| start <= done) {
            Some((start, from)) if done - start <= count(from) => {
                undo(each_code(codes, from).skip(done - start))
            }
            _ => undo(each_code(codes, 0)),
        }
    }
}

fn each_code(codes: &[u8], from: usize) -> impl Iterator<Item = &[u8]> {
    let mut rest = codes.get(from..).unwrap_or_default();
    std::iter::from_fn(move || {
        let len = match rest.first()? {
            0xc0..=0xdf | 0xe2 => 2,
            0xe0 => 4,
            _ => 1,
        };
        rest.split_off(..len)
    })
}

fn undo<'a>(codes: impl Iterator<Item = &'a [u8]>) -> Option<RegisterRules> {
    // The stack pointer as the steps are undone is `register + depth`.
    let (mut register, mut depth) = (STACK_POINTER, 0_i64);
    let mut places = [None; 2];
    for code in codes {
        let bits = code.iter().fold(0, |all, &byte| all << 8 | i64::from(byte));
        let (offset, pushed) = (8 * (bits & 63), 8 * (bits & 63) + 8);
        let numbered = |lowest: u32| 19 + (bits >> lowest & 15) as u8;
        // The registers that it saves, where it saves the first, and how much room it makes.
        let (saved, at, room) = match code[0] {
            0x00..=0x1f => (0..0, 0, 16 * bits),
            0x20..=0x3f => (0..0, 0, 8 * (bits & 31)),
            0x40..=0x7f => (FRAME_POINTER..LINK + 1, offset, 0),
            0x80..=0xbf => (FRAME_POINTER..LINK + 1, 0, pushed),
            0xc0..=0xc7 => (0..0, 0, 16 * (bits & 0x7ff)),
            0xc8..=0xcb => (numbered(6)..numbered(6) + 2, offset, 0),
            0xcc..=0xcf => (numbered(6)..numbered(6) + 2, 0, pushed),
            0xd0..=0xd3 => (numbered(6)..numbered(6) + 1, offset, 0),
            0xd4..=0xd5 => (numbered(5)..numbered(5) + 1, 0, 8 * (bits & 31) + 8),
            0xd6..=0xd7 => (LINK..LINK + 1, offset + 8, 0),
            0xda..=0xdb => (0..0, 0, pushed),
            0xde => (0..0, 0, 8 * (bits & 31) + 8),
            0xe0 => (0..0, 0, 16 * (bits & 0xff_ffff)),
            0xe1 | 0xe2 => {
                register = FRAME_POINTER;
                depth = if code[0] == 0xe2 { -8 * (bits & 0xff) } else { 0 };
                continue;
            }
            // These save other registers, sign the return address or do nothing.
            0xd8..=0xd9 | 0xdc..=0xdd | 0xe3 | END_OF_PART | 0xe6 | 0xfc => continue,
            END => return rules(register, depth, places),
            _ => return None,
        };
        for (place, wanted) in places.iter_mut().zip([FRAME_POINTER, LINK]) {
            if saved.contains(&wanted) {
                *place = Some(depth + at + 8 * i64::from(wanted - saved.start));
            }
        }
        depth += room;
    }
    None
}

/// `places` are those of the frame pointer and the link register. They and `cfa` count from `register`.
fn rules(register: u8, cfa: i64, places: [Option<i64>; 2]) -> Option<RegisterRules> {
    let saved = |place: Option<i64>, otherwise| match place {
        Some(place) => (place - cfa).try_into().ok().map(Saved::AtCfa),
        None => Some(otherwise),
    };
    Some(RegisterRules {
        cfa: Address { register, offset: cfa.try_into().ok()?, then_add: None },
        frame_pointer: saved(places[0], Saved::Unchanged)?,
        return_address: saved(places[1], Saved::InRegister(LINK))?,
        base_pointer: Saved::Lost,
    })
}
