//! What the sampler captured of one thread.

use model::Reason;
use sys::MemoryCopy;

use crate::arch::Registers;

pub struct Input<'a> {
    pub registers: &'a Registers,
    /// The instructions from the program counter on.
    pub code: &'a [u8],
    pub stack: MemoryCopy<'a>,
    /// Why the copy may stop short of the stack's end, if it may.
    pub cut_by: Option<Reason>,
    /// For a thread on a signal stack or Go's system stack: a part of the stack that it came from.
    pub other_stack: MemoryCopy<'a>,
    /// Where the main thread's stack began.
    pub initial_sp: u64,
    /// The kernel's walk along frame pointers, which can cross to a stack that was not copied.
    pub chain: &'a [[u8; 8]],
}

impl<'a> Input<'a> {
    /// One with nothing but registers, and a whole stack from their stack pointer on.
    pub fn new(registers: &'a Registers, stack: &'a [u8]) -> Self {
        Self {
            registers,
            code: &[],
            stack: MemoryCopy { start: registers.sp, bytes: stack },
            cut_by: None,
            other_stack: MemoryCopy::default(),
            initial_sp: 0,
            chain: &[],
        }
    }
}
