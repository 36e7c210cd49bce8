//! The slots below the frame pointer of one of V8's frames.

use binaries::{
    arch::{ByProcessor, is_pointer},
    unwind::Position,
};
use sys::{MemoryCopy, TargetMemory};

const CONTEXT_OR_TYPE: u64 = 1;
const CLOSURE: u64 = 2;
const BYTECODE: u64 = 4;
const BYTECODE_OFFSET: u64 = 5;
const FEEDBACK: u64 = 6;
/// The marks of the frames through which C++ calls or constructs.
const ENTRY_TYPES: [u64; 2] = [1 << 1, 2 << 1];

/// What differs between processors.
#[derive(Clone, Copy)]
pub struct Convention {
    /// DWARF's number of the register that holds the closure until its frame is built.
    pub closure_register: u8,
    /// A builtin with no frame of its own has pushed at most so many words above its return address.
    pub max_pushed_words: i32,
    /// Baseline code calls a builtin to fill its frame, within so many bytes of its start.
    pub baseline_prologue_bytes: u64,
    /// Whether it has set its frame pointer by then.
    pub baseline_sets_pointer: bool,
}

pub const CONVENTION: Convention = ByProcessor {
    x86_64: Convention {
        closure_register: 5,
        max_pushed_words: 2,
        baseline_prologue_bytes: 32,
        baseline_sets_pointer: false,
    },
    aarch64: Convention {
        closure_register: 1,
        max_pushed_words: 0,
        baseline_prologue_bytes: 64,
        baseline_sets_pointer: true,
    },
}
.get();

#[derive(Clone, Copy)]
pub struct Slots<'a> {
    stack: MemoryCopy<'a>,
    sp: u64,
    fp: u64,
}

impl<'a> Slots<'a> {
    pub fn new(stack: MemoryCopy<'a>, at: Position) -> Option<Self> {
        Some(Self { stack, sp: at.sp?, fp: at.fp? })
    }

    /// `None` for a slot that the frame does not have yet.
    fn word(self, slot: u64) -> Option<u64> {
        self.stack.word(self.fp.checked_sub(8 * slot).filter(|&address| address >= self.sp)?)
    }

    fn object(self, slot: u64) -> Option<u64> {
        self.word(slot).filter(|&word| word & 3 == 1 && is_pointer(word)).map(|word| word - 1)
    }

    pub fn is_entry(self) -> bool {
        self.word(CONTEXT_OR_TYPE).is_some_and(|mark| ENTRY_TYPES.contains(&mark))
    }

    /// `None` unless it is the frame of a function. Others have the mark of their type, and no context.
    pub fn closure(self) -> Option<u64> {
        self.object(CONTEXT_OR_TYPE).and(self.object(CLOSURE))
    }

    // An optimised frame has other things in the slots below.

    pub fn bytecode(self) -> Option<u64> {
        self.closure().and(self.object(BYTECODE))
    }

    /// Only an interpreted frame has one.
    pub fn bytecode_offset(self) -> Option<u64> {
        self.word(BYTECODE_OFFSET).filter(|&word| word as u32 == 0).map(|word| word >> 32)
    }

    /// Up to Node 20, only baseline code has it, and in the slot of the offset.
    pub fn feedback(self) -> [Option<u64>; 2] {
        [self.object(FEEDBACK), self.object(BYTECODE_OFFSET)]
    }
}
