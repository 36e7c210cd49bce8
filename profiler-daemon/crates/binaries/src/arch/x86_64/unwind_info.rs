//! The `UNWIND_INFO` of Windows on x64, which .NET uses on Linux too. It lists the steps of a
//! prologue, last first, in slots of two bytes.

use std::ops::Range;

use profiler_common::arch::{FRAME_POINTER, STACK_POINTER};

use super::fixed_frames::in_epilogue;
use crate::arch::rules::{Address, RegisterRules, Saved};

/// The format's own number for it.
const RBP: u8 = 5;
const HEADER_BYTES: usize = 4;

const PUSH: u8 = 0;
const ALLOCATE_LARGE: u8 = 1;
const ALLOCATE_SMALL: u8 = 2;
const SET_FRAME_POINTER: u8 = 3;
const SAVE: u8 = 4;
const SAVE_FAR: u8 = 5;
const SAVE_VECTOR: u8 = 8;
const SAVE_VECTOR_FAR: u8 = 9;
/// Only .NET has this one.
const SET_FRAME_POINTER_LARGE: u8 = 11;

/// An entry of the table of functions has three offsets: of the start, of the end and of the data.
pub const RUNTIME_FUNCTION_BYTES: u64 = 12;

pub struct RuntimeFunction {
    pub addresses: Range<u64>,
    pub unwind_info: Vec<u8>,
}

impl RuntimeFunction {
    /// The offsets in the `entry` count from `base`. `bytes` reads so many at an address.
    pub fn read(
        entry: u64,
        base: u64,
        bytes: impl Fn(u64, usize) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let entry = bytes(entry, RUNTIME_FUNCTION_BYTES as usize)?;
        let offsets: &[_; 3] = entry.as_chunks().0.first_chunk()?;
        let [start, end, info] = offsets.map(|it| base + u64::from(u32::from_le_bytes(it)));
        let slots = *bytes(info, HEADER_BYTES)?.get(2)?;
        let unwind_info = bytes(info, HEADER_BYTES + 2 * usize::from(slots))?;
        Some(Self { addresses: start..end, unwind_info })
    }

    /// `code` starts at `address`, or is empty for a caller. The data says nothing of epilogues.
    pub fn rules(&self, address: u64, code: &[u8]) -> Option<RegisterRules> {
        in_epilogue(code, address, &self.addresses)
            .or_else(|| rules_from_unwind_info(&self.unwind_info, address - self.addresses.start))
    }
}

/// The rules for the instruction at `offset` in the function.
fn rules_from_unwind_info(info: &[u8], offset: u64) -> Option<RegisterRules> {
    let (&[_, _, _, frame], slots) = info.split_first_chunk::<HEADER_BYTES>()?;
    let mut slots = slots.as_chunks::<2>().0.iter();
    // The stack pointer as the steps are undone is `register + depth`.
    let mut register = STACK_POINTER;
    let mut depth = 0_i64;
    let mut frame_pointer_at = None;
    while let Some(&[end, code]) = slots.next() {
        let (operation, detail) = (code & 15, code >> 4);
        let operand_slots = match operation {
            PUSH | ALLOCATE_SMALL | SET_FRAME_POINTER => 0,
            ALLOCATE_LARGE if detail == 0 => 1,
            SAVE | SAVE_VECTOR => 1,
            ALLOCATE_LARGE | SAVE_FAR | SAVE_VECTOR_FAR | SET_FRAME_POINTER_LARGE => 2,
            _ => return None,
        };
        let mut operand = 0;
        for index in 0..operand_slots {
            operand |= i64::from(u16::from_le_bytes(*slots.next()?)) << (16 * index);
        }
        if u64::from(end) > offset {
            continue;
        }
        match operation {
            PUSH => {
                frame_pointer_at = if detail == RBP { Some(depth) } else { frame_pointer_at };
                depth += 8;
            }
            ALLOCATE_SMALL => depth += 8 * i64::from(detail) + 8,
            ALLOCATE_LARGE => depth += if detail == 0 { 8 * operand } else { operand },
            SET_FRAME_POINTER | SET_FRAME_POINTER_LARGE if frame & 15 != RBP => return None,
            SET_FRAME_POINTER => (register, depth) = (FRAME_POINTER, -16 * i64::from(frame >> 4)),
            SET_FRAME_POINTER_LARGE => (register, depth) = (FRAME_POINTER, -16 * operand),
            SAVE if detail == RBP => frame_pointer_at = Some(depth + 8 * operand),
            SAVE_FAR if detail == RBP => frame_pointer_at = Some(depth + operand),
            _ => {}
        }
    }
    let cfa = depth + 8;
    Some(RegisterRules {
        cfa: Address { register, offset: cfa.try_into().ok()?, then_add: None },
        return_address: Saved::AtCfa(-8),
        frame_pointer: match frame_pointer_at {
            Some(at) => Saved::AtCfa((at - cfa).try_into().ok()?),
            None => Saved::Unchanged,
        },
        base_pointer: Saved::Lost,
    })
}

#[test]
fn only_the_steps_that_have_run_are_undone() {
    // push rbp (ends at 1), push rbx (2), sub rsp, 0x100 (9)
    let info = [1, 9, 4, 0, 9, ALLOCATE_LARGE, 0x20, 0, 2, 0x30, 1, 0x50];
    let frame = |offset| {
        rules_from_unwind_info(&info, offset).map(|it| (it.cfa.offset, it.frame_pointer)).unwrap()
    };
    let pushed = Saved::AtCfa(-16);
    assert_eq!(
        [0, 1, 2, 9].map(frame),
        [(8, Saved::Unchanged), (16, pushed), (24, pushed), (280, pushed)]
    );
    assert_eq!(rules_from_unwind_info(&info[..6], 9), None);

    // push rbp, sub rsp, 0x20, lea rbp, [rsp+0x20]
    let info = [1, 10, 3, 0x25, 10, SET_FRAME_POINTER, 5, 0x32, 1, 0x50];
    assert_eq!(rules_from_unwind_info(&info, 50), Some(RegisterRules::FRAME_POINTER));
}
