//! Builds and runs the tests: unit tests as the user, and end-to-end tests as root.

use std::{
    num::NonZero,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::{arm64, systems, tools, vm, web};

/// About half of the parallel tests wait at any moment, for a timeout or a retry.
const THREADS_PER_CPU: usize = 2;
/// Every daemon samples every CPU, so more daemons make each test slower.
const MAX_THREADS: usize = 8;

#[derive(Default)]
pub struct Plan {
    /// Adds the matrices of versions: the end-to-end tests that are marked `#[ignore]`.
    pub full: bool,
    /// For the test programs, such as part of a test's name.
    pub arguments: Vec<String>,
    /// For the end-to-end tests, as `NAME=VALUE`.
    pub variables: Vec<String>,
}

/// One test program that Cargo has built.
pub struct Program {
    target: String,
    path: PathBuf,
    /// The folder of its package, in which Cargo would run it.
    folder: PathBuf,
}

pub fn run(shell: &Shell, plan: &Plan) -> Result<()> {
    let variables = tools::beside(build(shell), || install(shell, plan.full))?;
    let programs = programs(shell)?;
    let unit = run_unit_tests(shell, &programs, plan);
    let unit = arm64::test_on_bytes(shell, &plan.arguments).and(unit);
    run_end_to_end_tests(shell, &programs, plan, &variables).and(unit)
}

pub fn build(shell: &Shell) -> Cmd<'_> {
    cmd!(shell, "cargo test --workspace --locked --no-run")
}

/// Returns the variables that tell the end-to-end tests where everything is.
pub fn install(shell: &Shell, full: bool) -> Result<Vec<String>> {
    let path = tools::install_for_tests(shell)?;
    let kernels = vm::kernels(shell, full)?;
    web::install_browser(shell)?;
    systems::install(shell, full)?;
    if full {
        tools::install_other_versions(shell)?;
        web::install_firefox(shell)?;
        arm64::prepare_vm(shell)?;
    }
    // Go compiles pprof, and most of its library with it, on first use. No test should wait for that.
    let root = tools::as_root(shell)?;
    cmd!(shell, "env {root...} env PATH={path} go tool -n pprof").ignore_stdout().quiet().run()?;
    Ok(vec![
        format!("PATH={path}"),
        format!("CI={}", shell.var("CI").unwrap_or_default()),
        format!("PROFILER_TEST_TOOLS={}", tools::cache(shell)?.display()),
        format!("PROFILER_TEST_KERNELS={}", kernels.display()),
    ])
}

pub fn run_unit_tests(shell: &Shell, programs: &[Program], plan: &Plan) -> Result<()> {
    let mut failed = vec![];
    for Program { target, path, folder } in programs {
        if target == "e2e" {
            continue;
        }
        let _inside = shell.push_dir(folder);
        let command = cmd!(shell, "{path} --quiet").args(&plan.arguments);
        if !passes(&format!("unit tests of {target}"), command) {
            failed.push(target.as_str());
        }
    }
    ensure!(failed.is_empty(), "unit tests of {} failed", failed.join(", "));
    Ok(())
}

/// Runs the parallel tests together, and then the others in turn. In one run, each test that needs
/// the host alone would keep threads idle while it waited.
pub fn run_end_to_end_tests(
    shell: &Shell,
    programs: &[Program],
    plan: &Plan,
    variables: &[String],
) -> Result<()> {
    let program = programs.iter().find(|program| program.target == "e2e");
    let Program { path, folder, .. } = program.context("Cargo built no end-to-end tests")?;
    let _inside = shell.push_dir(folder);
    let tier = plan.full.then_some("--include-ignored");
    let (parallel, alone) = split_by_sharing(shell, path, tier, &plan.arguments)?;

    let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
    let threads = (THREADS_PER_CPU * cpus).min(MAX_THREADS);
    let shows_output = plan.arguments.iter().filter(|argument| {
        ["--nocapture", "--no-capture", "--show-output"].contains(&argument.as_str())
    });
    let root = tools::as_root(shell)?;
    let mut failed = vec![];
    for (title, names, threads) in [("parallel", parallel, threads), ("serial", alone, 1)] {
        let command = cmd!(shell, "env {root...} env {variables...}")
            .args(&plan.variables)
            .arg(path)
            .args(tier)
            .args(shows_output.clone())
            .args(["--test-threads", &threads.to_string(), "--exact"])
            .args(&names);
        // With no name it would run every test.
        if !names.is_empty() && !passes(&format!("{title} end-to-end tests"), command) {
            failed.push(title);
        }
    }
    ensure!(failed.is_empty(), "{} end-to-end tests failed", failed.join(" and "));
    Ok(())
}

/// The names of the selected tests that may run in parallel, and of all the other selected ones.
fn split_by_sharing(
    shell: &Shell,
    program: &Path,
    tier: Option<&str>,
    arguments: &[String],
) -> Result<(Vec<String>, Vec<String>)> {
    // With this variable each test returns at once, and those that are parallel say so.
    let answers =
        cmd!(shell, "{program} {tier...}").env("PROFILER_TEST_LIST_PARALLEL", "1").ignore_status();
    let answers = String::from_utf8(answers.output()?.stderr)?;
    let is_parallel =
        |name: &String| answers.lines().any(|line| line.strip_prefix("PARALLEL ") == Some(name));
    let listing = cmd!(shell, "{program} --list {arguments...}").read()?;
    let names = listing.lines().filter_map(|line| line.strip_suffix(": test"));
    Ok(names.map(String::from).partition(is_parallel))
}

fn passes(title: &str, command: Cmd<'_>) -> bool {
    eprintln!("Running the {title}");
    let began = Instant::now();
    let outcome = command.quiet().run();
    let verdict = if outcome.is_ok() { "passed" } else { "FAILED" };
    eprintln!("The {title} {verdict} in {} s", began.elapsed().as_secs());
    outcome.is_ok()
}

pub fn programs(shell: &Shell) -> Result<Vec<Program>> {
    let messages = build(shell).args(["--quiet", "--message-format", "json"]).read()?;
    let parse = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        let program = Program {
            target: message["target"]["name"].as_str()?.into(),
            path: message["executable"].as_str()?.into(),
            folder: Path::new(message["manifest_path"].as_str()?).parent()?.into(),
        };
        (message["profile"]["test"] == true).then_some(program)
    };
    Ok(messages.lines().filter_map(parse).collect())
}
