//! Builds what is released: a static binary, as a tarball and a .deb.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

/// With a target named, the flag does not reach build scripts and macros, which cannot be static.
const TARGET: &str = "x86_64-unknown-linux-gnu";
const STATIC: (&str, &str) = ("RUSTFLAGS", "-Ctarget-feature=+crt-static");

pub fn run(shell: &Shell, verify: bool) -> Result<()> {
    cmd!(shell, "cargo build --locked --release --package profiler-daemon --target {TARGET}")
        .envs([STATIC])
        .run()?;
    let target = tools::target(shell);
    let (binary, folder) = (target.join(TARGET).join("release/profiler"), target.join("dist"));
    let headers = cmd!(shell, "readelf --program-headers {binary}").read()?;
    ensure!(!headers.contains("INTERP"), "{} is not static", binary.display());
    shell.remove_path(&folder)?;
    cmd!(shell, "deploy/package.sh {binary} {folder}").run()?;
    shell.read_dir(&folder)?.iter().for_each(|file| println!("{}", file.display()));
    if verify {
        let packages = format!("PROFILER_TEST_PACKAGES={}", folder.display());
        crate::test(shell, &["packages::".into()], &[packages])?;
        try_cargo_install(shell, &target)?;
    }
    Ok(())
}

/// It takes the last commit. With the same folder and flags, the dependencies are already built.
fn try_cargo_install(shell: &Shell, target: &Path) -> Result<()> {
    let (checkout, scratch) = (shell.current_dir(), shell.create_temp_dir()?);
    let commit = cmd!(shell, "git rev-parse HEAD").read()?;
    let _outside = shell.push_dir(scratch.path());
    cmd!(shell, "cargo install --locked --git file://{checkout} --rev {commit} --root .")
        .args(["--target", TARGET, "--target-dir"])
        .arg(target)
        .envs([STATIC])
        .run()?;
    cmd!(shell, "cc -O2 -fomit-frame-pointer {checkout}/tests/workloads/split.c -o split").run()?;
    let root = tools::as_root(shell)?;
    cmd!(shell, "env {root...} bin/profiler record -o out.folded -- ./split 2").run()?;
    let profile = shell.read_file("out.folded")?;
    let is_whole = |line: &str| line.starts_with("split;_start;") && line.contains(";heavy;spin ");
    ensure!(profile.lines().any(is_whole), "the installed profiler gave {profile}");
    println!("The .deb, the tarball and `cargo install` each profiled a program.");
    Ok(())
}
