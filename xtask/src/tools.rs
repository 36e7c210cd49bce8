//! Installs outside programs: Debian's with apt, and the rest into a cache folder.

use std::{
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

const TEST_PACKAGES: &[&str] = &[
    "busybox-static",
    "clickhouse-server",
    "cpio",
    "curl",
    "debuginfod",
    "g++",
    "libc6-dbg",
    "libpython3-dev",
    "llvm",
    "maven",
    "musl-tools",
    "nginx-light",
    "openjdk-17-jdk-headless",
    "openssl",
    "perl",
    "php-twig",
    "php8.2-cli",
    "php8.2-fpm",
    "php8.2-opcache",
    "puma",
    "python3",
    "python3-venv",
    "qemu-system-x86",
    "ruby-kramdown",
    "ruby-sinatra",
    "runc",
    "systemd",
    "util-linux",
    "wrk",
    "xz-utils",
];

const PYTHON_PACKAGES: &[&str] = &[
    "django",
    "grpcio",
    "grpcio-tools",
    "gunicorn",
    "mypy",
    "opentelemetry-proto==1.46.2",
    "prometheus-client",
    "py-spy",
    "pyyaml",
    "ruff",
];

pub fn cache(shell: &Shell) -> Result<PathBuf> {
    let base =
        shell.var("XDG_CACHE_HOME").or_else(|_| shell.var("HOME").map(|home| home + "/.cache"))?;
    Ok(shell.create_dir(PathBuf::from(base).join("profiler-tools"))?)
}

/// The words to put before a command that needs root.
pub fn as_root(shell: &Shell) -> Result<&'static [&'static str]> {
    Ok(if cmd!(shell, "id -u").read()? == "0" { &[] } else { &["sudo"] })
}

pub fn build_release(shell: &Shell) -> Result<PathBuf> {
    cmd!(shell, "cargo build --locked --release --package profiler-daemon").run()?;
    Ok(target(shell).join("release/profiler"))
}

pub fn target(shell: &Shell) -> PathBuf {
    shell.current_dir().join(shell.var("CARGO_TARGET_DIR").unwrap_or_else(|_| "target".into()))
}

pub fn apt(shell: &Shell, packages: &[&str]) -> Result<()> {
    let installed = |package: &&&str| {
        let query = cmd!(shell, "dpkg-query -W -f '${db:Status-Status}' {package}");
        query.ignore_stderr().read().is_ok_and(|status| status == "installed")
    };
    let missing: Vec<_> = packages.iter().filter(|package| !installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let (root, names) = (as_root(shell)?, &missing);
    apt_update(shell)
        .and_then(|()| {
            let install =
                cmd!(shell, "env {root...} env DEBIAN_FRONTEND=noninteractive apt-get install");
            Ok(install.args(["-qq", "--no-install-recommends"]).args(names).run()?)
        })
        .with_context(|| format!("cannot install {missing:?}; these chores expect Debian 12"))
}

/// Only the first call asks the mirror.
pub fn apt_update(shell: &Shell) -> Result<()> {
    static IS_UPDATED: AtomicBool = AtomicBool::new(false);
    if IS_UPDATED.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let root = as_root(shell)?;
    Ok(cmd!(shell, "env {root...} apt-get -qq update").run()?)
}

/// Runs `install` once for the folder `name` in the cache. An interrupted install starts over.
pub fn once(
    shell: &Shell,
    name: &str,
    install: impl FnOnce(&PathBuf) -> Result<()>,
) -> Result<PathBuf> {
    let folder = cache(shell)?.join(name);
    let finished = folder.join(".finished");
    if !finished.exists() {
        shell.remove_path(&folder)?;
        install(&folder)?;
        shell.write_file(finished, "")?;
    }
    Ok(folder)
}

pub fn conda(shell: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    once(shell, name, |folder| {
        let micromamba = micromamba(shell)?;
        Ok(cmd!(shell, "{micromamba} create -q -y -p {folder} -c conda-forge {packages...}")
            .run()?)
    })
}

pub fn micromamba(shell: &Shell) -> Result<&'static str> {
    cmd!(shell, "micromamba --version").read().context(
        "some tools come from conda-forge, which needs `micromamba` on PATH: \
         it is a single file, see the mamba project's installation guide",
    )?;
    Ok("micromamba")
}

pub fn python_tools(shell: &Shell) -> Result<PathBuf> {
    apt(shell, &["python3-venv"])?;
    let folder = once(shell, "python-tools", |folder| {
        Ok(cmd!(shell, "/usr/bin/python3 -m venv {folder}").run()?)
    })?;
    // With all of them there, this asks no index. Python compiles the few modules that are used.
    cmd!(shell, "{folder}/bin/pip install -q --no-compile {PYTHON_PACKAGES...}").run()?;
    Ok(folder.join("bin"))
}

