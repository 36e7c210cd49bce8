//! Decodes instructions, from code of which only parts may be at hand.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

const LONGEST_INSTRUCTION: usize = 15;
/// `is_return_point` wants this many bytes on each side of the address.
pub const CALL_BYTES: usize = 9;

/// `None` for bytes that are no instruction.
pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let bytes = &bytes[..bytes.len().min(LONGEST_INSTRUCTION)];
    let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}

/// Each instruction that could end where `bytes` do. Code cannot be read backwards with certainty.
pub fn ending_at(bytes: &[u8]) -> impl Iterator<Item = Instruction> {
    (1..=bytes.len().min(LONGEST_INSTRUCTION)).filter_map(|len| {
        decode(&bytes[bytes.len() - len..], 0).filter(|instruction| instruction.len() == len)
    })
}

pub fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
}

/// Whether the next instruction can run only if something jumps to it.
pub fn ends_flow(instruction: &Instruction) -> bool {
    use FlowControl::*;
    let flow = instruction.flow_control();
    matches!(flow, UnconditionalBranch | IndirectBranch | Return | Exception)
        || matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3)
}

/// `mov $15, %rax` or `%eax`, and `syscall`: the call of `rt_sigreturn` that a handler returns to.
pub fn is_signal_trampoline(code: &[u8]) -> bool {
    let forms: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
    forms.iter().any(|form| code.starts_with(form))
}

/// Whether a function can return to the address between `before` and `after`.
pub fn is_return_point(before: &[u8], after: &[u8]) -> bool {
    ending_at(before).any(|instruction| is_call(&instruction)) || is_signal_trampoline(after)
}

/// For a function at `address` that only returns a variable of 32 bits: where that variable is.
pub fn variable_returned_by(code: &[u8], address: u64) -> Option<u64> {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let body: Vec<_> = decoder.iter().take_while(|it| !ends_flow(it)).collect();
    let returns = decoder.position() < code.len() && !body.iter().any(is_call);
    match Vec::from_iter(body.iter().filter(|it| it.is_ip_rel_memory_operand()))[..] {
        [only] if returns => Some(only.ip_rel_memory_address()),
        _ => None,
    }
}
