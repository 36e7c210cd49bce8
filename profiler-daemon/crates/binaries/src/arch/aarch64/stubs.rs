//! Recognises the short stubs that linkers write.

use super::instructions::{Instruction, ZERO, decode_all};
use crate::arch::{
    code::PltEntry,
    rules::{Address, RegisterRules, Saved},
};

/// `bti c`, which marks where an indirect call may land.
const LANDING_PAD: [u8; 4] = 0xd503_245f_u32.to_le_bytes();
/// With that mark, and a check of the target's signature.
const LONGEST_ENTRY: usize = 6;

/// An entry is `adrp x16, PAGE; ldr x17, [x16, #SLOT]; add x16, ...; br x17`. Its size depends on
/// the protections that it has, and the section's header need not say.
pub fn plt_entries(code: &[u8], start: u64, _entry_size: u64) -> impl Iterator<Item = PltEntry> {
    (0..code.len()).step_by(4).filter_map(move |offset| {
        let address = start.checked_add(offset as u64)?;
        let mut instructions = decode_all(&code[offset..], address).take(LONGEST_ENTRY);
        let Instruction::Add { to: 16, from: ZERO, value: page } = instructions.next()? else {
            return None;
        };
        let Instruction::Load(access) = instructions.next()? else { return None };
        let rest = instructions.position(|it| it == Instruction::JumpThrough(17))? as u64;
        let pad = if code[..offset].ends_with(&LANDING_PAD) { 4 } else { 0 };
        Some(PltEntry {
            addresses: address - pad..address.checked_add(4 * (rest + 3))?,
            slot: page.wrapping_add(access.offset) as u64,
        })
    })
}

/// Where a function that is nothing but a jump leads. It may sign and check its return address first.
pub fn jump_target(function: &[u8], address: u64) -> Option<u64> {
    match decode_all(function, address).find(|it| *it != Instruction::Other)? {
        Instruction::Jump(target) => Some(target),
        _ => None,
    }
}

/// The table of glibc's `_dl_runtime_resolve` leaves out the two words that the PLT has pushed for
/// it. The return address is one of them, and so seems to lie outside the frame.
pub fn corrected(rules: RegisterRules) -> RegisterRules {
    const PUSHED: i32 = 16;
    if rules.return_address != Saved::AtCfa(8) {
        return rules;
    }
    let moved = |saved| match saved {
        Saved::AtCfa(offset) => Saved::AtCfa(offset.saturating_sub(PUSHED)),
        other => other,
    };
    RegisterRules {
        cfa: Address { offset: rules.cfa.offset.saturating_add(PUSHED), ..rules.cfa },
        return_address: moved(rules.return_address),
        frame_pointer: moved(rules.frame_pointer),
        base_pointer: moved(rules.base_pointer),
    }
}
