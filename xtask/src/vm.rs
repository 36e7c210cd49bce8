//! Fetches the kernels that the tests boot in QEMU.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::tools;

/// The oldest has the strictest verifier, so it is booted in every run.
const OLDEST: &str = "6.1";
const NEWER: &[&str] = &["6.12"];

/// Returns a folder that holds `vmlinuz-SERIES` for the oldest series, or with `full` for each.
pub fn kernels(shell: &Shell, full: bool) -> Result<PathBuf> {
    let folder = shell.create_dir(tools::cache(shell)?.join("kernels"))?;
    for series in [OLDEST].iter().chain(if full { NEWER } else { &[] }) {
        let image = folder.join(format!("vmlinuz-{series}"));
        if !image.exists() {
            // An interrupted download must not pass for a kernel.
            let partial = folder.join("partial");
            tools::apt_update(shell)?;
            fetch(shell, &[], series, "cloud-amd64", &partial)?;
            std::fs::rename(partial, image)?;
        }
    }
    Ok(folder)
}

/// Debian drops old point releases, so this takes the newest that is on offer. `apt` has options.
pub fn fetch(
    shell: &Shell,
    apt: &[String],
    series: &str,
    flavour: &str,
    image: &Path,
) -> Result<()> {
    let pattern = format!(r"^linux-image-{}\..*-{flavour}-unsigned$", series.replace('.', r"\."));
    let listing = cmd!(shell, "apt-cache {apt...} search --names-only {pattern}").read()?;
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|word| word.parse().ok()).collect()
    };
    let package =
        (listing.lines().filter_map(|line| line.split(' ').next()))
            .max_by_key(numbers)
            .with_context(|| format!("apt offers no {flavour} kernel of the {series} series"))?;

    let scratch = shell.create_temp_dir()?;
    let _inside = shell.push_dir(scratch.path());
    cmd!(shell, "apt-get {apt...} -qq download {package}").run()?;
    let archives = shell.read_dir(".")?;
    cmd!(shell, "dpkg-deb -x {archives...} .").run()?;
    let mut files = shell.read_dir("boot")?.into_iter();
    let found = files.find(|file| file.to_string_lossy().contains("/vmlinuz-"));
    Ok(shell.copy_file(found.with_context(|| format!("{package} holds no kernel"))?, image)?)
}
