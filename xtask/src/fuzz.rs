//! Runs the fuzz targets of our own parsers under libFuzzer, with stable Rust.

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::tools;

const TRIPLE: &str = "x86_64-unknown-linux-gnu";
/// These make the compiler record which branches an input reaches.
const FLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(Clone, Copy, ValueEnum)]
pub enum Target {
    /// ELF files: symbols, unwind tables and Go's tables
    Binary,
    /// The analysis of code that has no unwind table
    Instructions,
    /// The streams of .NET's EventPipe
    Nettrace,
    /// Perf maps
    PerfMap,
    /// The rows and names in a partition
    Partition,
    /// The pprof files that `diff` reads
    Pprof,
}

/// Inputs that reach new code are kept for the next run. One that fails is written beside them.
pub fn run(shell: &Shell, only: &[Target], seconds: u32) -> Result<()> {
    tools::apt(shell, &["g++"])?;
    let folder = shell.create_dir(tools::target(shell).join("fuzz"))?;
    cmd!(shell, "cargo build --locked --manifest-path fuzz/Cargo.toml --target {TRIPLE} --target-dir {folder}")
        .env("RUSTFLAGS", FLAGS)
        .run()?;
    let program = folder.join(TRIPLE).join("debug/profiler-fuzz");
    let seconds = seconds.to_string();
    for target in if only.is_empty() { Target::value_variants() } else { only } {
        let name =
            target.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        let corpus = shell.create_dir(folder.join("corpus").join(&name))?;
        if let Target::Binary = target {
            cmd!(shell, "cc -O2 -Wl,-z,noseparate-code tests/workloads/chain.c -o {corpus}/chain")
                .run()?;
        }
        cmd!(shell, "{program} -max_total_time={seconds} -timeout=10 -verbosity=0 -print_final_stats=1 -artifact_prefix={folder}/{name}- {corpus}")
            .env("FUZZ_TARGET", &name)
            .run()?;
    }
    Ok(())
}
