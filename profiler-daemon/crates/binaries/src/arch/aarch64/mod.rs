//! arm64. A call leaves its return address in the link register, which a function saves only if it
//! calls others. It then keeps it beside the frame pointer, in a *record* anywhere in its frame.

mod derive;
#[cfg(test)]
mod derive_tests;
mod fixed_frames;
mod from_entry;
mod go;
mod instructions;
mod machine;
mod registers;
mod stubs;
#[cfg(test)]
mod table_tests;
mod to_return;
mod unwind_info;
#[cfg(test)]
mod walk_tests;

pub use derive::derive;
pub use fixed_frames::{
    after_prologue, in_epilogue, outside_own_frame, pushed_for_call, variable_returned_by,
};
pub use go::*;
pub use instructions::{CALL_BYTES, is_return_point};
pub use registers::*;
pub use stubs::{corrected, jump_target, plt_entries};
pub use unwind_info::{RUNTIME_FUNCTION_BYTES, RuntimeFunction};

pub const ELF_MACHINE: object::elf::Machine = object::elf::EM_AARCH64;
/// What the vDSO's own names for its functions start with.
pub const VDSO_PREFIX: &[u8] = b"__kernel_";
/// Whether a frame ends just above its saved frame pointer and return address.
pub const FRAME_RECORD_ENDS_FRAME: bool = false;
/// `AUDIT_ARCH_AARCH64`, by which a seccomp filter knows that the numbers below apply.
pub const SECCOMP_ARCH: u32 = 0xc000_00b7;
/// The old system calls that look at a path without opening it. arm64 never had them.
pub const LEGACY_PATH_CALLS: [u32; 0] = [];

/// Starts to load a cache line, and does not wait for it.
#[cfg_attr(not(target_arch = "aarch64"), expect(unused_variables))]
pub fn prefetch<T>(place: *const T) {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this is only a hint, which cannot fault at any address.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) place, options(nostack, readonly));
    }
}
