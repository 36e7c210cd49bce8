//! Runs the fuzz targets of our own parsers under libFuzzer, with stable Rust.

use std::path::Path;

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
    /// .NET's assemblies, signatures and portable PDBs
    Assembly,
    /// The memory of .NET
    Clr,
    /// The memory of the JVM
    Hotspot,
    /// The memory of Node
    V8,
    /// The memory of CPython
    Python,
    /// The memory of Ruby
    Ruby,
    /// The memory of PHP
    Php,
    /// The memory of Perl
    Perl,
    /// Cgroups, and the files of container runtimes
    Labels,
    /// The patterns of --focus and --ignore
    Pattern,
    /// Times and durations as people type them
    Time,
    /// ClickHouse's answers
    Clickhouse,
    /// Perf maps
    PerfMap,
    /// The rows and names in a partition
    Partition,
    /// The pprof files that `diff` reads
    Pprof,
}

/// Inputs that reach new code are kept for the next run. One that fails is written beside them.
pub fn run(shell: &Shell, only: &[Target], seconds: u32, for_arm64: bool) -> Result<()> {
    tools::apt(shell, &["g++"])?;
    let folder = shell.create_dir(tools::target(shell).join("fuzz"))?;
    cmd!(shell, "cargo build --locked --manifest-path fuzz/Cargo.toml --target {TRIPLE} --target-dir {folder}")
        .args(for_arm64.then_some("--features=aarch64"))
        .env("RUSTFLAGS", FLAGS)
        .run()?;
    let program = folder.join(TRIPLE).join("debug/profiler-fuzz");
    let seconds = seconds.to_string();
    for target in if only.is_empty() { Target::value_variants() } else { only } {
        let name =
            target.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        let corpus = shell.create_dir(folder.join("corpus").join(&name))?;
        add_seeds(shell, *target, &corpus)?;
        cmd!(shell, "{program} -max_total_time={seconds} -timeout=10 -verbosity=0 -print_final_stats=1 -artifact_prefix={folder}/{name}- {corpus}")
            .env("FUZZ_TARGET", &name)
            .run()?;
    }
    Ok(())
}

/// The fuzzer would take long to find by chance what these formats start with.
fn add_seeds(shell: &Shell, target: Target, corpus: &Path) -> Result<()> {
    match target {
        Target::Binary => {
            cmd!(shell, "cc -O2 -Wl,-z,noseparate-code tests/workloads/chain.c -o {corpus}/chain")
                .run()?;
        }
        Target::Assembly => {
            let (dotnet, scratch) = (tools::dotnet(shell)?, shell.create_temp_dir()?);
            let copy = scratch.path().join("source");
            cmd!(shell, "cp -r tests/workloads/dotnet {copy}").run()?;
            cmd!(shell, "{dotnet} build {copy}/work -o {copy}/out --disable-build-servers")
                .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
                .env("DOTNET_CLI_TELEMETRY_OPTOUT", "1")
                .run()?;
            cmd!(shell, "cp {copy}/out/work.dll {copy}/out/work.pdb {corpus}").run()?;
        }
        Target::Labels => {
            let id = "0123456789abcdef".repeat(4);
            let docker = r#"{"Name":"/a","Config":{"Image":"b","Labels":{"nerdctl/name":"c"}}}"#;
            let podman = r#"[{"id":"1","names":["a"],"metadata":"{\"image-name\":\"b\"}"}]"#;
            let cgroups = format!("0::/kubepods.slice/a-pod1_2.slice/cri-containerd-{id}.scope");
            for (name, text) in [("docker", docker), ("podman", podman), ("cgroups", &cgroups)] {
                shell.write_file(corpus.join(name), text)?;
            }
        }
        Target::Time => {
            let ranges = [
                "2026-03-01T03:12:00+01:00\n03:15 CET",
                "March 1st, 2026, 3:12 AM\nSunday 04:00",
                "Sun Mar  1 03:12:00 GMT+5:30 2026\nyesterday at 1pm",
                "1h30m ago\nnow-1.5d",
                "@1772331120.5\n20260301T031200+0100",
            ];
            for (index, range) in ranges.iter().enumerate() {
                shell.write_file(corpus.join(index.to_string()), range)?;
            }
        }
        Target::Clickhouse => {
            let block = b"\x02\x01\x01a\x05UInt8\x07\x01b\x0dArray(String)\x01\0\0\0\0\0\0\0\x01c";
            shell.write_file(corpus.join("block"), block)?;
        }
        Target::Clr | Target::Hotspot | Target::V8 | Target::Python | Target::Ruby => {
            // Memory in which each word points to another, plainly or with V8's tag.
            for (name, first) in [("pointers", 0x8000_u64), ("tagged", 0x8001)] {
                let words = (0..128).flat_map(|it| (first + it * 37 % 128 * 8).to_le_bytes());
                shell.write_file(corpus.join(name), [vec![0; 8], words.collect()].concat())?;
            }
        }
        _ => {}
    }
    Ok(())
}
