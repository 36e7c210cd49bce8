"""What the events of .NET cost an ASP.NET app, the daemon and the disk. perf is the peer.

usage: bench_events.py PROFILER DOTNET

A shared machine's speed drifts by far more than 1%. So two copies of the app serve at the same
time, only one is profiled, and they swap roles. The figure is their CPU time for each request.
"""

import math
import os
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from bench_support import IS_QUICK, build_dotnet, next_line, print_table, running

# A round is long enough to hold a slice of exceptions, which can be 10 seconds apart.
ROUNDS, SECONDS = 2 if IS_QUICK else 4, 10
PROFILER, DOTNET = sys.argv[1:]
LOADS = {"Orders": "orders/200", "Exceptions": "throws/10", "Allocations": "bytes/1000"}

App = tuple[int, str]


def cpu_seconds(pid: int) -> float:
    """From the kernel's clock for the whole process, which is finer than `/proc`."""
    return time.clock_gettime(~pid << 3 | 2)


def seconds_per_request(apps: list[App], path: str, seconds: int) -> list[float]:
    before = [cpu_seconds(pid) for pid, _ in apps]
    commands = [["wrk", "-t1", "-c4", f"-d{seconds}", f"{url}/{path}"] for _, url in apps]
    loads = [subprocess.Popen(it, stdout=subprocess.PIPE, text=True) for it in commands]
    counts = [int(re.findall(r"(\d+) requests in", it.communicate()[0])[0]) for it in loads]
    used = [cpu_seconds(pid) - it for (pid, _), it in zip(apps, before, strict=True)]
    return [seconds / count for seconds, count in zip(used, counts, strict=True)]


def daemon(pid: int, *options: str) -> list[str]:
    shutil.rmtree("data", ignore_errors=True)
    return [PROFILER, "run", "--data-dir=data", "--socket=socket", f"--pid={pid}", *options]


def profiler_of(tool: str, pid: int) -> list[str]:
    if tool == "perf":
        return ["perf", "record", "-g", "-F", "97", "-e", "cpu-clock", "-p", str(pid)]
    return daemon(pid, *tool.split())


def ratios(apps: list[App], path: str, tool: str, periods: int) -> list[float]:
    """The first app's CPU time over the second's, in each period after the tool starts on it."""
    with running(*profiler_of(tool, apps[0][0])):
        seconds_per_request(apps, path, 1)
        pairs = [seconds_per_request(apps, path, SECONDS) for _ in range(periods)]
    return [profiled / alone for profiled, alone in pairs]


def slowdowns(apps: list[App], path: str, tool: str, periods: int = 1) -> list[str]:
    rounds = []
    for _ in range(ROUNDS):
        first, second = (ratios(order, path, tool, periods) for order in (apps, apps[::-1]))
        rounds.append([100 * (math.sqrt(a * b) - 1) for a, b in zip(first, second, strict=True)])
    return [
        f"{statistics.mean(it):+.1f}% ± {statistics.stdev(it) / math.sqrt(ROUNDS):.1f}"
        for it in zip(*rounds, strict=True)
    ]


def daemon_and_disk(app: App, path: str) -> list[str]:
    seconds = 2 * SECONDS
    with running(*daemon(app[0])) as profiler:
        seconds_per_request([app], path, SECONDS)
        before = cpu_seconds(profiler.pid)
        seconds_per_request([app], path, seconds)
        share = (cpu_seconds(profiler.pid) - before) / seconds
    sql = "SELECT total(length(measures)) + total(length(events)), max(to_ms) - min(from_ms)"
    with closing(sqlite3.connect(next(Path("data").glob("*.profile.db")))) as partition:
        size, millis = partition.execute(f"{sql} FROM blocks").fetchone()
    subprocess.check_output([PROFILER, "gc", "--data-dir=data"], stderr=subprocess.DEVNULL)
    return [f"{100 * share:.2f}", f"{size * 3_600_000 / millis / 2**20:.1f} MiB"]


def main() -> None:
    build_dotnet(DOTNET, "web")
    rows = []
    with running(DOTNET, "web/web.dll", "7200") as a, running(DOTNET, "web/web.dll", "7200") as b:
        apps = [(it.pid, next_line(it).split()[1]) for it in (a, b)]
        for name, path in LOADS.items():
            seconds_per_request(apps, path, 15)
            # The governor lets a first burst through whole, so the start costs more than the rest.
            costs = slowdowns(apps, path, "", periods=2)
            costs += slowdowns(apps, path, "--dotnet-events=none") + slowdowns(apps, path, "perf")
            rows.append([name, *costs, *daemon_and_disk(apps[0], path)])
            print(*rows[-1], sep="  ", flush=True)
    heads = ["Load", "At first", "Then", "No events", "perf", "Daemon, %", "Events an hour"]
    print_table(heads, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
