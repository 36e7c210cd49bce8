//! Finds a frame's layout by following the code from the entry of its function. This serves where no
//! path returns: in an endless loop, or in a function that ends the process.

use std::collections::VecDeque;

use foldhash::HashSet;
use profiler_common::arch::STACK_POINTER;

use super::{
    instructions::{Instruction, LINK, decode},
    machine::Machine,
};
use crate::arch::{
    code::{Code, CodeSite, MissingCode},
    rules::RegisterRules,
};

const MAX_INSTRUCTIONS: usize = 4000;
/// How many instructions before an address the prologue of a function with no symbol is looked for.
const MAX_DISTANCE: u64 = 1024;
const PROLOGUE_INSTRUCTIONS: u64 = 32;

/// For a caller that is its call, since only that is known to be in the function.
fn target_of(site: &CodeSite) -> u64 {
    site.address.wrapping_sub(4 * u64::from(site.is_return_address))
}

pub fn search(
    code: &impl Code,
    site: &CodeSite,
    work: &mut usize,
) -> Result<Option<RegisterRules>, MissingCode> {
    let entry = match &site.function {
        Some(function) => Some(function.start),
        None => nearest_prologue(code, target_of(site), work)?,
    };
    entry.map_or(Ok(None), |entry| survey(code, entry, site, work))
}

/// Follows all paths from `entry`, those with fewer calls first.
fn survey(
    code: &impl Code,
    entry: u64,
    site: &CodeSite,
    work: &mut usize,
) -> Result<Option<RegisterRules>, MissingCode> {
    // With no symbol, the code after a call that never returns may be another function's. A caller's
    // own prologue would then have been nearer, but a leaf need not have one.
    let may_pass_calls = site.function.is_some() || site.is_return_address;
    let mut paths = VecDeque::from([(entry, Machine::default())]);
    let mut visited = HashSet::default();
    let mut at_switches = vec![];
    while let Some((mut address, mut machine)) = paths.pop_front() {
        while site.function.as_ref().is_none_or(|function| function.contains(&address))
            && visited.len() < MAX_INSTRUCTIONS
            && visited.insert(address)
            && let Some(instruction) = decode(code.at(address)?, address)
        {
            *work += 1;
            if address == target_of(site) {
                return Ok(machine.rules_since_entry());
            }
            address = address.wrapping_add(4);
            machine.step(instruction);
            match instruction {
                Instruction::Jump(target) => address = target,
                Instruction::Branch(target) => paths.push_front((target, machine.clone())),
                Instruction::JumpThrough(_) => at_switches.push(machine.rules_since_entry()),
                Instruction::Call if may_pass_calls => paths.push_back((address, machine.clone())),
                _ => {}
            }
            let is_jump = matches!(instruction, Instruction::Jump(_));
            if instruction == Instruction::Call || instruction.ends_flow() && !is_jump {
                break;
            }
        }
    }
    // The cases of a `switch` run in the frame in which it jumped. Jumps with no frame are tail calls.
    let mut switches = at_switches.into_iter().filter(|it| it.is_none_or(|it| it.cfa.offset != 0));
    let first = switches.next().flatten().filter(|_| site.function.is_some());
    Ok(first.filter(|first| switches.all(|other| other.is_some_and(|it| it.cfa == first.cfa))))
}

/// Looks back for the instruction that saves the link register, and for those that made room before.
fn nearest_prologue(
    code: &impl Code,
    target: u64,
    work: &mut usize,
) -> Result<Option<u64>, MissingCode> {
    let mut saved_at = None;
    let mut entry = None;
    for address in (1..MAX_DISTANCE).map_while(|count| target.checked_sub(4 * count)) {
        let Some(instruction) = decode(code.at(address)?, address) else { break };
        *work += 1;
        if let Some(saved_at) = saved_at
            && (saved_at - address > 4 * PROLOGUE_INSTRUCTIONS
                || instruction.ends_flow()
                || instruction == Instruction::Call)
        {
            break;
        }
        if let Instruction::Store(access) = instruction
            && access.base == STACK_POINTER
            && access.registers.contains(&LINK)
        {
            saved_at.get_or_insert(address);
        }
        if saved_at.is_some() {
            entry = Some(address);
        }
    }
    Ok(entry)
}

/// Whether the site runs before the first call from the program's entry point has returned.
pub fn is_near_entry(code: &impl Code, site: &CodeSite) -> Result<bool, MissingCode> {
    let target = target_of(site);
    if site.entry_point == 0 || target.wrapping_sub(site.entry_point) >= 4 * PROLOGUE_INSTRUCTIONS {
        return Ok(false);
    }
    for address in (site.entry_point..target).step_by(4) {
        let instruction = decode(code.at(address)?, address);
        if instruction.is_none_or(|it| it == Instruction::Call || it.ends_flow()) {
            return Ok(false);
        }
    }
    Ok(true)
}
