//! x86-64.

mod derive;
#[cfg(test)]
mod derive_tests;
mod fixed_frames;
mod from_entry;
mod go;
mod instructions;
mod machine;
mod prologue;
mod registers;
mod stubs;
mod to_return;
mod unwind_info;

pub use derive::derive;
pub use fixed_frames::{after_prologue, in_epilogue, pushed_for_call};
pub use go::*;
pub use instructions::{CALL_BYTES, is_return_point, variable_returned_by};
pub use prologue::outside_own_frame;
pub use registers::*;
pub use stubs::{corrected, jump_target, plt_entries};
pub use unwind_info::{RUNTIME_FUNCTION_BYTES, RuntimeFunction};

pub const ELF_MACHINE: object::elf::Machine = object::elf::EM_X86_64;
/// What the vDSO's own names for its functions start with.
pub const VDSO_PREFIX: &[u8] = b"__vdso_";
/// Whether a frame ends just above its saved frame pointer and return address.
pub const FRAME_RECORD_ENDS_FRAME: bool = true;
/// `AUDIT_ARCH_X86_64`, by which a seccomp filter knows that the numbers below apply.
pub const SECCOMP_ARCH: u32 = 0xc000_003e;
/// The old system calls that look at a path without opening it: `stat`, `lstat` and `readlink`.
pub const LEGACY_PATH_CALLS: [u32; 3] = [4, 6, 89];

/// Starts to load a cache line, and does not wait for it.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch<T>(place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this is only a hint, which cannot fault at any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(place.cast())
    }
}
