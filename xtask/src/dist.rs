//! Builds what is released: a static binary for each processor, as a tarball, a .deb and the files of an image.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{arm64, test, tools};

/// With a target named, the flag does not reach build scripts and macros, which cannot be static.
const TARGET: &str = "x86_64-unknown-linux-gnu";
const STATIC: (&str, &str) = ("RUSTFLAGS", "-Ctarget-feature=+crt-static");

pub fn run(shell: &Shell, verify: bool) -> Result<()> {
    let scratch = shell.create_temp_dir()?;
    let binary = if verify { install(shell, scratch.path())? } else { build(shell)? };
    arm64::cargo(shell, "build")?.arg("--release").envs([STATIC]).run()?;
    let for_arm64 = arm64::folder(shell).join(arm64::TARGET).join("release/profiler");
    let folder = tools::target(shell).join("dist");
    shell.remove_path(&folder)?;
    for packed in [&binary, &for_arm64] {
        let headers = cmd!(shell, "readelf --program-headers {packed}").read()?;
        ensure!(!headers.contains("INTERP"), "{} is not static", packed.display());
        cmd!(shell, "deploy/package.sh {packed} {folder}").env("HOST_BINARY", &binary).run()?;
    }
    shell.read_dir(&folder)?.iter().for_each(|file| println!("{}", file.display()));
    if verify {
        profile_a_program(shell, &binary, scratch.path())?;
        let packages = format!("PROFILER_TEST_PACKAGES={}", folder.display());
        let arguments = vec!["packages::".into(), "systems::docker".into()];
        test::run(shell, &test::Plan { full: false, arguments, variables: vec![packages] })?;
        println!("`cargo install`, the tarball, the .deb and the image each profiled a program.");
    }
    Ok(())
}

fn build(shell: &Shell) -> Result<PathBuf> {
    cmd!(shell, "cargo build --locked --release --package profiler-daemon --target {TARGET}")
        .envs([STATIC])
        .run()?;
    Ok(tools::target(shell).join(TARGET).join("release/profiler"))
}

/// The same build, but of the last commit and as a user would ask for it.
fn install(shell: &Shell, root: &Path) -> Result<PathBuf> {
    let (checkout, target) = (shell.current_dir(), tools::target(shell));
    let commit = cmd!(shell, "git rev-parse HEAD").read()?;
    cmd!(shell, "cargo install --locked --git file://{checkout} --rev {commit} --root {root}")
        .args(["--target", TARGET, "--target-dir"])
        .arg(target)
        .envs([STATIC])
        .run()?;
    Ok(root.join("bin/profiler"))
}

fn profile_a_program(shell: &Shell, binary: &Path, folder: &Path) -> Result<()> {
    let source = shell.current_dir().join("tests/workloads/split.c");
    let (root, _outside) = (tools::as_root(shell)?, shell.push_dir(folder));
    cmd!(shell, "cc -O2 -fomit-frame-pointer {source} -o split").run()?;
    cmd!(shell, "env {root...} {binary} record -o out.folded -- ./split 2").run()?;
    let profile = shell.read_file("out.folded")?;
    let is_whole = |line: &str| line.starts_with("split;_start;") && line.contains(";heavy;spin ");
    ensure!(profile.lines().any(is_whole), "the installed profiler gave {profile}");
    println!("The installed profiler gave whole stacks.");
    Ok(())
}
