//! The `UNWIND_INFO` of Windows on x64, which .NET uses on Linux too. It lists the steps of a
//! prologue, last first, in slots of two bytes.

use super::{
    registers::{FRAME_POINTER, STACK_POINTER},
    rules::{Address, RegisterRules, Saved},
};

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

pub fn unwind_info_len(header: [u8; HEADER_BYTES]) -> usize {
    HEADER_BYTES + 2 * usize::from(header[2])
}

/// The rules for the instruction at `offset` in the function. They do not hold in an epilogue.
pub fn rules_from_unwind_info(info: &[u8], offset: u64) -> Option<RegisterRules> {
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
        bx: Saved::Lost,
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
