"""The daemon's cost beside loads of many kinds, and what it costs the load.

usage: bench_loads.py PROFILER DOTNET [CASE...]

`go` and `rustc` are taken from PATH. With BENCH_QUICK=1 it only shows that it works.
"""

import json
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench_support import (
    IS_QUICK,
    WORKLOADS,
    build_dotnet,
    build_wide,
    next_line,
    print_table,
    running,
    scaled,
    workload_samples,
)
from measure_cost import Meaningless, measure, time_bpf_programs

PROFILER, DOTNET, *ONLY = sys.argv[1:]
DAEMON = [PROFILER, "run", "--data-dir", "data", "--socket", "socket"]
HEADS = ["Beside", "CPU, % of one core", "For each sample", "Peak RSS + BPF maps"]
HEADS += ["Written each second", "Lost", "Stacks cut short"]
rows: list[list[str]] = []


def ask(*command: str) -> str:
    query = [PROFILER, *command, "--data-dir", "data"]
    return subprocess.check_output(query, text=True, stderr=subprocess.DEVNULL)


def case(
    what: str,
    expected: tuple[str, str] | None,
    options: str = "--attach none",
    warmup: float = 5,
    seconds: float = 15,
) -> None:
    """`expected` is a process's name and part of a function's, which the profile must hold."""
    shutil.rmtree("data", ignore_errors=True)
    cost = measure(scaled(warmup), scaled(seconds), [*DAEMON, *options.split()])
    total, each, cut_share = cost["total_percent_of_a_core"], "", ""
    if expected:
        process, function = expected
        if function not in ask("top", "--name", process, "--limit", "0"):
            raise Meaningless(f"the profile lacks {function}")
        samples, cut, _ = workload_samples(PROFILER, process)
        each = f"{total * 1e4 / cost['samples_per_second']:.1f} µs"
        cut_share = f"{cut / samples:.1%}"
    rows.append(
        [
            what,
            f"{total:.3f}" if total < 0.1 else f"{total:.2f}",
            each,
            f"{cost['peak_rss_mib']:.0f} + {cost['bpf_maps_mib']:.0f} MiB",
            f"{cost['written_bytes_per_second'] / 1024:.1f} KiB",
            str(json.loads(ask("status", "--json"))["lost_samples"]),
            cut_share,
        ]
    )


def idle() -> None:
    # The warm-up outlasts the tidying that follows a start.
    case("An idle machine", None, warmup=20, seconds=30)
    nothing = "--attach none --name no-such-name"
    case("The same, with a filter that nothing passes", None, nothing, 20, 30)
    if not rows[-1][4].startswith("0.0 "):
        print("MISSED: the daemon wrote to disk, though nothing was sampled")


def wide() -> None:
    with running("./wide", "3600"), running("./wide", "3600"):
        case("Two copies of the wide workload", ("wide", "step_"), warmup=10, seconds=20)
        fast = "--attach none --frequency 3000"
        case("The same at 3,000 Hz, the rate of 64 CPUs", ("wide", "step_"), fast, seconds=10)


def otlp() -> None:
    receiver = [sys.executable, str(Path(__file__).with_name("otlp_receiver.py")), "received"]
    with running("./wide", "3600"), running("./wide", "3600"), running(*receiver) as server:
        options = f"--attach none --otlp http://127.0.0.1:{next_line(server).strip()}"
        case("The wide workload, with `--otlp`", ("wide", "step_"), options, warmup=10, seconds=30)
    if subprocess.run(["grep", "-q", "step_", "received/samples.folded"], check=False).returncode:
        rows.pop()
        raise Meaningless("the receiver did not get the workload")


def repeat(command: str) -> list[str]:
    return ["sh", "-c", f"while {command}; do :; done"]


def compile_storm() -> None:
    compiling = repeat(f"cc -O2 {WORKLOADS}/shapes.c -o $$.out")
    with running(*compiling), running(*compiling), running(*compiling), running(*compiling):
        case("A compile storm: four loops of `cc` on a small file", ("cc1", "main"))


@contextmanager
def container_cgroup() -> Iterator[list[str]]:
    """Gives what to put before a command, to run it in a new cgroup with a name like Docker's."""
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    top = next(it[1] for it in mounts if it[2] == "cgroup2")
    group = Path(top, f"docker-{secrets.token_hex(32)}.scope")
    group.mkdir()
    try:
        yield ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "-"]
    finally:
        while (group / "cgroup.procs").read_text():
            time.sleep(0.01)
        group.rmdir()


def containers() -> None:
    """Each works for 50 ms in every 6 s, with its own namespaces, cgroup and program file."""
    for image in range(20):
        source = [f"{WORKLOADS}/split.c", f"-Dheavy=heavy_{image}"]
        subprocess.run(["cc", "-O2", *source, "-o", f"image-{image}"], check=True)
    with ExitStack() as stack:
        for number in range(200):
            os.mkdir(f"container-{number}")
            program = shutil.copy(f"image-{number % 20}", f"container-{number}/split")
            apart = stack.enter_context(container_cgroup())
            apart += "unshare --pid --mount --uts --ipc --fork --kill-child".split()
            # The first process of a PID namespace ignores SIGTERM.
            stack.enter_context(running(*apart, program, "3600", "20", "6000", patience=0))
            time.sleep(0.03)
        what = "200 processes of 20 programs, each with its own namespaces and cgroup"
        case(what, ("split", "heavy_"), warmup=10)
    found = {it["container_id"] for it in json.loads(ask("ps", "--name", "split", "--json"))}
    if len(found) != 200:
        rows.pop()
        raise Meaningless(f"the profile has {len(found)} containers")


