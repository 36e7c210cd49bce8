"""What several benchmarks need."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads"


@contextmanager
def running(*command: str) -> Iterator[subprocess.Popen[str]]:
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(3)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def next_line(child: subprocess.Popen[str]) -> str:
    assert child.stdout
    return child.stdout.readline()


def build_dotnet(dotnet: str, *projects: str) -> None:
    """Into the current folder, which also becomes the home of .NET's own files."""
    os.environ.update(DOTNET_SYSTEM_GLOBALIZATION_INVARIANT="1", DOTNET_CLI_HOME=os.getcwd())
    os.environ.update(DOTNET_CLI_TELEMETRY_OPTOUT="1", TMPDIR=os.getcwd())
    os.environ.update(DOTNET_GENERATE_ASPNET_CERTIFICATE="false", DOTNET_NOLOGO="1")
    subprocess.run(["cp", "-r", WORKLOADS / "dotnet", "source"], check=True)
    for project in projects:
        build = [dotnet, "build", f"source/{project}", "-c", "Release", "-o", project]
        subprocess.check_output([*build, "--disable-build-servers"])
