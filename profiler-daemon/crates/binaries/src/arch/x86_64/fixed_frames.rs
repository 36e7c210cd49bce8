//! The prologues and epilogues of generated code whose frames have a fixed size. A runtime gives
//! that size, which holds everywhere but in these few instructions.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::instructions::{decode, ends_flow, is_call};
use crate::arch::rules::{RegisterRules, Saved};

const MAX_INSTRUCTIONS: usize = 24;

/// The rules once `code` has run, which starts at a function's entry.
pub fn after_prologue(mut code: &[u8]) -> Option<RegisterRules> {
    let mut bytes = 0_i32;
    let mut frame_pointer = Saved::Unchanged;
    while !code.is_empty() {
        let instruction = decode(code, 0)?;
        code = &code[instruction.len()..];
        match (instruction.mnemonic(), instruction.op0_register()) {
            (Mnemonic::Push, Register::RBP) if bytes == 0 => {
                bytes = 8;
                frame_pointer = Saved::AtCfa(-16);
            }
            (Mnemonic::Sub, Register::RSP) => {
                bytes = bytes.checked_add(instruction.try_immediate(1).ok()?.try_into().ok()?)?;
            }
            _ if moves_stack(&instruction) => return None,
            _ => {}
        }
    }
    Some(RegisterRules::with_frame(bytes, frame_pointer))
}

/// The rules at `address` in `function`, if all that is left to do is to pop registers and leave.
/// `code` starts at that address.
pub fn in_epilogue(code: &[u8], address: u64, function: &Range<u64>) -> Option<RegisterRules> {
    let mut offset = 0;
    let mut bytes = 0;
    let mut frame_pointer_at = None;
    for _ in 0..MAX_INSTRUCTIONS {
        let rest = code.get(offset..)?;
        let instruction = decode(rest, address.wrapping_add(offset as u64))?;
        offset += instruction.len();
        let leaves = match instruction.flow_control() {
            FlowControl::Return => true,
            FlowControl::UnconditionalBranch => {
                !function.contains(&instruction.near_branch_target())
            }
            // A needless REX.W prefix marks a tail call, and tells it from the jump of a `switch`.
            FlowControl::IndirectBranch => {
                rest[0] & 0xf8 == 0x48 || instruction.is_ip_rel_memory_operand()
            }
            _ => false,
        };
        if leaves {
            let saved = frame_pointer_at.map(|at| Saved::AtCfa(at - bytes - 8));
            return Some(RegisterRules::with_frame(bytes, saved.unwrap_or(Saved::Unchanged)));
        }
        if instruction.mnemonic() == Mnemonic::Pop {
            if instruction.op0_register() == Register::RBP {
                frame_pointer_at = Some(bytes);
            }
            bytes += 8;
        } else if moves_stack(&instruction) || ends_flow(&instruction) || is_call(&instruction) {
            return None;
        }
    }
    None
}

/// How much a caller has pushed for one call, by the code that follows it. Here that is never so.
pub fn pushed_for_call(_after: &[u8]) -> i32 {
    0
}

fn moves_stack(instruction: &Instruction) -> bool {
    instruction.is_stack_instruction()
        || instruction.op0_kind() == OpKind::Register
            && instruction.op0_register() == Register::RSP
            && instruction.mnemonic() != Mnemonic::Cmp
}

#[test]
fn a_frame_grows_through_its_prologue() {
    // mov [rsp-0x14000], eax; push rbp; sub rsp, 0x30
    let code = b"\x89\x84\x24\x00\xc0\xfe\xff\x55\x48\x83\xec\x30";
    let pushed = |bytes| Some(RegisterRules::with_frame(bytes, Saved::AtCfa(-16)));
    assert_eq!(
        [0, 7, 8, 12].map(|len| after_prologue(&code[..len])),
        [Some(RegisterRules::FRAMELESS), Some(RegisterRules::FRAMELESS), pushed(8), pushed(0x38)]
    );
}

#[test]
fn an_epilogue_is_told_from_a_jump_within_the_function() {
    let rules = |code: &[u8]| in_epilogue(code, 0x1010, &(0x1000..0x1100));
    // pop rbx; pop rbp; cmp rsp, [r15+0x340]; ja +1; ret
    let code = b"\x5b\x5d\x49\x3b\xa7\x40\x03\x00\x00\x77\x01\xc3";
    assert_eq!(rules(code), Some(RegisterRules::with_frame(16, Saved::AtCfa(-16))));
    assert_eq!(rules(&code[2..]), Some(RegisterRules::FRAMELESS));
    // add rsp, 8; ret. The frame is still whole.
    assert_eq!(rules(b"\x48\x83\xc4\x08\xc3"), None);
    assert_eq!([rules(b"\xff\xe0"), rules(b"\xeb\x10")], [None; 2]);
    let tail_calls = [rules(b"\x48\xff\xe0"), rules(b"\xe9\x00\x10\x00\x00")];
    assert_eq!(tail_calls, [Some(RegisterRules::FRAMELESS); 2]);
}