def large_binary() -> None:
    root = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    size = max(it.stat().st_size for it in Path(root, "lib").glob("libLLVM*")) / 1e6
    Path("sorts.rs").write_text(
        "".join(f"pub fn f{n}(v: &mut [[u32; {n}]]) {{ v.sort() }}\n" for n in range(1, 30))
    )
    *shell, loop = repeat(f"{root}/bin/rustc -O --crate-type lib sorts.rs")
    # It starts after the warm-up, so that reading its files is counted.
    with running(*shell, f"sleep {scaled(2) + 0.5}; {loop}"):
        what = f"rustc, whose LLVM has {size:.1f} MB, from its first start"
        case(what, ("rustc", "llvm::"), warmup=2, seconds=20)


def large_dwarf() -> None:
    """A program that inlines, and copies of one unit with the types of the whole C++ library."""
    Path("types.cpp").write_text("#include <bits/stdc++.h>\n")
    sources = ["types.cpp", str(WORKLOADS / "inlined.cpp")]
    flags = ["-O2", "-g", "-fno-eliminate-unused-debug-types"]
    subprocess.run(["c++", *flags, *sources, "-o", "large"], check=True)
    subprocess.run(["objcopy", "--dump-section", ".debug_info=info", "large"], check=True)
    info = Path("info").read_bytes()
    unit = info[: 4 + int.from_bytes(info[:4], "little")]
    with open("info", "ab") as file:
        file.writelines([unit] * (int(scaled(1e9)) // len(unit)))
    subprocess.run(["objcopy", "--update-section", ".debug_info=info", "large"], check=True)
    os.remove("info")
    size = os.path.getsize("large")
    with running(*repeat("./large words")):
        what = f"A C++ program with {size / 1e9:.1f} GB of DWARF, from its first start"
        case(what, ("large", "_M_is_local"), warmup=0.5, seconds=15)
    os.remove("large")


def go_server() -> None:
    environment = {**os.environ, "CGO_ENABLED": "0"}
    subprocess.run(["go", "build", WORKLOADS / "server.go"], env=environment, check=True)
    with running("./server") as server:
        with running("wrk", "-t1", "-c8", "-d3600", next_line(server).split()[1]):
            case("A Go server under `wrk`", ("server", "main.orders"))


def dotnet() -> None:
    build_dotnet(DOTNET, "web")
    with running(DOTNET, "web/web.dll", "3600") as app:
        with running("wrk", "-t1", "-c4", "-d3600", f"{next_line(app).split()[1]}/orders/200"):
            expected = ("dotnet", "Microsoft.AspNetCore")
            case("An ASP.NET app under `wrk`", expected, f"--pid {app.pid}", warmup=10)


def in_two_copies(program: str) -> float:
    """The mean of what they print."""
    with running(program, "2") as one, running(program, "2") as other:
        return (float(next_line(one)) + float(next_line(other))) / 2


def slowdown() -> None:
    """Throughput varies by more than we cost, so the time taken from a thread is measured too."""
    subprocess.run(["cc", "-O2", WORKLOADS / "gaps.c", "-o", "gaps"], check=True)
    fewer, taken = [], []
    for _ in range(1 if IS_QUICK else 5):
        served, gaps = in_two_copies("./wide"), in_two_copies("./gaps")
        with running(*DAEMON, "--attach", "none"):
            time.sleep(1)
            fewer.append(1 - in_two_copies("./wide") / served)
            taken.append(in_two_copies("./gaps") - gaps)
    print_table(
        ["With the daemon at 97 Hz, on two busy CPUs", f"Median and range of {len(fewer)} pairs"],
        [
            [what, f"{statistics.median(runs):.2%} ({min(runs):.2%} to {max(runs):.2%})"]
            for what, runs in [
                ("Fewer requests served by the wide workload", fewer),
                ("More of a spinning thread's time taken from it, interrupts included", taken),
            ]
        ],
    )


def main() -> None:
    def is_wanted(function: Callable[[], None]) -> bool:
        return not ONLY or function.__name__ in ONLY

    build_wide()
    if is_wanted(slowdown):
        slowdown()
    # Timing BPF programs slows them, so it comes after that.
    time_bpf_programs()
    cases = [idle, wide, otlp, compile_storm, containers, large_binary, large_dwarf]
    cases += [go_server, dotnet]
    failures = []
    for function in filter(is_wanted, cases):
        try:
            function()
        except (Meaningless, OSError, subprocess.CalledProcessError) as why:
            failures.append(f"FAILED, and left out: {function.__name__}: {why}")
    print_table(HEADS, rows)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