pub fn go_tools(shell: &Shell) -> Result<PathBuf> {
    Ok(conda(shell, "go", &["go-nocgo", "grpcurl"])?.join("bin"))
}

/// 10.0.0 is the release that a perf map can hang, and so the one to show that we do no harm on.
pub fn dotnet(shell: &Shell) -> Result<PathBuf> {
    Ok(conda(shell, "dotnet-10", &["dotnet-sdk=10.0.100", "dotnet-aspnetcore=10.0.0"])?
        .join("lib/dotnet/dotnet"))
}

/// Debian 12's Node is older than any whose memory we read.
pub fn node(shell: &Shell, version: u32) -> Result<PathBuf> {
    Ok(conda(shell, &format!("node-{version}"), &[&format!("nodejs={version}")])?.join("bin"))
}

/// Returns the folder of the modules.
pub fn npm(shell: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let bin = node(shell, 22)?;
    let folder = once(shell, name, |folder| {
        let options = ["--ignore-scripts", "--no-audit", "--no-fund"];
        let install = cmd!(shell, "{bin}/npm install --prefix {folder} {options...} {packages...}");
        Ok(install.env("PATH", format!("{}:{}", bin.display(), shell.var("PATH")?)).run()?)
    })?;
    Ok(folder.join("node_modules"))
}

/// The independent profiler that Java profiles are compared with.
fn async_profiler(shell: &Shell) -> Result<PathBuf> {
    once(shell, "async-profiler", |folder| {
        let _inside = shell.push_dir(shell.create_dir(folder)?);
        let artifact = "-Dartifact=tools.profiler:async-profiler:4.6";
        cmd!(shell, "mvn -q -B dependency:copy {artifact} -DoutputDirectory=.").run()?;
        Ok(cmd!(shell, "jar -xf async-profiler-4.6.jar").run()?)
    })
}

/// Installs one version of each runtime. Returns a `PATH` that has everything the tests run.
pub fn install_for_tests(shell: &Shell) -> Result<String> {
    apt(shell, TEST_PACKAGES)?;
    python_tools(shell)?;
    conda(shell, "python-3.13", &["python=3.13"])?;
    conda(shell, "ruby-3.4", &["ruby=3.4"])?;
    conda(shell, "rbspy", &["rbspy"])?;
    dotnet(shell)?;
    async_profiler(shell)?;
    // This is the last compiler of TypeScript that is itself JavaScript.
    npm(shell, "typescript-5", &["typescript@5.9.3"])?;
    // Under sudo, rustup's proxy for rustc finds no toolchain.
    let rust = cmd!(shell, "rustc --print sysroot").read()?;
    Ok(format!("{rust}/bin:{}:{}:/usr/sbin", go_tools(shell)?.display(), shell.var("PATH")?))
}

/// What only `cargo xtask test --full` runs.
pub fn install_other_versions(shell: &Shell) -> Result<()> {
    let interpreters = [
        ("python", &["3.9", "3.10", "3.12", "3.14"][..]),
        ("ruby", &["3.1", "3.2", "3.3", "4.0"]),
        ("php", &["8.0", "8.1", "8.5"]),
        ("perl", &["5.32", "5.44"]),
    ];
    for (name, versions) in interpreters {
        for version in versions {
            conda(shell, &format!("{name}-{version}"), &[&format!("{name}={version}")])?;
        }
    }
    for version in ["3.13", "3.14"] {
        conda(shell, &format!("python-{version}t"), &[&format!("python-freethreading={version}")])?;
    }
    for version in ["3.1", "5", "6", "9"] {
        conda(shell, &format!("dotnet-{version}"), &[&format!("dotnet-runtime={version}")])?;
    }
    conda(shell, "dotnet-8", &["dotnet-sdk=8", "dotnet-aspnetcore=8"])?;
    for version in [8, 11, 21, 25] {
        conda(shell, &format!("java-{version}"), &[&format!("openjdk={version}")])?;
    }
    node(shell, 20)?;
    node(shell, 24)?;
    // This is the current ClickHouse engine. Debian's server is from 2018.
    let python = python_tools(shell)?;
    Ok(cmd!(shell, "{python}/pip install -q --no-compile chdb==4.5.1").run()?)
}

/// Runs `build` during `chores`, which would leave cores idle. Both must succeed.
pub fn beside<T>(build: Cmd<'_>, chores: impl FnOnce() -> Result<T>) -> Result<T> {
    let line = build.to_string();
    eprintln!("$ {line}");
    let mut child = Command::from(build).spawn().with_context(|| format!("cannot run `{line}`"))?;
    let outcome = chores();
    ensure!(child.wait()?.success(), "`{line}` failed");
    outcome
}
