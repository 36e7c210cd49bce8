//! Runs the formatters, linters and type checkers.

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::{arm64, ebpf, layout, systems::COLLECTOR, tools, web};

pub fn run(shell: &Shell) -> Result<()> {
    tools::beside(clippy(shell), || all_but_clippy(shell))?;
    arm64::lint(shell)
}

pub fn clippy(shell: &Shell) -> Cmd<'_> {
    cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -D warnings")
}

/// None of these uses the workspace's build folder, so they can run during a build.
pub fn all_but_clippy(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo fmt --check --manifest-path fuzz/Cargo.toml").run()?;
    ebpf::lint(shell)?;
    web::lint(shell)?;
    tools::apt(shell, &["g++", "shellcheck"])?;
    python(shell)?;
    for source in [tracked(shell, "*.c")?, tracked(shell, "*.cpp")?].concat() {
        cmd!(shell, "gcc -fsyntax-only -Wall -Wextra -Werror {source}").run()?;
    }
    let go = tools::go_tools(shell)?;
    cmd!(shell, "{go}/go vet -C {COLLECTOR}").env("CGO_ENABLED", "0").run()?;
    for source in tracked(shell, "tests/workloads/*.go")? {
        // Building the library again with cgo is slow, so only a file that needs it gets that.
        let uses_cgo = u8::from(shell.read_file(&source)?.contains("import \"C\""));
        let vet = cmd!(shell, "{go}/go vet {source}").env("CC", "cc");
        vet.env("CGO_ENABLED", uses_cgo.to_string()).run()?;
    }
    csharp(shell)?;
    other_workloads(shell)?;
    layout::check(shell)?;
    Ok(cmd!(shell, "shellcheck .ci/run").args(tracked(shell, "*.sh")?).run()?)
}

fn python(shell: &Shell) -> Result<()> {
    let python = tools::python_tools(shell)?;
    let scripts = tracked(shell, "*.py")?;
    cmd!(shell, "{python}/ruff check --select E,F,I,B,UP --line-length 100 {scripts...}").run()?;
    let typed = tracked(shell, "tests/tools/*.py")?;
    Ok(cmd!(shell, "{python}/mypy --strict {typed...}").run()?)
}

fn csharp(shell: &Shell) -> Result<()> {
    let dotnet = tools::dotnet(shell)?;
    let scratch = shell.create_temp_dir()?;
    for project in tracked(shell, "*.csproj")? {
        cmd!(shell, "{dotnet} build {project} -warnaserror -v quiet --disable-build-servers")
            .arg("--artifacts-path")
            .arg(scratch.path())
            .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
            .env("DOTNET_CLI_TELEMETRY_OPTOUT", "1")
            .env("DOTNET_NOLOGO", "1")
            .env("DOTNET_GENERATE_ASPNET_CERTIFICATE", "false")
            .run()?;
    }
    Ok(())
}

/// Each language's own compiler checks these.
fn other_workloads(shell: &Shell) -> Result<()> {
    tools::apt(shell, &["openjdk-17-jdk-headless", "perl", "php8.2-cli", "ruby"])?;
    let (scratch, java) = (shell.create_temp_dir()?, tracked(shell, "*.java")?);
    cmd!(shell, "javac -Xlint:all,-auxiliaryclass -Werror {java...} -d")
        .arg(scratch.path())
        .run()?;
    let checks = [
        ("*.rb", ["ruby", "-wc"]),
        ("*.ru", ["ruby", "-wc"]),
        ("*.php", ["php", "-l"]),
        ("*.pl", ["perl", "-wc"]),
    ];
    for (pattern, [program, option]) in checks {
        for source in tracked(shell, pattern)? {
            cmd!(shell, "{program} {option} {source}").run()?;
        }
    }
    Ok(())
}

fn tracked(shell: &Shell, pattern: &str) -> Result<Vec<String>> {
    Ok(cmd!(shell, "git ls-files {pattern}").read()?.lines().map(Into::into).collect())
}
