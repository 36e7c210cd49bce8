//! Finds a frame's layout by following the code from the entry of its function. This serves where no
//! path returns: in an endless loop, or in a function that ends the process.

use std::{collections::VecDeque, ops::Range};

use foldhash::HashSet;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register};
use profiler_common::arch::STACK_POINTER;

use super::{
    instructions::{decode, ending_at, ends_flow, is_call},
    machine::{Machine, is_callee_saved},
};
use crate::arch::{
    code::{Code, MissingCode},
    rules::RegisterRules,
};

const MAX_INSTRUCTIONS: usize = 4000;
/// How far before an address the entry of a function with no symbol is looked for.
const MAX_DISTANCE: u64 = 4096;
const MAX_CANDIDATES: usize = 24;
/// A prologue begins within this many instructions of the entry, and ends within this many bytes.
const INSTRUCTIONS_BEFORE_PROLOGUE: usize = 6;
const PROLOGUE_BYTES: u64 = 128;

#[derive(Clone, Copy)]
pub struct Target {
    pub address: u64,
    /// If so, it is reached only by returning from the call before it.
    pub is_return_address: bool,
}

#[derive(Default)]
struct Survey {
    is_reached: bool,
    at_target: Option<RegisterRules>,
    /// The rules at each jump through a pointer, which may lead to code that was not reached.
    at_switches: Vec<Option<RegisterRules>>,
    /// Whether the stack was aligned at the first call, and at the call before the target.
    is_aligned: Option<bool>,
}

/// Follows all paths from `entry`, those with fewer calls first.
fn survey(
    code: &impl Code,
    entry: u64,
    target: Target,
    work: &mut usize,
) -> Result<Survey, MissingCode> {
    let mut survey = Survey::default();
    let mut paths = VecDeque::from([(entry, Machine::default())]);
    let mut visited = HashSet::default();
    let mut info = InstructionInfoFactory::new();
    while let Some((mut address, mut machine)) = paths.pop_front()
        && !(survey.is_reached && survey.is_aligned.is_some())
    {
        while visited.len() < MAX_INSTRUCTIONS
            && visited.insert(address)
            && let Some(instruction) = decode(code.at(address)?, address)
        {
            *work += 1;
            let is_target = match target.is_return_address {
                true => is_call(&instruction) && instruction.next_ip() == target.address,
                false => address == target.address,
            };
            if is_target {
                survey.is_reached = true;
                survey.at_target = machine.rules_since_entry();
            }
            address = instruction.next_ip();
            match instruction.flow_control() {
                FlowControl::UnconditionalBranch => address = instruction.near_branch_target(),
                FlowControl::IndirectBranch => {
                    survey.at_switches.push(machine.rules_since_entry());
                    break;
                }
                _ if ends_flow(&instruction) => break,
                _ if instruction.is_jcc_short_or_near() => {
                    let mut taken = machine.clone();
                    taken.branch(&instruction, true);
                    paths.push_front((instruction.near_branch_target(), taken));
                    machine.branch(&instruction, false);
                }
                _ if is_call(&instruction) => {
                    let sp = machine.sp();
                    // A function that aligns its own stack has done what the test is for.
                    let is_aligned = sp.base != STACK_POINTER || sp.offset % 16 == -8;
                    if survey.is_aligned.is_none() || is_target {
                        survey.is_aligned = Some(is_aligned && survey.is_aligned != Some(false));
                    }
                    machine.step(&instruction, &mut info);
                    paths.push_back((address, machine));
                    break;
                }
                _ => machine.step(&instruction, &mut info),
            }
        }
    }
    Ok(survey)
}

/// Whether `target` runs before the first call from `entry` has returned.
pub fn is_near_entry(code: &impl Code, entry: u64, target: Target) -> Result<bool, MissingCode> {
    let mut address = entry;
    while target.address.wrapping_sub(entry) < PROLOGUE_BYTES
        && address < target.address
        && let Some(instruction) = decode(code.at(address)?, address)
    {
        address = instruction.next_ip();
        if is_call(&instruction) || ends_flow(&instruction) {
            return Ok(target.is_return_address && address == target.address);
        }
    }
    Ok(address == target.address && !target.is_return_address)
}

pub fn in_function(
    code: &impl Code,
    function: &Range<u64>,
    target: Target,
    work: &mut usize,
) -> Result<Option<RegisterRules>, MissingCode> {
    let survey = survey(code, function.start, target, work)?;
    if survey.is_reached {
        return Ok(survey.at_target);
    }
    // The cases of a `switch` run in the frame in which it jumped. Jumps with no frame are tail calls.
    let mut switches =
        survey.at_switches.into_iter().filter(|it| it.is_none_or(|it| it.cfa.offset != 8));
    let first = switches.next().flatten();
    Ok(first.filter(|first| switches.all(|other| other.is_some_and(|it| it.cfa == first.cfa))))
}

/// Tries each place before the target that looks like an entry. Code inside a function keeps the stack
/// aligned, and a true entry is 8 bytes off, so the alignment at a call tells the two apart.
pub fn without_symbol(
    code: &impl Code,
    target: Target,
    work: &mut usize,
) -> Result<Option<RegisterRules>, MissingCode> {
    let mut found = None;
    let mut limit = target.address.saturating_sub(MAX_DISTANCE);
    let mut candidates = 0;
    let mut entry = target.address;
    while entry > limit && candidates < MAX_CANDIDATES {
        if looks_like_entry(code, entry, work)? {
            candidates += 1;
            let survey = survey(code, entry, target, work)?;
            if survey.is_aligned == Some(true) && survey.at_target.is_some() {
                // This may be the middle of a prologue, so look a little further for its start.
                limit = limit.max(entry.saturating_sub(PROLOGUE_BYTES));
                found = survey.at_target;
            }
        }
        entry -= 1;
    }
    Ok(found)
}

fn looks_like_entry(code: &impl Code, entry: u64, work: &mut usize) -> Result<bool, MissingCode> {
    const BEFORE: usize = 15;
    let Some(before) = code.at(entry.saturating_sub(BEFORE as u64))?.get(..BEFORE) else {
        return Ok(false);
    };
    // Nearly every instruction that can end a function, or pad one, ends in one of these bytes.
    let may_end_function = matches!(before[BEFORE - 1], 0x00 | 0x0b | 0x90 | 0xc3 | 0xcc | 0xe0..)
        || before[BEFORE - 2] == 0xeb;
    if !may_end_function {
        return Ok(false);
    }
    *work += BEFORE;
    let ends_function =
        |it: Instruction| ends_flow(&it) || is_call(&it) || it.mnemonic() == Mnemonic::Nop;
    if !ending_at(before).any(ends_function) {
        return Ok(false);
    }
    let mut address = entry;
    for _ in 0..INSTRUCTIONS_BEFORE_PROLOGUE {
        let Some(instruction) = decode(code.at(address)?, address) else { break };
        let operand = instruction.op0_register();
        match instruction.mnemonic() {
            // Clang pushes rax to align the stack.
            Mnemonic::Push => return Ok(is_callee_saved(operand) || operand == Register::RAX),
            Mnemonic::Sub if operand == Register::RSP => return Ok(true),
            _ if ends_flow(&instruction) || is_call(&instruction) => break,
            _ => address = instruction.next_ip(),
        }
    }
    Ok(false)
}
