//! The project's chores. Each installs what it needs.

mod bench;
mod dist;
mod ebpf;
mod tools;
mod vm;
mod web;

use std::{os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use xshell::{Cmd, Shell, cmd};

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
        /// Arguments for the test programs, such as part of a test's name
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run the formatters, linters and type checkers
    Lint,
    /// Rebuild the committed BPF object from its source
    BuildEbpf {
        /// Change nothing, and fail if the committed object is not what the source gives
        #[arg(long)]
        check: bool,
    },
    /// Build a static binary, and pack it as a tarball and a .deb in target/dist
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
    /// Run the daemon under process churn and queries, and fail if its memory or open files grow
    Soak {
        #[arg(long, default_value = "30")]
        minutes: u32,
    },
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?);
    match Task::parse() {
        Task::Run { options } => run(&shell, &options),
        Task::Test { arguments } => test(&shell, &["--workspace"], &arguments, &[]),
        Task::Lint => lint(&shell),
        Task::BuildEbpf { check } => ebpf::build(&shell, check),
        Task::Dist { verify } => dist::run(&shell, verify),
        Task::Bench { only } => bench::run(&shell, &only),
        Task::Soak { minutes } => bench::soak(&shell, minutes),
    }
}

fn run(shell: &Shell, options: &[String]) -> Result<()> {
    let profiler = tools::build_release(shell)?;
    let mut words = tools::as_root(shell)?.iter().map(Path::new).chain([profiler.as_path()]);
    let mut command = Command::new(words.next().context("no program to run")?);
    Err(command.args(words).arg("run").args(options).exec()).context("cannot start the daemon")
}

/// `variables` are further ones for the test programs, as `NAME=VALUE`.
fn test(shell: &Shell, targets: &[&str], arguments: &[String], variables: &[String]) -> Result<()> {
    let (path, kernels) = beside(cmd!(shell, "cargo test {targets...} --locked --no-run"), || {
        let installed = (tools::install_for_tests(shell)?, vm::kernels(shell)?);
        web::install_browser(shell)?;
        Ok(installed)
    })?;
    // Cargo stays unprivileged: only the test programs run as root.
    let root = tools::as_root(shell)?.iter().map(ToString::to_string);
    let environment = [
        "env".to_owned(),
        format!("PATH={path}"),
        format!("CI={}", shell.var("CI").unwrap_or_default()),
        format!("PROFILER_TEST_TOOLS={}", tools::cache(shell)?.display()),
        format!("PROFILER_TEST_KERNELS={}", kernels.display()),
    ];
    let runner = root.chain(environment).chain(variables.iter().cloned());
    let runner = serde_json::to_string(&runner.collect::<Vec<_>>())?;
    let config = format!("target.'cfg(unix)'.runner = {runner}");
    // The tests measure CPU time, so they take turns.
    let options = ["--locked", "--no-fail-fast", "--config", &config];
    Ok(cmd!(shell, "cargo test {targets...} {options...} -- --test-threads 1 {arguments...}")
        .quiet()
        .run()?)
}

fn lint(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    beside(cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -D warnings"), || {
        ebpf::lint(shell)?;
        web::lint(shell)?;
        tools::lint_other_languages(shell)
    })
}

/// Runs `build` during `chores`, which would leave cores idle. Both must succeed.
fn beside<T>(build: Cmd<'_>, chores: impl FnOnce() -> Result<T>) -> Result<T> {
    let line = build.to_string();
    eprintln!("$ {line}");
    let mut child = Command::from(build).spawn().with_context(|| format!("cannot run `{line}`"))?;
    let outcome = chores();
    ensure!(child.wait()?.success(), "`{line}` failed");
    outcome
}
