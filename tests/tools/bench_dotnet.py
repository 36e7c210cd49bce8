"""What the daemon costs a .NET app. perf is the peer.

usage: bench_dotnet.py PROFILER DOTNET
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from bench_support import build_dotnet, next_line, running

ROUNDS, SECONDS = 3, 6
PROFILER, DOTNET = sys.argv[1:]


def daemon(*pids: int) -> list[str]:
    only = ",".join(map(str, pids))
    return [PROFILER, "run", "--data-dir", "data", "--socket", "socket", "--pid", only]


def check_named(pid: int, text: str) -> None:
    query = [PROFILER, "top", "--socket", "socket", "--pid", str(pid), "--limit", "0"]
    if text not in subprocess.check_output(query, text=True, stderr=subprocess.DEVNULL):
        sys.exit(f"the profile of {pid} lacks {text}")


def requests_per_second(url: str, seconds: int) -> float:
    command = ["wrk", "-t1", "-c4", f"-d{seconds}", f"{url}/orders/200"]
    return float(subprocess.check_output(command, text=True).split("Requests/sec:")[1].split()[0])


def throughput() -> None:
    with running(DOTNET, "web/web.dll", "3600") as app:
        url = next_line(app).split()[1]
        requests_per_second(url, 12)
        perf = ["perf", "record", "-g", "-F", "97", "-e", "cpu-clock", "-p", str(app.pid)]
        beside = {"nothing": ["sleep", "3600"], "profiler": daemon(app.pid), "perf record -g": perf}
        rates: dict[str, list[float]] = {name: [] for name in beside}
        for _ in range(ROUNDS):
            for name, command in beside.items():
                with running(*command):
                    requests_per_second(url, 2)
                    rates[name].append(requests_per_second(url, SECONDS))
                    if name == "profiler":
                        check_named(app.pid, "Microsoft.AspNetCore")
    for name, runs in rates.items():
        spread = f"{min(runs):.0f} to {max(runs):.0f}"
        print(f"web beside {name}: {statistics.median(runs):.0f} requests/s ({spread})")


def longest_stall(mode: str, is_profiled: bool) -> float:
    """The workload prints each stall with its time, and those of its start are left out."""
    with running(DOTNET, "work/work.dll", mode, "8") as app:
        time.sleep(4)
        began = time.monotonic_ns()
        with running(*(daemon(app.pid) if is_profiled else ["sleep", "3600"])):
            time.sleep(3)
            if is_profiled:
                check_named(app.pid, "Program.")
        stalls = [line.split() for line in app.communicate()[0].splitlines() if "stall" in line]
    return max((float(millis) for _, at, millis in stalls if int(at) > began), default=0)


def stalls() -> None:
    for mode, what in [("tick", "a GC (0 is under 5)"), ("big", "compiling, with 30,000 methods")]:
        alone, profiled = ([longest_stall(mode, it) for _ in range(2)] for it in (False, True))
        print(f"longest stall of {what}: {max(alone)} ms alone, {max(profiled)} ms profiled")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        build_dotnet(DOTNET, "web", "work")
        throughput()
        stalls()
