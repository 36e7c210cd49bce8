//! The registers, and what they say about a sample.

use profiler_common::arch::{Registers, STACK_POINTER};

use crate::arch::code::CloneSide;

/// The path from `task_struct` to the thread pointer.
pub const THREAD_POINTER_MEMBER: &str = "thread.fsbase";

pub const REGISTER_COUNT: usize = 17;

#[inline]
pub fn in_dwarf_order(r: &Registers) -> [u64; REGISTER_COUNT] {
    [
        r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.fp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
        r.r14, r.r15, r.ip,
    ]
}

/// Where a signal frame keeps each register, in DWARF order, as an offset from the stack pointer
/// of the trampoline. The frame is a `ucontext`, whose registers start 40 bytes in.
pub fn signal_frame_offsets() -> [u64; REGISTER_COUNT] {
    [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16].map(|slot| 40 + 8 * slot)
}

/// Return addresses are not signed here.
#[inline]
pub fn without_signature(return_address: u64) -> u64 {
    return_address
}

pub fn is_32_bit(registers: &Registers) -> bool {
    registers.cs & 0xffff == 0x23
}

#[inline]
pub fn is_in_exec(registers: &Registers) -> bool {
    if is_32_bit(registers) { [11, 358] } else { [59, 322] }.contains(&registers.orig_ax)
}

#[doc(hidden)]
pub fn in_system_call_exec() -> Registers {
    Registers { orig_ax: 59, ..Registers::default() }
}

/// glibc has no unwind table for the instructions around `clone`, where one would be wrong for
/// either the parent or the child.
pub fn clone_side(registers: &Registers) -> Option<CloneSide> {
    let side = if registers.ax == 0 { CloneSide::Child } else { CloneSide::Parent };
    matches!(registers.orig_ax, 56 | 435).then_some(side)
}

/// Where in a signal frame the interrupted stack pointer is, from the trampoline's stack pointer.
pub fn saved_stack_pointer_offset() -> u64 {
    signal_frame_offsets()[usize::from(STACK_POINTER)]
}

/// Whether this is a new thread that a table would give its parent's callers. Here none does.
pub fn is_new_thread(_: &Registers) -> bool {
    false
}
