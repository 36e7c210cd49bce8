//! Recognises the short stubs that linkers write.

const END_BRANCH: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

/// The address of the GOT slot that the PLT entry at `address` jumps through.
pub fn plt_slot(entry: &[u8], address: u64) -> Option<u64> {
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
