pub use profiler_common::arch::{PAGE_SIZE, Registers};

pub const ELF_MACHINE: object::elf::Machine = object::elf::EM_X86_64;
/// The path from `task_struct` to the thread pointer.
pub const THREAD_POINTER_MEMBER: &str = "thread.fsbase";

// DWARF register numbers.
pub const BX: u8 = 3;
pub const FRAME_POINTER: u8 = 6;
pub const STACK_POINTER: u8 = 7;
pub const PROGRAM_COUNTER: u8 = 16;
pub const REGISTER_COUNT: usize = 17;

pub fn in_dwarf_order(r: &Registers) -> [u64; REGISTER_COUNT] {
    [
        r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
        r.r14, r.r15, r.ip,
    ]
}

/// Where a signal frame keeps each register, in DWARF order, as an offset from the stack pointer
/// of the trampoline. The frame is a `ucontext`, whose registers start 40 bytes in.
pub fn signal_frame_offsets() -> [u64; REGISTER_COUNT] {
    [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16].map(|slot| 40 + 8 * slot)
}

pub fn is_32_bit(registers: &Registers) -> bool {
    registers.cs & 0xffff == 0x23
}

pub fn is_in_exec(registers: &Registers) -> bool {
    if is_32_bit(registers) { [11, 358] } else { [59, 322] }.contains(&registers.orig_ax)
}

pub enum CloneSide {
    Parent,
    Child,
}

/// glibc has no unwind table for the instructions around `clone`, where one would be wrong for
/// either the parent or the child.
pub fn clone_side(registers: &Registers) -> Option<CloneSide> {
    let side = if registers.ax == 0 { CloneSide::Child } else { CloneSide::Parent };
    matches!(registers.orig_ax, 56 | 435).then_some(side)
}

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

/// Starts to load a cache line, and does not wait for it.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch<T>(place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this is only a hint, which cannot fault at any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(place.cast())
    }
}
