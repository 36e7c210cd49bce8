//! Works out the unwind rule of code that has no table, from its instructions.

use iced_x86::{Instruction, Mnemonic, Register};

use super::{
    from_entry::{self, Target},
    instructions::{decode, ending_at, ends_flow, is_call, is_signal_trampoline},
    to_return,
};
use crate::arch::{
    code::{Code, CodeSite, Derived, MissingCode},
    rules::RegisterRules,
};

/// Adds the number of instructions that it has looked at to `work`.
pub fn derive(code: &impl Code, site: &CodeSite, work: &mut usize) -> Result<Derived, MissingCode> {
    let &CodeSite { address, is_return_address, ref function, entry_point } = site;
    let target = Target { address, is_return_address };
    if is_signal_trampoline(code.at(address)?) {
        return Ok(Derived::SignalTrampoline);
    }
    if entry_point != 0 && from_entry::is_near_entry(code, entry_point, target)?
        || is_return_address && starts_thread(code, address)?
    {
        return Ok(Derived::Root);
    }
    let end = function.as_ref().map(|function| function.end);
    let forwards = to_return::search(code, address, is_return_address, end, work)?;
    let mut rules = forwards.certain;
    if rules.is_none() {
        rules = match function {
            Some(function) => from_entry::in_function(code, function, target, work)?,
            None if !is_return_address && passes_call_on(code, address)? => {
                Some(RegisterRules::FRAMELESS)
            }
            None => from_entry::without_symbol(code, target, work)?,
        };
    }
    Ok(rules.or(forwards.likely).map_or(Derived::Unknown, Derived::Rules))
}

/// Whether this is a whole function that only jumps to one of its arguments.
fn passes_call_on(code: &impl Code, address: u64) -> Result<bool, MissingCode> {
    use Register::{R8, R9, RCX, RDI, RDX, RSI};
    const BEFORE: usize = 15;
    let Some(jump) = decode(code.at(address)?, address) else { return Ok(false) };
    let is_padding = |it: Instruction| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
    let before = code.at(address.saturating_sub(BEFORE as u64))?.get(..BEFORE).unwrap_or_default();
    // The jump of a `switch` has the code that computes its target before it, and no padding.
    Ok(jump.is_jmp_near_indirect()
        && [RDI, RSI, RDX, RCX, R8, R9].contains(&jump.op0_register())
        && address.is_multiple_of(16)
        && ending_at(before).any(|it| is_padding(it) || ends_flow(&it)))
}

/// A new thread clears the frame pointer, calls its function, and halts after its call of `exit`.
fn starts_thread(code: &impl Code, return_address: u64) -> Result<bool, MissingCode> {
    const BEFORE: usize = 24;
    const CLEAR_FRAME_POINTER: &[u8] = &[0x31, 0xed];
    let before = code.at(return_address.saturating_sub(BEFORE as u64))?;
    if !before.windows(2).take(BEFORE).any(|bytes| bytes == CLEAR_FRAME_POINTER) {
        return Ok(false);
    }
    let mut address = return_address;
    for _ in 0..8 {
        let Some(instruction) = decode(code.at(address)?, address) else { break };
        if ends_flow(&instruction) || is_call(&instruction) {
            return Ok(instruction.mnemonic() == Mnemonic::Hlt);
        }
        address = instruction.next_ip();
    }
    Ok(false)
}
