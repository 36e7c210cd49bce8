"""Run the daemon beside the mixed workload, process churn and queries. Fail unless what it holds
stays flat.

usage: soak.py PROFILER TOOLS MINUTES
"""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bench_support import WORKLOADS, build_mixed, running

QUERIES = [
    "top",
    "ps --thread-time",
    "export -o out.svg",
    "export --last 10s -o out.trace.zip",
    "diff --last 5s --base-from 5s_ago --base-to now",
    "export --thread-time -o out.pb.gz",
    "gc",
    "top --type alloc",
    "explain --last 30s",
    "status",
]
# How much each may grow: a share, or else an amount.
ALLOWED = {
    "memory in KiB": (0.1, 2048),
    "open files": (0, 8),
    "mappings": (0.1, 16),
    "threads": (0, 4),
}
# So often, the oldest program of the mixed workload is replaced.
RESTART_SECONDS = 30
# On a small host the workload would slow the churn, and what the daemon holds follows the churn.
YIELDING = ["nice", "-n", "15"]
PLACEHOLDER = b"work_000000"


def footprint(pid: int) -> dict[str, int]:
    folder = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return {
        "memory in KiB": sum(int(status[key].split()[0]) for key in ("RssAnon", "RssShmem")),
        "open files": len(os.listdir(folder / "fd")),
        "mappings": len((folder / "maps").read_bytes().splitlines()),
        "threads": int(status["Threads"]),
    }


def churn(second: int, program: bytes) -> None:
    """A binary that was never seen, with threads, children, an exec and generated code."""
    new = Path("soak-new")
    new.write_bytes(program.replace(PLACEHOLDER, b"work_%06d" % (second % 1_000_000)))
    new.chmod(0o755)
    for arguments in [
        "in_thread 0.03",
        "in_children 0.003 10",
        "then_exec 0.02 ./soak-old in_syscall 0.02",
        "through_jit 0.02 generated",
    ]:
        with subprocess.Popen(
            ["./soak-new", *arguments.split()], stdout=subprocess.DEVNULL
        ) as child:
            assert child.wait() == 0
        Path(f"/tmp/perf-{child.pid}.map").unlink(missing_ok=True)
    new.unlink()
    for _ in range(20):
        subprocess.run(["./soak-old", "plain", "0"], check=True)


def renamed(commands: dict[str, list[str]]) -> list[list[str]]:
    """A link gives each a name that the filter passes, so that the daemon attaches to no other."""
    for name, (program, *_) in commands.items():
        os.symlink(shutil.which(program) or program, f"soak-{name}")
    return [[f"./soak-{name}", *arguments] for name, (_, *arguments) in commands.items()]


def ask(profiler: str, query: str) -> str:
    words = [word.replace("_", " ") for word in query.split()]
    answer = subprocess.run(
        [profiler, *words, "--socket", "socket"], capture_output=True, text=True, check=False
    )
    if answer.returncode:
        sys.exit(f"`{query}` failed: {answer.stderr}")
    return answer.stdout


def soak(profiler: str, tools: str, seconds: int) -> tuple[list[dict[str, int]], list[str]]:
    """Gives the daemon's footprint for each second, and what went wrong."""
    build = ["cc", "-O2", f"-DWORK={PLACEHOLDER.decode()}", str(WORKLOADS / "shapes.c")]
    subprocess.run([*build, "-o", "soak-old"], check=True)
    program, queries, footprints = Path("soak-old").read_bytes(), itertools.cycle(QUERIES), []
    options = "--data-dir data --socket socket --http off --thread-time --name soak-*"
    commands = itertools.cycle(renamed(build_mixed(tools)))
    with ExitStack() as stack:
        retention = ["--retention", f"{seconds // 6}s"]
        daemon = stack.enter_context(running(profiler, "run", *options.split(), *retention))
        places = [stack.enter_context(ExitStack()) for _ in range(5)]
        began, started = time.monotonic(), 0
        while (second := int(time.monotonic() - began)) < seconds:
            while started < len(places) + second // RESTART_SECONDS:
                place = places[started % len(places)]
                place.close()
                place.enter_context(running(*YIELDING, *next(commands), str(seconds)))
                started += 1
            churn(second, program)
            if second > 10 and second % 3 == 0:
                ask(profiler, next(queries))
            time.sleep(max(0, began + second + 1 - time.monotonic()))
            footprints.append(footprint(daemon.pid))
            if second % 60 == 59:
                print(f"minute {second // 60 + 1}: {footprints[-1]}")
        status = json.loads(ask(profiler, "status --json"))
        if "Order" not in ask(profiler, "top --type alloc"):
            sys.exit("the allocations of .NET are missing")
    partitions = sorted(int(path.name.split(".")[0]) for path in Path("data").glob("*.db"))
    print(f"{status['samples']} samples, {status['lost_samples']} lost")
    print(f"{partitions[-1]} partitions written, {len(partitions)} kept")
    failures = list(status["warnings"])
    if status["lost_samples"]:
        failures.append("samples were lost")
    if partitions[0] == 1:
        failures.append("no partition was deleted")
    return footprints, failures


def main() -> None:
    profiler, tools, minutes = str(Path(sys.argv[1]).resolve()), sys.argv[2], int(sys.argv[3])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        footprints, failures = soak(profiler, tools, 60 * minutes)
    # The store is full after a sixth of the time, and the caches get another.
    sixth = len(footprints) // 6
    for name, (share, amount) in ALLOWED.items():
        values = [footprint[name] for footprint in footprints]
        early = statistics.median(values[2 * sixth : 3 * sixth])
        late = statistics.median(values[-sixth:])
        print(f"{name}: {early:.0f} before half time, {late:.0f} at the end, {max(values)} at most")
        if late - early > max(share * early, amount):
            failures.append(f"not flat: {name}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
