//! What HotSpot's own tables do not say, and what differs between processors.

use binaries::arch::ByProcessor;

/// Where the interpreter keeps things. Registers have DWARF's numbers.
#[derive(Clone, Copy)]
pub struct InterpreterLayout {
    pub bytecode_slot: u64,
    pub bytecode_register: u8,
    /// Until a method's frame is whole, these hold the method and its caller's stack pointer.
    pub method_register: u8,
    pub sender_sp_register: u8,
    /// The return address is here for a part of that time, or else among so many words of the stack.
    pub return_register: u8,
    pub return_words: u64,
}

impl InterpreterLayout {
    pub fn of(release: u64) -> Self {
        ByProcessor {
            x86_64: Self {
                bytecode_slot: if release == 8 { 7 } else { 8 },
                bytecode_register: 13,
                method_register: 3,
                sender_sp_register: 13,
                return_register: 0,
                return_words: 2,
            },
            aarch64: Self {
                bytecode_slot: if release == 8 { 7 } else { 9 },
                bytecode_register: 22,
                method_register: 12,
                sender_sp_register: if release < 20 { 13 } else { 19 },
                return_register: 30,
                return_words: 0,
            },
        }
        .get()
    }
}
