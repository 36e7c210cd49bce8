"""What several benchmarks need."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads"
IS_QUICK = bool(os.environ.get("BENCH_QUICK"))


def scaled(seconds: float) -> float:
    return seconds * 0.4 if IS_QUICK else seconds


@contextmanager
def running(*command: str, patience: float = 3) -> Iterator[subprocess.Popen[str]]:
    """In a process group of its own, which ends with it."""
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, process_group=0
    )
    try:
        yield child
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(patience)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def next_line(child: subprocess.Popen[str]) -> str:
    assert child.stdout
    return child.stdout.readline()


def print_table(heads: list[str], rows: list[list[str]]) -> None:
    """In Markdown, as docs/performance.md has it."""
    lines = [f"| {' | '.join(cells)} |" for cells in [heads, *rows]]
    print("", lines[0], "|---" * len(heads) + "|", *lines[1:], "", sep="\n")


def workload_samples(profiler: str, name: str) -> tuple[int, int, int]:
    """How many the folder `data` has of these processes, how many are cut, and how many unnamed."""
    query = [profiler, "ps", "--data-dir", "data", "--name", name, "--json"]
    processes = json.loads(subprocess.check_output(query, stderr=subprocess.DEVNULL))
    keys = ["samples", "truncated_samples", "unnamed_samples"]
    samples, cut, unnamed = (sum(it[key] for it in processes) for key in keys)
    return samples, cut, unnamed


def build_wide(*more: str) -> str:
    """Into the current folder, with debug information."""
    source = subprocess.check_output([sys.executable, Path(__file__).with_name("make_wide.py")])
    subprocess.run(["cc", "-O2", "-g", *more, "-xc", "-", "-o", "wide"], input=source, check=True)
    return os.path.abspath("wide")


def build_dotnet(dotnet: str, *projects: str) -> None:
    """Into the current folder, which also becomes the home of .NET's own files."""
    os.environ.update(DOTNET_SYSTEM_GLOBALIZATION_INVARIANT="1", DOTNET_CLI_HOME=os.getcwd())
    os.environ.update(DOTNET_CLI_TELEMETRY_OPTOUT="1", TMPDIR=os.getcwd())
    os.environ.update(DOTNET_GENERATE_ASPNET_CERTIFICATE="false", DOTNET_NOLOGO="1")
    subprocess.run(["cp", "-r", WORKLOADS / "dotnet", "source"], check=True)
    for project in projects:
        build = [dotnet, "build", f"source/{project}", "-c", "Release", "-o", project]
        subprocess.check_output([*build, "--disable-build-servers"])


def build_mixed(tools: str) -> dict[str, list[str]]:
    """The commands of the mixed workload, by the name of their process. Each takes the seconds to
    run. `tools` is the folder that `cargo xtask` installs into."""
    dotnet = f"{tools}/dotnet-10/lib/dotnet/dotnet"
    build_dotnet(dotnet, "work")
    subprocess.run(["javac", "-d", ".", WORKLOADS / "jvm/Split.java"], check=True)
    return {
        "wide": [build_wide()],
        "dotnet": [dotnet, os.path.abspath("work/work.dll"), "json"],
        "java": ["java", "-cp", os.getcwd(), "Split"],
        "node": [f"{tools}/node-22/bin/node", str(WORKLOADS / "node/split.js")],
        "python3": ["/usr/bin/python3", str(WORKLOADS / "python/split.py")],
    }
