//! What both the sampler and the daemon need to know of the processor. The two modules have the
//! same items, and a build has one of them.

#[cfg(any(target_arch = "aarch64", feature = "aarch64"))]
mod aarch64;
#[cfg(not(any(target_arch = "aarch64", feature = "aarch64")))]
mod x86_64;

#[cfg(any(target_arch = "aarch64", feature = "aarch64"))]
pub use aarch64::*;
#[cfg(not(any(target_arch = "aarch64", feature = "aarch64")))]
pub use x86_64::*;

/// A read that stays within so many aligned bytes is on one page, whatever size the kernel's have.
pub const SMALLEST_PAGE: u64 = 4096;

/// Where `Registers` keeps the stack pointer and the instruction pointer.
pub const SP_OFFSET: u64 = core::mem::offset_of!(Registers, sp) as u64;
pub const IP_OFFSET: u64 = core::mem::offset_of!(Registers, ip) as u64;

/// A fact that differs between the processors, for the tables of runtimes.
pub struct ByProcessor<T> {
    pub x86_64: T,
    pub aarch64: T,
}

impl<T: Copy> ByProcessor<T> {
    pub const fn get(self) -> T {
        if cfg!(any(target_arch = "aarch64", feature = "aarch64")) {
            self.aarch64
        } else {
            self.x86_64
        }
    }
}

pub const fn is_kernel_address(address: u64) -> bool {
    (address as i64) < 0
}
