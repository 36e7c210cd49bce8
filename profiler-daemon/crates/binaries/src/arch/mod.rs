//! All that depends on the processor. `x86_64` and `aarch64` export the same items, and a build has
//! one of them. On any other processor the commands that only read still work, and sampling is refused.

#[cfg(any(target_arch = "aarch64", feature = "aarch64"))]
mod aarch64;
mod code;
mod rules;
#[cfg(not(any(target_arch = "aarch64", feature = "aarch64")))]
mod x86_64;

#[cfg(any(target_arch = "aarch64", feature = "aarch64"))]
pub use aarch64::*;
pub use code::{CloneSide, Code, CodeSite, Derived, MissingCode, PltEntry};
pub use profiler_common::arch::{
    BASE_POINTER, ByProcessor, FRAME_POINTER, LINK_REGISTER, PROGRAM_COUNTER, Registers,
    STACK_POINTER, is_pointer, untagged,
};
pub use rules::{Address, RegisterRules, Saved};
#[cfg(not(any(target_arch = "aarch64", feature = "aarch64")))]
pub use x86_64::*;

pub fn ensure_supported() -> anyhow::Result<()> {
    anyhow::ensure!(
        cfg!(any(target_arch = "x86_64", target_arch = "aarch64")),
        "sampling works only on x86-64 and arm64, and this machine is {}",
        std::env::consts::ARCH
    );
    Ok(())
}

/// A kernel for arm64 has pages of 4, 16 or 64 KiB.
pub fn start_of_page(address: u64) -> u64 {
    address & !(rustix::param::page_size() as u64 - 1)
}
