//! Finds a frame's layout by following the code forwards until it returns. That needs no symbols.
//!
//! After a call that never returns, the path runs on into another function. That one returns through
//! the link register, which the call has overwritten, and so gives no rule.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::{
    instructions::{Instruction, decode},
    machine::{Machine, Value},
};
use crate::arch::{
    code::{Code, CodeSite, MissingCode},
    rules::RegisterRules,
};

/// Enough to get out of an interpreter's main loop.
const MAX_INSTRUCTIONS: usize = 6000;

/// Tries paths with fewer calls first. `work` counts the instructions.
pub fn search(
    code: &impl Code,
    site: &CodeSite,
    work: &mut usize,
) -> Result<Option<RegisterRules>, MissingCode> {
    let end = site.function.as_ref().map(|function| function.end);
    let mut first = Machine::default();
    if site.is_return_address {
        first.step(Instruction::Call);
    }
    let mut paths = VecDeque::from([(site.address, first)]);
    let mut visited = HashSet::default();
    while let Some((mut address, mut machine)) = paths.pop_front() {
        while Some(address) != end
            && visited.len() < MAX_INSTRUCTIONS
            && visited.insert(address)
            && let Some(instruction) = decode(code.at(address)?, address)
        {
            *work += 1;
            address = address.wrapping_add(4);
            machine.step(instruction);
            let rules = match instruction {
                Instruction::Return(register) => machine.rules_at_return(register),
                Instruction::JumpThrough(register) => match machine.get(register) {
                    // A linker puts such a jump where the target is too far for a direct one.
                    Value::Constant(target) => {
                        address = target as u64;
                        continue;
                    }
                    _ => machine.rules_at_tail_call(register),
                },
                Instruction::Jump(target) => {
                    address = target;
                    continue;
                }
                Instruction::Branch(target) => {
                    paths.push_front((target, machine.clone()));
                    continue;
                }
                Instruction::Call => {
                    paths.push_back((address, machine));
                    break;
                }
                Instruction::Trap => break,
                _ => continue,
            };
            if rules.is_some() {
                return Ok(rules);
            }
            break;
        }
    }
    Ok(None)
}
