//! Code that keeps a frame pointer does not have it set in its prologue or after its epilogue. The
//! register is then the caller's, and following it would skip that caller.

use iced_x86::{FlowControl, InstructionInfoFactory};
use profiler_common::arch::{FRAME_POINTER, STACK_POINTER};

use super::{
    instructions::{decode, ends_flow, is_call},
    machine::{Machine, Value},
};
use crate::arch::rules::{RegisterRules, Saved};

const MAX_INSTRUCTIONS: usize = 20;

/// The rules at the start of `code`, if it is about to set its frame pointer, or to return without
/// restoring it.
pub fn outside_own_frame(code: &[u8]) -> Option<RegisterRules> {
    let mut machine = Machine::default();
    let mut info = InstructionInfoFactory::new();
    let mut offset = 0;
    for _ in 0..MAX_INSTRUCTIONS {
        let instruction = decode(code.get(usize::try_from(offset).ok()?..)?, offset)?;
        offset = instruction.next_ip();
        match instruction.flow_control() {
            FlowControl::Return => return machine.rules_at_return(),
            FlowControl::UnconditionalBranch => offset = instruction.near_branch_target(),
            _ if ends_flow(&instruction) || is_call(&instruction) => return None,
            _ => machine.step(&instruction, &mut info),
        }
        let frame_pointer = machine.get(FRAME_POINTER);
        if frame_pointer != Value::first(FRAME_POINTER) {
            // A frame pointer leads to the caller's, which was pushed before or since the start.
            let record = frame_pointer.place().filter(|place| place.base == STACK_POINTER)?;
            let is_record = match machine.load(record) {
                Value::Loaded(_) => record.offset >= 0,
                value => value == Value::first(FRAME_POINTER),
            };
            let bytes = record.offset.checked_add(8).filter(|&bytes| is_record && bytes >= 0)?;
            let rules = RegisterRules::with_frame(bytes, Saved::Unchanged);
            return Some(RegisterRules { base_pointer: Saved::Lost, ..rules });
        }
    }
    None
}
