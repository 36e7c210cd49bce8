//! All that depends on the processor. A port adds a sibling of `x86_64`, here and in
//! `profiler-common`. Elsewhere the commands that only read still work, and sampling is refused.

mod x86_64;

pub use x86_64::*;

pub fn ensure_supported() -> anyhow::Result<()> {
    anyhow::ensure!(
        cfg!(target_arch = "x86_64"),
        "sampling works only on x86-64, and this machine is {}",
        std::env::consts::ARCH
    );
    Ok(())
}
