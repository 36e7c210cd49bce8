//! What the sampler needs to know of x86-64.

pub const PAGE_SIZE: u64 = 4096;

/// The kernel's `struct pt_regs`, which is part of its ABI.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub bp: u64,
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

/// Where `Registers` keeps the stack pointer and the instruction pointer.
pub const SP_OFFSET: u64 = core::mem::offset_of!(Registers, sp) as u64;
pub const IP_OFFSET: u64 = core::mem::offset_of!(Registers, ip) as u64;

/// Go keeps the running goroutine this far below the thread pointer.
pub const GOROUTINE_BELOW_THREAD_POINTER: u64 = 8;

/// Where a thread's own data has the pointer to its values for `pthread_getspecific`.
pub const GLIBC_KEYS_OFFSET: u64 = 0x510;
pub const MUSL_KEYS_OFFSET: u64 = 0x80;

/// A signal frame keeps the lowest address of the handler's stack this far below the stack pointer
/// that it interrupted.
pub const SIGNAL_STACK_BELOW_SAVED_SP: u64 = 144;
/// The registers of a signal frame end within this distance from that stack pointer.
pub const REGISTERS_ABOVE_SAVED_SP: u64 = 64;

pub const fn is_kernel_address(address: u64) -> bool {
    (address as i64) < 0
}
