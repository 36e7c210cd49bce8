//! A small machine that follows pointers through an interpreter's frames, and notes what it finds.
//!
//! The daemon writes a program for each release of an interpreter, so the sampler knows no layout.
//! The sampler runs it at each sample, and the daemon runs it for a thread that is asleep.

use crate::arch::untagged;

pub const MAX_PROGRAMS: u32 = 64;
pub const MAX_OPERATIONS: usize = 128;
/// This bounds the time for a list that goes round in a circle. A frame takes up to 60.
pub const MAX_STEPS: u32 = 32_768;
pub const MAX_WORDS: usize = 8192;
/// With the NUL at its end.
pub const MAX_TEXT_BYTES: usize = 256;
pub const REGISTERS: usize = 16;

/// The registers that have a value at the start. All others are zero.
pub mod register {
    /// No program writes this one.
    pub const ZERO: u8 = 0;
    pub const THREAD_POINTER: u8 = 1;
    pub const ADDRESS: u8 = 2;
    pub const OFFSET: u8 = 3;
    /// The thread's own `Registers::interpreter_hint`.
    pub const HINT: u8 = 4;
    pub const FIRST_FREE: u8 = 5;
}

/// What an operation does. Its *operand* is register `b` plus `value`.
pub mod code {
    pub const STOP: u8 = 0;
    /// `a` becomes the `detail` bytes at the operand, which is aligned for them.
    pub const LOAD: u8 = 1;
    /// `a` becomes the operand.
    pub const SET: u8 = 2;
    /// `a` grows by `b` times `value`.
    pub const ADD_PRODUCT: u8 = 3;
    /// `a` becomes the bits that `b` and `value` share.
    pub const MASK: u8 = 4;
    /// These compare `a` with the operand, and go to the operation number `detail`.
    pub const JUMP_IF_EQUAL: u8 = 5;
    pub const JUMP_IF_OTHER: u8 = 6;
    pub const JUMP_IF_BELOW: u8 = 7;
    /// Notes the operand.
    pub const NOTE: u8 = 8;
    /// Notes the length of the text at the operand, with its NUL, and then its bytes in whole words.
    /// The length is zero if it cannot be read.
    pub const NOTE_TEXT: u8 = 9;
}

/// The first word of the notes.
pub mod status {
    pub const RUNNING: u64 = 0;
    pub const WHOLE: u64 = 1;
    pub const FULL: u64 = 2;
    pub const UNREADABLE: u64 = 3;
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Operation {
    pub code: u8,
    pub a: u8,
    pub b: u8,
    pub detail: u8,
    pub value: i32,
}

pub type Program = [Operation; MAX_OPERATIONS];

/// Which program the sampler runs for a process, and on what.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Start {
    pub address: u64,
    pub offset: i32,
    /// Its place among the programs. Zero stands for none.
    pub program: u32,
}

/// A record in the ring, of which only the words in use are sent. The thread's next sample is that
/// for which they were noted.
#[repr(C)]
pub struct Notes {
    pub tag: u32,
    pub tid: u32,
    pub words: [u64; MAX_WORDS],
}

#[repr(C)]
pub struct Machine {
    pub registers: [u64; REGISTERS],
    pub next: u64,
    pub len: u64,
    pub notes: Notes,
}

/// The memory of the interpreter's process.
pub trait Source {
    /// `address` is a multiple of eight.
    fn word(&mut self, address: u64) -> Option<u64>;

    /// Gives the length with the NUL, which ends a longer text early, or zero.
    fn text(&self, address: u64, out: &mut [u64; MAX_TEXT_BYTES / 8]) -> u64;
}

impl Machine {
    #[inline(always)]
    pub fn reset(&mut self, start: &Start, thread_pointer: u64, hint: u64) {
        for register in &mut self.registers {
            // SAFETY: it is a valid reference. A plain loop would become a call, which BPF is spared.
            unsafe { core::ptr::write_volatile(register, 0) };
        }
        self.registers[register::THREAD_POINTER as usize] = thread_pointer;
        self.registers[register::ADDRESS as usize] = start.address;
        self.registers[register::OFFSET as usize] = start.offset as u64;
        self.registers[register::HINT as usize] = hint;
        (self.next, self.len, self.notes.words[0]) = (0, 1, status::RUNNING);
    }

    /// Says whether to go on.
    #[inline(always)]
    pub fn step(&mut self, program: &Program, memory: &mut impl Source) -> bool {
        let status = self.execute(&program[self.next as usize % MAX_OPERATIONS], memory);
        self.notes.words[0] = status;
        status == status::RUNNING
    }

    #[inline(always)]
    fn execute(&mut self, operation: &Operation, memory: &mut impl Source) -> u64 {
        let &Operation { code, a, b, detail, value } = operation;
        let b = self.registers[usize::from(b) % REGISTERS];
        let a = &mut self.registers[usize::from(a) % REGISTERS];
        let operand = b.wrapping_add(value as u64);
        self.next = self.next.wrapping_add(1);
        match code {
            code::LOAD => {
                let Some(word) = memory.word(untagged(operand) & !7) else {
                    return status::UNREADABLE;
                };
                *a = word >> (8 * (operand & 7))
                    & u64::MAX.wrapping_shr(64_u32.wrapping_sub(8 * u32::from(detail)));
            }
            code::SET => *a = operand,
            code::ADD_PRODUCT => *a = a.wrapping_add(b.wrapping_mul(value as u64)),
            code::MASK => *a = b & value as u64,
            code::JUMP_IF_EQUAL if *a == operand => self.next = detail.into(),
            code::JUMP_IF_OTHER if *a != operand => self.next = detail.into(),
            code::JUMP_IF_BELOW if *a < operand => self.next = detail.into(),
            code::JUMP_IF_EQUAL | code::JUMP_IF_OTHER | code::JUMP_IF_BELOW => {}
            code::NOTE | code::NOTE_TEXT => return self.note(code, operand, memory),
            _ => return status::WHOLE,
        }
        status::RUNNING
    }

    #[inline(always)]
    fn note(&mut self, code: u8, operand: u64, memory: &impl Source) -> u64 {
        const TEXT_WORDS: usize = MAX_TEXT_BYTES / 8;
        let len = self.len as usize;
        if len >= MAX_WORDS - TEXT_WORDS {
            return status::FULL;
        }
        // SAFETY: so many words are left. The verifier cannot follow the checks of a slice.
        let (first, text) = unsafe {
            let first = self.notes.words.as_mut_ptr().add(len);
            (&mut *first, &mut *first.add(1).cast::<[u64; TEXT_WORDS]>())
        };
        let mut used = 1;
        *first = operand;
        if code == code::NOTE_TEXT {
            *first = memory.text(untagged(operand), text);
            used += first.div_ceil(8);
        }
        self.len = len as u64 + used;
        status::RUNNING
    }
}
