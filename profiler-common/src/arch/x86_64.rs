//! x86-64.

// DWARF's numbers of registers.
pub const BASE_POINTER: u8 = 3;
pub const FRAME_POINTER: u8 = 6;
pub const STACK_POINTER: u8 = 7;
pub const PROGRAM_COUNTER: u8 = 16;
/// A call pushes its return address.
pub const LINK_REGISTER: Option<u8> = None;

/// The kernel's `struct pt_regs`, which is part of its ABI.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub fp: u64,
    pub bx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub ax: u64,
    pub cx: u64,
    pub dx: u64,
    pub si: u64,
    pub di: u64,
    pub orig_ax: u64,
    pub ip: u64,
    pub cs: u64,
    pub flags: u64,
    pub sp: u64,
    pub ss: u64,
}

impl Registers {
    /// The register in which an interpreter that GCC has built may keep its current instruction.
    pub const fn interpreter_hint(&self) -> u64 {
        self.r15
    }
}

pub const INTERPRETER_HINT_OFFSET: u64 = core::mem::offset_of!(Registers, r15) as u64;

/// Go keeps the running goroutine just below the thread pointer, and not always in a register.
pub const GOROUTINE_FROM_THREAD_POINTER: i64 = -8;
pub const GOROUTINE_REGISTER_OFFSET: Option<u32> = None;
pub const GO_FRAME_BELOW_SP: u64 = 0;

/// A signal frame keeps the lowest address of the handler's stack this far below the stack pointer
/// that it interrupted.
pub const SIGNAL_STACK_BELOW_SAVED_SP: u64 = 144;
/// The registers of a signal frame end within this distance from that stack pointer.
pub const REGISTERS_ABOVE_SAVED_SP: u64 = 64;

/// Pointers have no tags here.
pub const fn untagged(pointer: u64) -> u64 {
    pointer
}

/// Whether this can point into user space. If so, adding an offset to it cannot overflow.
pub const fn is_pointer(word: u64) -> bool {
    word >> 57 == 0
}
