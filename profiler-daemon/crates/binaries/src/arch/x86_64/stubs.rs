//! Recognises the short stubs that linkers write.

use crate::arch::{code::PltEntry, rules::RegisterRules};

const END_BRANCH: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

/// `entry_size` is what the header of the section at `start` says.
pub fn plt_entries(code: &[u8], start: u64, entry_size: u64) -> impl Iterator<Item = PltEntry> {
    let size = if entry_size == 8 { 8 } else { 16 };
    (0..).zip(code.chunks(size as usize)).filter_map(move |(index, entry)| {
        let address = start.checked_add(index * size)?;
        let addresses = address..address.checked_add(size)?;
        Some(PltEntry { addresses, slot: plt_slot(entry, address)? })
    })
}

fn plt_slot(entry: &[u8], address: u64) -> Option<u64> {
    let code = entry.strip_prefix(END_BRANCH).unwrap_or(entry);
    let code = code.strip_prefix(&[0xf2]).unwrap_or(code);
    relative_target(entry, code.strip_prefix(&[0xff, 0x25])?, address)
}

/// Where a function that is nothing but a jump leads.
pub fn jump_target(function: &[u8], address: u64) -> Option<u64> {
    let code = function.strip_prefix(END_BRANCH).unwrap_or(function);
    relative_target(function, code.strip_prefix(&[0xe9])?, address)
}

fn relative_target(whole: &[u8], operand: &[u8], address: u64) -> Option<u64> {
    let next_instruction = address.checked_add((whole.len() - operand.len() + 4) as u64)?;
    next_instruction.checked_add_signed(i32::from_le_bytes(*operand.first_chunk()?).into())
}

/// No table of a stub is known to be wrong here.
pub fn corrected(rules: RegisterRules) -> RegisterRules {
    rules
}
