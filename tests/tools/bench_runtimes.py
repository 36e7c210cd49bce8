"""The daemon's cost beside each runtime.

usage: bench_runtimes.py PROFILER TOOLS [RUNTIME...]

TOOLS is the folder that `cargo xtask` installs into. The peer of Python is py-spy. That of the
others is perf, which only copies their stacks, and names none of their functions.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bench_support import WORKLOADS, build_dotnet, print_table, running, scaled, workload_samples
from measure_cost import measure, time_bpf_programs

PROFILER, TOOLS, *ONLY = sys.argv[1:]
DOTNET = f"{TOOLS}/dotnet-10/lib/dotnet/dotnet"
NODE = f"{TOOLS}/node-22/bin/node"
DAEMON = [PROFILER, "run", "--data-dir", "data", "--socket", "socket", "--attach", "none"]
PERF = "perf record -a -e cpu-clock -F 97 --call-graph dwarf --no-buildid".split()
PY_SPY = [f"{TOOLS}/python-tools/bin/py-spy", *"record --rate 97 --nonblocking -o spy.svg".split()]
PROCESSES = 4


@dataclass
class Load:
    name: str
    command: list[str]
    # Part of a function's name, which the profile must hold.
    function: str

    @property
    def process(self) -> str:
        return Path(self.command[0]).name


def loads() -> list[Load]:
    sources = [str(it) for it in WORKLOADS.glob("jvm/*.java")]
    subprocess.run(["javac", "-d", ".", *sources], check=True)
    build_dotnet(DOTNET, "work")
    typescript = f"{TOOLS}/typescript-5/node_modules/typescript"
    return [
        Load(".NET, the known split", [DOTNET, "work/work.dll", "split", "3600"], "Program.Leaf"),
        Load(".NET, JSON and LINQ", [DOTNET, "work/work.dll", "json", "3600"], "System.Text.Json"),
        Load("Java, the known split", ["java", "Split", "3600"], "Split.spin"),
        Load("Java, `javac`", ["java", "-Xmx256m", "Compile", "3600", *sources], ".javac."),
        Load("Node, the known split", [NODE, f"{WORKLOADS}/node/split.js", "3600"], "spin"),
        Load(
            "Node, the TypeScript compiler",
            [NODE, f"{WORKLOADS}/node/compile.js", typescript, "3600"],
            "checkSourceFile",
        ),
        *(
            Load(f"{name}, the split 40 frames deep", [program, split, "3600", "36"], "spin")
            for name, program, split in [
                ("Python", "/usr/bin/python3", f"{WORKLOADS}/python/split.py"),
                ("Ruby", "/usr/bin/ruby", f"{WORKLOADS}/ruby/split.rb"),
                ("PHP", "/usr/bin/php", f"{WORKLOADS}/php/split.php"),
                ("Perl", "/usr/bin/perl", f"{WORKLOADS}/perl/split.pl"),
            ]
        ),
    ]


def cost(load: Load) -> list[str]:
    shutil.rmtree("data", ignore_errors=True)
    with running(*load.command) as one, running(*load.command) as other:
        # While a process is young, its samples are drained more often.
        ours = measure(scaled(32), scaled(15), DAEMON)
        peers = [PERF]
        if load.process == "python3":
            peers = [[*PY_SPY, "--pid", str(it.pid)] for it in (one, other)]
        theirs = sum(measure(1, scaled(4), it)["total_percent_of_a_core"] for it in peers)
    top = [PROFILER, "top", "--data-dir", "data", "--name", load.process, "--limit", "0"]
    if load.function not in subprocess.check_output(top, text=True, stderr=subprocess.DEVNULL):
        sys.exit(f"the profile lacks {load.function}")
    samples, cut, _ = workload_samples(PROFILER, load.process)
    return [
        f"{ours['total_percent_of_a_core']:.2f}",
        f"{theirs:.2f}",
        f"{ours['peak_rss_mib']:.0f} + {ours['bpf_maps_mib']:.0f} MiB",
        f"{cut / samples:.1%}",
    ]


def memory_for_each(load: Load) -> str:
    """The first process pays for the runtime's binaries, so the figure is for each further one."""
    shutil.rmtree("data", ignore_errors=True)
    sizes = []
    with ExitStack() as stack:
        daemon = stack.enter_context(running(*DAEMON))
        for _ in range(PROCESSES):
            stack.enter_context(running(*load.command))
            time.sleep(scaled(6))
            status = Path(f"/proc/{daemon.pid}/status").read_text()
            sizes.append(int(status.split("VmRSS:")[1].split()[0]) / 1024)
    return f"{(sizes[-1] - sizes[0]) / (PROCESSES - 1):.1f} MiB"


def main() -> None:
    time_bpf_programs()
    heads = ["Beside two copies of", "CPU, % of one core", "The peer's", "Peak RSS + BPF maps"]
    heads += ["Stacks cut", "Each further process"]
    wanted = [load for load in loads() if not ONLY or load.process in ONLY]
    print_table(heads, [[load.name, *cost(load), memory_for_each(load)] for load in wanted])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
