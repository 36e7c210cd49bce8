//! Finds a frame's layout by following the code forwards until it returns. That needs no symbols.
//!
//! The danger is a call that never returns, after which the path runs on into other code. So paths
//! with fewer calls are tried first, and the stack must be aligned at each call, as the ABI demands.

use std::collections::VecDeque;

use foldhash::HashSet;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind};
use profiler_common::arch::STACK_POINTER;

use super::{
    instructions::{decode, ends_flow, is_call},
    machine::{Machine, is_callee_saved},
};
use crate::arch::{
    code::{Code, MissingCode},
    rules::RegisterRules,
};

/// Enough to get out of an interpreter's main loop.
const MAX_INSTRUCTIONS: usize = 6000;

#[derive(Default)]
pub struct Found {
    pub certain: Option<RegisterRules>,
    /// From a path with a misaligned call. Compilers allow those to small functions of the same file.
    pub likely: Option<RegisterRules>,
}

#[derive(Clone, Default)]
struct Path {
    address: u64,
    machine: Machine,
    /// For each remainder of the stack pointer by 16, whether a call was made with it.
    call_alignments: [bool; 2],
    is_after_call: bool,
    /// Whether what followed a call looked like the start of another function.
    may_have_left: bool,
    /// Whether a saved register has been restored since the last call.
    is_in_epilogue: bool,
}

impl Path {
    fn note_call(&mut self) {
        let sp = self.machine.sp();
        if sp.base == STACK_POINTER {
            self.call_alignments[usize::from(sp.offset % 16 != 0)] = true;
        }
        self.is_after_call = true;
        self.is_in_epilogue = false;
    }

    fn has_called(&self) -> bool {
        self.call_alignments != [false; 2]
    }

    fn is_aligned(&self, rules: &RegisterRules) -> bool {
        let other_remainder = usize::from(rules.cfa.offset % 16 == 0);
        rules.cfa.register != STACK_POINTER || !self.call_alignments[other_remainder]
    }

    fn observe(&mut self, instruction: &Instruction) {
        let saves_register = is_callee_saved(instruction.op0_register());
        match instruction.mnemonic() {
            Mnemonic::Nop | Mnemonic::Endbr64 => self.may_have_left |= self.is_after_call,
            Mnemonic::Push => self.may_have_left |= saves_register && self.has_called(),
            Mnemonic::Pop => self.is_in_epilogue |= saves_register,
            Mnemonic::Leave => self.is_in_epilogue = true,
            _ => {}
        }
        self.is_after_call = false;
    }
}

/// `function_end` is where the function ends, if that is known. `work` counts the instructions.
pub fn search(
    code: &impl Code,
    address: u64,
    is_return_address: bool,
    function_end: Option<u64>,
    work: &mut usize,
) -> Result<Found, MissingCode> {
    let mut first = Path { address, ..Path::default() };
    if is_return_address {
        first.note_call();
    }
    let mut paths = VecDeque::from([first]);
    let mut visited = HashSet::default();
    let mut info = InstructionInfoFactory::new();
    let mut found = Found::default();
    while let Some(mut path) = paths.pop_front() {
        while visited.len() < MAX_INSTRUCTIONS
            && !(path.is_after_call && Some(path.address) == function_end)
            && visited.insert(path.address)
            && let Some(instruction) = decode(code.at(path.address)?, path.address)
        {
            *work += 1;
            path.observe(&instruction);
            path.address = instruction.next_ip();
            let flow = instruction.flow_control();
            if matches!(flow, FlowControl::Return | FlowControl::IndirectBranch) {
                let Some(rules) = path.machine.rules_at_return() else { break };
                // Any other jump through a pointer may stay in the function, as that of a `switch` does.
                let leaves_function = flow == FlowControl::Return
                    || instruction.op0_kind() == OpKind::Memory
                        && instruction.is_ip_rel_memory_operand();
                if path.is_aligned(&rules) {
                    if leaves_function || path.is_in_epilogue {
                        found.certain = Some(rules);
                        return Ok(found);
                    }
                } else if leaves_function && !path.may_have_left {
                    found.likely = found.likely.or(Some(rules));
                }
                break;
            } else if flow == FlowControl::UnconditionalBranch {
                path.address = instruction.near_branch_target();
            } else if ends_flow(&instruction) {
                break;
            } else if instruction.is_jcc_short_or_near() {
                let mut taken = Path { address: instruction.near_branch_target(), ..path.clone() };
                taken.machine.branch(&instruction, true);
                paths.push_front(taken);
                path.machine.branch(&instruction, false);
            } else if is_call(&instruction) {
                path.note_call();
                path.machine.step(&instruction, &mut info);
                paths.push_back(path);
                break;
            } else {
                path.machine.step(&instruction, &mut info);
            }
        }
    }
    Ok(found)
}
