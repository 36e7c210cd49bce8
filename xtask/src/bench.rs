//! Runs the benchmarks, which are the scripts `tests/tools/bench_*.py`.

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::{tools, web};

#[derive(Clone, Copy, ValueEnum)]
pub enum Benchmark {
    /// CPU and memory beside a native and a mixed workload, and those of the peers that are on PATH
    Cost,
    /// CPU and memory when idle, at a high rate, and beside compilers, containers and servers
    Loads,
    /// The rate of 384 CPUs, from recorded samples
    LargeHost,
    /// CPU and memory beside each runtime
    Runtimes,
    /// What being profiled costs a .NET app
    Dotnet,
    /// What the events of .NET cost an app, the daemon and the disk
    Events,
    /// What recording waits costs
    ThreadTime,
    /// Queries over a day of history, and over ten
    History,
    /// A thousand hosts that ship to ClickHouse, and queries over them
    Fleet,
    /// The web page's frame time at 100,000 nodes
    Page,
}

pub fn run(shell: &Shell, only: &[Benchmark]) -> Result<()> {
    let (profiler, root) = (tools::build_release(shell)?, tools::as_root(shell)?);
    tools::apt(shell, &["bpftool", "bpftrace", "linux-perf", "procps", "python3", "wrk", "zip"])?;
    let python = tools::python_tools(shell)?;
    let example = |name: &str| {
        let options = ["--locked", "--release", "--package", "profiler-daemon"];
        cmd!(shell, "cargo build {options...} --example {name}").run()?;
        anyhow::Ok(profiler.with_file_name("examples").join(name))
    };
    // sudo would reset it, and hide the peers.
    let mut path = format!("{}:/usr/sbin", shell.var("PATH")?);
    for benchmark in if only.is_empty() { Benchmark::value_variants() } else { only } {
        let (script, argument) = match benchmark {
            Benchmark::Cost => {
                path = tools::install_for_tests(shell)?;
                ("tests/tools/bench_cost.py", tools::cache(shell)?)
            }
            Benchmark::LargeHost => ("tests/tools/bench_large_host.py", example("replay_host")?),
            Benchmark::Loads => {
                path = tools::install_for_tests(shell)?;
                ("tests/tools/bench_loads.py", tools::dotnet(shell)?)
            }
            Benchmark::Runtimes => {
                path = tools::install_for_tests(shell)?;
                ("tests/tools/bench_runtimes.py", tools::cache(shell)?)
            }
            Benchmark::Dotnet => ("tests/tools/bench_dotnet.py", tools::dotnet(shell)?),
            Benchmark::Events => ("tests/tools/bench_events.py", tools::dotnet(shell)?),
            Benchmark::ThreadTime => ("tests/tools/bench_thread_time.py", tools::dotnet(shell)?),
            Benchmark::History => ("tests/tools/bench_history.py", example("fill_store")?),
            Benchmark::Fleet => {
                tools::apt(shell, &["clickhouse-server"])?;
                ("tests/tools/bench_fleet.py", example("fill_store")?)
            }
            Benchmark::Page => {
                web::bench(shell, &profiler)?;
                continue;
            }
        };
        cmd!(
            shell,
            "env {root...} env PATH={path} {python}/python -Bu {script} {profiler} {argument}"
        )
        .run()?;
    }
    Ok(())
}

pub fn soak(shell: &Shell, minutes: u32) -> Result<()> {
    let (profiler, root) = (tools::build_release(shell)?, tools::as_root(shell)?);
    let (python, minutes) = (tools::python_tools(shell)?, minutes.to_string());
    let (path, cache) = (tools::install_for_tests(shell)?, tools::cache(shell)?);
    let script =
        cmd!(shell, "env {root...} env PATH={path} {python}/python -Bu tests/tools/soak.py");
    Ok(script.arg(profiler).arg(cache).arg(minutes).run()?)
}
