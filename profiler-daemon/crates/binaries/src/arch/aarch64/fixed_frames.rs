//! Short stretches of generated code. A runtime gives the size of a frame, or says that it has a
//! frame pointer, which holds everywhere but in a prologue or an epilogue.

use std::ops::Range;

use profiler_common::arch::{FRAME_POINTER, STACK_POINTER};

use super::{
    instructions::{Instruction, LINK, decode, decode_all},
    machine::{Machine, Place, Value},
};
use crate::arch::rules::{RegisterRules, Saved};

/// The rules once `code` has run, which starts at a function's entry.
pub fn after_prologue(code: &[u8]) -> Option<RegisterRules> {
    let mut machine = Machine::default();
    decode_all(code, 0).for_each(|instruction| machine.step(instruction));
    machine.rules_since_entry()
}

/// The rules at `address` in `function`, if all that is left to do is to restore registers and leave.
/// `code` starts at that address.
pub fn in_epilogue(code: &[u8], address: u64, function: &Range<u64>) -> Option<RegisterRules> {
    let mut machine = Machine::default();
    for instruction in decode_all(code, address) {
        match instruction {
            Instruction::Return(register) => return machine.rules_at_return(register),
            Instruction::JumpThrough(register) => return machine.rules_at_tail_call(register),
            Instruction::Jump(target) if !function.contains(&target) => {
                return machine.rules_at_return(LINK);
            }
            Instruction::Jump(_) | Instruction::Call | Instruction::Trap => return None,
            _ => machine.step(instruction),
        }
    }
    None
}

/// The rules at the start of `code`, if it is about to set its frame pointer, or to return without
/// restoring it. The register is then the caller's, and following it would skip that caller.
pub fn outside_own_frame(code: &[u8]) -> Option<RegisterRules> {
    let mut machine = Machine::default();
    for instruction in decode_all(code, 0) {
        if instruction == Instruction::Call || instruction.ends_flow() {
            return in_epilogue(code, 0, &(0..u64::MAX))
                .filter(|_| !matches!(instruction, Instruction::Jump(_)));
        }
        machine.step(instruction);
        match machine.get(FRAME_POINTER) {
            value if value == Value::first(FRAME_POINTER) => {}
            // The record ends the frame in nearly all code that is generated.
            Value::Relative(Place { base: STACK_POINTER, offset }) => {
                let bytes = offset.checked_add(16).filter(|&bytes| bytes >= 0)?;
                return Some(RegisterRules {
                    base_pointer: Saved::Lost,
                    ..RegisterRules::after_pushes(bytes)
                });
            }
            _ => return None,
        }
    }
    None
}

/// How much a caller has pushed for one call, by the code that follows it.
pub fn pushed_for_call(after: &[u8]) -> i32 {
    let mut machine = Machine::default();
    decode(after, 0).into_iter().for_each(|instruction| machine.step(instruction));
    let is_epilogue = machine.get(LINK) != Value::first(LINK);
    machine.get(STACK_POINTER).on_stack().filter(|&bytes| bytes == 16 && !is_epilogue).unwrap_or(0)
}

/// For a function at `address` that only returns a variable of 32 bits: where that variable is.
pub fn variable_returned_by(code: &[u8], address: u64) -> Option<u64> {
    let mut machine = Machine::default();
    let mut variables = vec![];
    for instruction in decode_all(code, address) {
        match instruction {
            Instruction::Return(_) => return variables.pop().filter(|_| variables.is_empty()),
            Instruction::Load(access) => {
                if let Value::Constant(variable) = machine.get(access.base).plus(access.offset) {
                    variables.push(variable as u64);
                }
            }
            _ if instruction == Instruction::Call || instruction.ends_flow() => return None,
            _ => {}
        }
        machine.step(instruction);
    }
    None
}
