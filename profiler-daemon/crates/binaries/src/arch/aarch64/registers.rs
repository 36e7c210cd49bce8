//! The registers, and what they say about a sample.

use profiler_common::arch::{Registers, STACK_POINTER, untagged};

use crate::arch::code::CloneSide;

/// The path from `task_struct` to the thread pointer. The kernel saves it there only at a switch, so
/// a new program's first thread has the old program's until it has once left its CPU.
pub const THREAD_POINTER_MEMBER: &str = "thread.uw.tp_value";

pub const REGISTER_COUNT: usize = 33;

const CLONE: i32 = 220;
const CLONE3: i32 = 435;

#[inline]
pub fn in_dwarf_order(registers: &Registers) -> [u64; REGISTER_COUNT] {
    let mut values = [0; REGISTER_COUNT];
    values[..29].copy_from_slice(&registers.x);
    values[29..].copy_from_slice(&[registers.fp, registers.lr, registers.sp, registers.ip]);
    values
}

/// Where a signal frame keeps each register, in DWARF order, as an offset from the stack pointer
/// of the trampoline. The frame is a `siginfo` and a `ucontext`, whose registers start 184 bytes in.
pub fn signal_frame_offsets() -> [u64; REGISTER_COUNT] {
    std::array::from_fn(|number| 128 + 184 + 8 * number as u64)
}

/// Where in a signal frame the interrupted stack pointer is, from the trampoline's stack pointer.
pub fn saved_stack_pointer_offset() -> u64 {
    signal_frame_offsets()[usize::from(STACK_POINTER)]
}

/// A signature takes the bits that addresses leave free, and the kernel chooses how many those are.
/// So the processor is asked to remove it. One that cannot sign does nothing.
#[cfg(target_arch = "aarch64")]
#[inline]
pub fn without_signature(mut return_address: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which changes only the link register and cannot fault.
    unsafe {
        std::arch::asm!("hint #7", inout("lr") return_address, options(nomem, nostack, pure))
    };
    untagged(return_address)
}

/// Tests on another processor take addresses to have the usual 48 bits.
#[cfg(not(target_arch = "aarch64"))]
pub fn without_signature(return_address: u64) -> u64 {
    untagged(return_address) & u64::MAX >> 16
}

pub fn is_32_bit(registers: &Registers) -> bool {
    registers.pstate & 0x10 != 0
}

#[inline]
pub fn is_in_exec(registers: &Registers) -> bool {
    if is_32_bit(registers) { [11, 387] } else { [221, 281] }.contains(&registers.system_call)
}

#[doc(hidden)]
pub fn in_system_call_exec() -> Registers {
    Registers { system_call: 221, ..Registers::default() }
}

/// The child goes on at the same instruction as its parent, which only the registers tell apart.
pub fn clone_side(registers: &Registers) -> Option<CloneSide> {
    let side = if registers.x[0] == 0 { CloneSide::Child } else { CloneSide::Parent };
    matches!(registers.system_call, CLONE | CLONE3).then_some(side)
}

/// Whether this is a new thread that a table would give its parent's callers. `fork` passes no stack.
#[inline]
pub fn is_new_thread(registers: &Registers) -> bool {
    matches!(clone_side(registers), Some(CloneSide::Child)) && registers.x[1] != 0
}
