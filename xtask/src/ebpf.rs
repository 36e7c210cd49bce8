//! Builds the BPF object of each processor. They are committed, so that users need none of these tools.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::tools;

const PROCESSORS: [&str; 2] = ["x86_64", "aarch64"];
/// Holds the digest of the sources that the objects were built from, and of the objects.
const STAMP: &str = "profiler-ebpf/objects.stamp";
const PROGRAMS: [&str; 5] =
    [".text", "perf_event", "tp_btf/sched_switch", "tp_btf/sched_wakeup", "iter/task"];
const LINKER_VERSION: &str = "0.13.0";

pub fn build(shell: &Shell, check: bool) -> Result<()> {
    install_linker(shell)?;
    PROCESSORS.into_iter().try_for_each(|processor| build_for(shell, processor, check))?;
    if !check {
        shell.write_file(STAMP, stamp(shell)?)?;
    }
    Ok(())
}

fn object_of(processor: &str) -> String {
    format!("profiler-ebpf/sampler.{processor}.bpf.o")
}

fn build_for(shell: &Shell, processor: &str, check: bool) -> Result<()> {
    cargo(shell, "build", processor)?.run()?;
    let committed = object_of(processor);
    let built = "target/ebpf/bpfel-unknown-none/release/examples/sampler";
    let stripped = "target/ebpf/sampler.bpf.o";
    let objcopy = llvm_prefix(shell)?.join("bin/llvm-objcopy");
    cmd!(shell, "{objcopy} --strip-debug {built} {stripped}").run()?;
    if !check {
        return Ok(shell.write_file(committed, shell.read_binary_file(stripped)?)?);
    }
    // Symbol names hold a hash of the checkout's path, so only the instructions can be compared.
    let instructions = |object: &str| -> Result<Vec<Vec<u8>>> {
        let of_section = |section: &str| {
            let code = "target/ebpf/instructions";
            let dump = format!("--dump-section={section}={code}");
            cmd!(shell, "{objcopy} {dump} {object} /dev/null").run()?;
            Ok(shell.read_binary_file(code)?)
        };
        PROGRAMS.into_iter().map(of_section).collect()
    };
    ensure!(
        instructions(stripped)? == instructions(&committed)?,
        "{committed} is not what its source gives: run `cargo xtask build-ebpf` and commit the result"
    );
    Ok(())
}

pub fn lint(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --check --manifest-path profiler-ebpf/Cargo.toml").run()?;
    install_linker(shell)?;
    for processor in PROCESSORS {
        cargo(shell, "clippy", processor)?.args(["--", "-D", "warnings"]).run()?;
    }
    Ok(())
}

fn cargo<'a>(shell: &'a Shell, command: &str, processor: &str) -> Result<Cmd<'a>> {
    let library = rust_library_source(shell)?;
    let cargo_home =
        shell.var("CARGO_HOME").or_else(|_| shell.var("HOME").map(|home| home + "/.cargo"))?;
    // aya wants a processor named. We use none of its types that differ, so one build of it serves both.
    let mut flags = ["--cfg=bpf_target_arch=\"x86_64\"", "-Cdebuginfo=2", "-Clink-arg=--btf"]
        .map(String::from)
        .to_vec();
    // Keeps this machine's paths out of the object.
    let mut remap = |from: &Path, to: &str| {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    };
    remap(&shell.current_dir(), ".");
    remap(&library, "rust");
    for registry in shell.read_dir(Path::new(&cargo_home).join("registry/src"))? {
        remap(&registry, "crates");
    }
    let linker = tools::cache(shell)?.join("bpf-linker/bin");
    Ok(cmd!(shell, "cargo {command} --locked --release --examples --target bpfel-unknown-none")
        .args(["-Zbuild-std=core", "--manifest-path", "profiler-ebpf/Cargo.toml"])
        .args(["--target-dir", "target/ebpf"])
        .args((processor == "aarch64").then_some("--features=aarch64"))
        .env("PATH", format!("{}:{}", linker.display(), shell.var("PATH")?))
        // Stable Rust can build `core` for BPF, though only with these two switches.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

fn llvm_prefix(shell: &Shell) -> Result<PathBuf> {
    Ok(cmd!(shell, "llvm-config-22 --prefix").read()?.into())
}

fn install_linker(shell: &Shell) -> Result<()> {
    tools::apt(shell, &["llvm-22-dev"])?;
    let root = tools::cache(shell)?.join("bpf-linker");
    if !root.join("bin/bpf-linker").exists() {
        let llvm = llvm_prefix(shell)?;
        cmd!(shell, "cargo install bpf-linker --version {LINKER_VERSION} --root {root}")
            // LLVM does its work, so optimising it would only take time.
            .args(["--debug", "--no-default-features", "--features", "llvm-22"])
            .env("PATH", format!("{}/bin:{}", llvm.display(), shell.var("PATH")?))
            .env("LLVM_PREFIX", llvm)
            .run()?;
    }
    Ok(())
}

/// From rustup where it can provide it, and otherwise from conda-forge.
pub fn rust_library_source(shell: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let version = cmd!(shell, "rustc --version").read()?;
    let version = version.split(' ').nth(1).unwrap_or_default();
    let name = format!("rust-src-{version}");
    let from_rustup = Path::new(&cmd!(shell, "rustc --print sysroot").read()?).join(LIBRARY);
    if from_rustup.exists()
        || !tools::cache(shell)?.join(&name).exists()
            && cmd!(shell, "rustup component add rust-src").ignore_stderr().run().is_ok()
    {
        return Ok(from_rustup);
    }
    let package = format!("rust-src={version}");
    Ok(tools::conda(shell, &name, &["--no-deps", &package])?.join(LIBRARY))
}

/// Git keeps no modification times, so staleness is judged by content.
fn stamp(shell: &Shell) -> Result<String> {
    let mut files = shell.read_dir("profiler-ebpf/src")?;
    files.extend(shell.read_dir("profiler-common/src")?.into_iter().filter(|it| it.is_file()));
    files.extend(shell.read_dir("profiler-common/src/arch")?);
    files.extend(["profiler-ebpf/Cargo.toml", "profiler-ebpf/Cargo.lock"].map(Into::into));
    files.extend(PROCESSORS.map(|processor| object_of(processor).into()));
    let mut digest = xxhash_rust::xxh3::Xxh3::new();
    for file in files {
        digest.update(&shell.read_binary_file(file)?);
    }
    Ok(format!("{:032x}\n", digest.digest128()))
}

#[test]
fn the_committed_objects_are_not_older_than_their_source() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    assert_eq!(shell.read_file(STAMP)?, stamp(&shell)?, "run `cargo xtask build-ebpf`");
    Ok(())
}
