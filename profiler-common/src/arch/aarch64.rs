//! arm64.

// DWARF's numbers of registers.
pub const BASE_POINTER: u8 = 19;
pub const FRAME_POINTER: u8 = 29;
pub const STACK_POINTER: u8 = 31;
pub const PROGRAM_COUNTER: u8 = 32;
/// A call leaves its return address here, and only a function that makes calls saves it.
pub const LINK_REGISTER: Option<u8> = Some(30);

/// The start of the kernel's `struct pt_regs`, which no release has changed.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub x: [u64; 29],
    pub fp: u64,
    pub lr: u64,
    pub sp: u64,
    pub ip: u64,
    pub pstate: u64,
    pub orig_x0: u64,
    /// Negative if the kernel was entered for another reason.
    pub system_call: i32,
    pub _unused: u32,
}

impl Registers {
    /// The register in which an interpreter that GCC has built may keep its current instruction.
    pub const fn interpreter_hint(&self) -> u64 {
        self.x[28]
    }
}

pub const INTERPRETER_HINT_OFFSET: u64 = 8 * 28;

/// Go keeps the running goroutine in x28. Only a program that calls C also has it among the
/// thread's variables, as the first of them.
pub const GOROUTINE_FROM_THREAD_POINTER: i64 = 16;
pub const GOROUTINE_REGISTER_OFFSET: Option<u32> = Some(8 * 28);
/// A Go function saves its caller's frame pointer below its own stack pointer.
pub const GO_FRAME_BELOW_SP: u64 = 16;

/// A signal frame keeps the lowest address of the handler's stack this far below the stack pointer
/// that it interrupted.
pub const SIGNAL_STACK_BELOW_SAVED_SP: u64 = 416;
/// The registers of a signal frame end within this distance from that stack pointer.
pub const REGISTERS_ABOVE_SAVED_SP: u64 = 64;

/// The processor ignores the top byte of a pointer, and allocators may keep a tag there.
pub const fn untagged(pointer: u64) -> u64 {
    pointer & u64::MAX >> 8
}

/// Whether this can point into user space. If so, adding an offset to it cannot overflow.
pub const fn is_pointer(word: u64) -> bool {
    untagged(word) >> 52 == 0
}
