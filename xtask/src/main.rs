//! The project's chores. Each installs what it needs.

mod arm64;
mod bench;
mod dist;
mod ebpf;
mod fuzz;
mod layout;
mod lint;
mod systems;
mod test;
mod tools;
mod vm;
mod web;

use std::{os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the daemon and start it, as root
    Run {
        /// Options for `profiler run`
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Install what the tests need, and run them
    Test {
        /// Add the other versions of each runtime, Linux and ClickHouse, and Podman, Kubernetes, Firefox and arm64
        #[arg(long)]
        full: bool,
        /// Arguments for the test programs, such as part of a test's name
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run the formatters, linters and type checkers
    Lint,
    /// Do all of `test`, `lint` and `build-ebpf --check`, overlapping what can be
    Ci,
    /// Rebuild the committed BPF objects from their source
    BuildEbpf {
        /// Change nothing, and fail if a committed object is not what the source gives
        #[arg(long)]
        check: bool,
    },
    /// Build the daemon for arm64, and fetch what the test VM for it needs
    BuildArm64,
    /// Build a static binary for each processor, and pack it as a tarball, a .deb and the files of an image in target/dist
    Dist {
        /// Build the last commit with `cargo install --git`, and have it and each package profile a program
        #[arg(long)]
        verify: bool,
    },
    /// Measure speed and memory, beside peers
    Bench {
        /// Run only these benchmarks
        only: Vec<bench::Benchmark>,
    },
    /// Fuzz our own parsers
    Fuzz {
        /// Run only these targets
        only: Vec<fuzz::Target>,
        /// For each target
        #[arg(long, default_value = "60")]
        seconds: u32,
        /// Read the instructions and tables of arm64, whatever this processor is
        #[arg(long)]
        arm64: bool,
    },
    /// Add a release of an interpreter to its table of layouts, from its headers
    Layout {
        interpreter: layout::Interpreter,
        /// For the C compiler, such as the output of `python3-config --includes`
        #[arg(allow_hyphen_values = true, required = true)]
        flags: Vec<String>,
    },
    /// Run the daemon beside five runtimes, process churn and queries, and fail if its memory, files or threads grow
    Soak {
        #[arg(long, default_value = "120")]
        minutes: u32,
    },
    /// Kill the daemon at random moments, and fail if a store is unsound or lacks more than 5 seconds
    Kills {
        #[arg(long, default_value = "1000")]
        count: u32,
    },
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?);
    match Task::parse() {
        Task::Run { options } => run(&shell, &options),
        Task::Test { full, arguments } => {
            test::run(&shell, &test::Plan { full, arguments, ..Default::default() })
        }
        Task::Lint => lint::run(&shell),
        Task::Ci => ci(&shell),
        Task::BuildEbpf { check } => ebpf::build(&shell, check),
        Task::BuildArm64 => arm64::prepare_vm(&shell),
        Task::Dist { verify } => dist::run(&shell, verify),
        Task::Bench { only } => bench::run(&shell, &only),
        Task::Fuzz { only, seconds, arm64 } => fuzz::run(&shell, &only, seconds, arm64),
        Task::Layout { interpreter, flags } => layout::update(&shell, interpreter, &flags),
        Task::Soak { minutes } => bench::soak(&shell, minutes),
        Task::Kills { count } => {
            let arguments = vec!["kills::".into(), "--nocapture".into()];
            let variables = vec![format!("PROFILER_TEST_KILLS={count}")];
            test::run(&shell, &test::Plan { full: false, arguments, variables })
        }
    }
}

fn run(shell: &Shell, options: &[String]) -> Result<()> {
    let profiler = tools::build_release(shell)?;
    let mut words = tools::as_root(shell)?.iter().map(Path::new).chain([profiler.as_path()]);
    let mut command = Command::new(words.next().context("no program to run")?);
    Err(command.args(words).arg("run").args(options).exec()).context("cannot start the daemon")
}

/// Downloads, and tools that use one CPU, run beside Cargo. The end-to-end tests run beside nothing.
fn ci(shell: &Shell) -> Result<()> {
    let plan = test::Plan::default();
    let variables = tools::beside(test::build(shell), || {
        let variables = test::install(shell, plan.full)?;
        lint::all_but_clippy(shell)?;
        ebpf::build(shell, true)?;
        Ok(variables)
    })?;
    let programs = test::programs(shell)?;
    tools::beside(lint::clippy(shell), || {
        test::run_unit_tests(shell, &programs, &plan)?;
        arm64::lint(shell)
    })?;
    arm64::test_on_bytes(shell, &[])?;
    test::run_end_to_end_tests(shell, &programs, &plan, &variables)
}
