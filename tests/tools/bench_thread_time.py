"""What recording waits costs, beside `perf record` of every switch.

usage: bench_thread_time.py PROFILER DOTNET
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bench_support import WORKLOADS, build_dotnet, next_line, running
from measure_cost import measure, time_bpf_programs

ROUNDS, SECONDS = 5, 10
PROFILER, DOTNET = sys.argv[1:]
PERF = """mount -t tracefs none /sys/kernel/tracing
perf record -g -e cpu-clock -e sched:sched_switch -o perf.data -p {pids} -- sleep {seconds}
perf script -i perf.data -F comm,pid,tid,time,period,event,ip,sym,dso,trace | zip -q a.trace.zip -
"""


def trial(tool: str, app: int) -> tuple[float, str]:
    """Round trips a second, and what came of the trace."""
    # The recorders need a PID, so the shell waits to become the ping-pong.
    line = f"echo; sleep 1; exec ./waits ping_pong {SECONDS}"
    with running("sh", "-c", line) as ping_pong:
        next_line(ping_pong)
        pids, seconds = f"{ping_pong.pid},{app}", SECONDS + 1
        ours = [PROFILER, "collect", "a", "-pid", pids, "-collectsec", str(seconds)]
        command = {
            "nothing": ["sleep", str(seconds)],
            "profiler, CPU time only": ours,
            "profiler": [*ours, "-threadtime"],
            "perf": ["unshare", "-m", "sh", "-c", PERF.format(pids=pids, seconds=seconds)],
        }[tool]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
            assert recorder.stderr
            # We say when the recording starts. perf's starts at once.
            said = recorder.stderr.readline() if tool.startswith("profiler") else ""
            ends = time.monotonic() + seconds
            said += recorder.stderr.read()
        if recorder.returncode:
            sys.exit(said)
        late = time.monotonic() - ends
        trips = int(ping_pong.communicate()[0].split()[-1]) / SECONDS
    if tool == "nothing":
        return trips, ""
    if tool == "profiler":
        shown = subprocess.check_output(["./perfcollect", "view", "a"], text=True)
        if "System." not in shown or "read" not in shown:
            sys.exit(f"the trace lacks the workloads:\n{shown}")
    size = Path("a.trace.zip").stat().st_size / 1e6
    if tool == "perf":
        subprocess.run("zip -q a.trace.zip perf.data".split(), check=True)
        whole = Path("a.trace.zip").stat().st_size / 1e6
        print(f"  with perf.data in it, as perfcollect has: {whole:.1f} MB")
    os.remove("a.trace.zip")
    losses = "; ".join(re.findall(r"^.*\blost\b.*$", said, re.MULTILINE)) or "nothing lost"
    return trips, f"zip of {size:.2f} MB ready {late:.1f} s after the end, {losses}"


def ping_pong() -> None:
    tools = ["nothing", "profiler, CPU time only", "profiler", "perf"]
    rates: dict[str, list[float]] = {tool: [] for tool in tools}
    with running(DOTNET, "work/work.dll", "json", "3600") as app:
        time.sleep(5)
        for round in range(ROUNDS):
            # perf takes minutes to convert its trace.
            for tool in tools if round == 0 else tools[:-1]:
                trips, outcome = trial(tool, app.pid)
                rates[tool].append(trips)
                if outcome:
                    print(f"  {tool}: {outcome}")
    alone = statistics.median(rates["nothing"])
    for tool, runs in rates.items():
        median, spread = statistics.median(runs), f"{min(runs):.0f} to {max(runs):.0f}"
        change = f"{median / alone - 1:+.1%}"
        print(f"ping-pong beside {tool}: {median:.0f} trips/s ({spread}), {change}")


def one_cpu() -> None:
    """The worst case: nothing but switches, each as quick as can be."""
    command = "taskset -c 0 ./waits ping_pong 2".split()
    record = [PROFILER, "record", "--thread-time", "-o", "a.folded", "--"]
    runs = [
        [
            int(subprocess.check_output(it, stderr=subprocess.DEVNULL).split()[-1])
            for it in (command, record + command)
        ]
        for _ in range(7)
    ]
    # Two switches for each trip, in two seconds.
    alone, timed = (1e9 / statistics.median(trips) for trips in zip(*runs, strict=True))
    print(f"a switch of a ping-pong on one CPU: {alone:.0f} ns alone, {timed:.0f} ns at 97 Hz")


def naps() -> None:
    """How much of its life is shown of a thread that sleeps for 20 µs at a time."""
    for frequency in (97, 997):
        record = f"record --thread-time --frequency {frequency} -o a.folded -- ./waits naps"
        shares = []
        for _ in range(ROUNDS):
            command = [PROFILER, *record.split(), str(SECONDS)]
            subprocess.check_output(command, stderr=subprocess.DEVNULL)
            stacks = Path("a.folded").read_text().splitlines()
            shares.append(sum(int(it.split()[-1]) for it in stacks) / frequency / SECONDS)
        spread = f"{min(shares):.1%} to {max(shares):.1%}"
        print(f"brief sleeps at {frequency} Hz: {statistics.median(shares):.1%} shown ({spread})")


def always_on(*workloads: str) -> None:
    with ExitStack() as stack:
        programs = [stack.enter_context(running("./waits", *it.split())) for it in workloads]
        for program in programs:
            next_line(program)
        pids = ",".join(str(program.pid) for program in programs)
        for options in ([], ["--thread-time"]):
            with tempfile.TemporaryDirectory() as data:
                run = ["run", "--data-dir", data, "--socket", "socket", "--pid", pids]
                cost = measure(14, 10, [PROFILER, *run, *options])
                status = subprocess.check_output([PROFILER, "status", "--data-dir", data, "--json"])
            cost["stored_kib"] = json.loads(status)["stored_bytes"] // 1024
            print(" and ".join(workloads), *options, json.dumps(cost))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.symlink(PROFILER, "perfcollect")
        subprocess.run(["cc", "-O2", WORKLOADS / "waits.c", "-o", "waits"], check=True)
        build_dotnet(DOTNET, "work")
        ping_pong()
        one_cpu()
        naps()
        # Timing BPF programs slows them, so it comes last.
        time_bpf_programs()
        always_on("idle 3600 10000")
        always_on("idle 3600 10000", "convoy 3600 4")
        always_on("dozing 3600 1000")
