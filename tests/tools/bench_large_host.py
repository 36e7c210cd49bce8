"""The pipeline at the rate of 384 CPUs with 5,000 processes, from recorded samples.

usage: bench_large_host.py PROFILER REPLAY_HOST

The peer of several shards is one.
"""

import itertools
import json
import os
import shutil
import signal
import statistics
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from bench_support import (
    IS_QUICK,
    WORKLOADS,
    build_wide,
    next_line,
    print_table,
    running,
    workload_samples,
)

PROFILER, REPLAY_HOST = sys.argv[1:]
ROUNDS = 1 if IS_QUICK else 3
SHARDS = [1, 2, 3]


def pin_shards(pid: int) -> None:
    """On a large host each has a CPU of its own. A small one's scheduler may put them on one."""
    names = {int(it.name): (it / "comm") for it in Path(f"/proc/{pid}/task").iterdir()}
    shards = [pid]
    for thread, name in names.items():
        # Workers come and go.
        with suppress(OSError):
            shards += [thread] if name.read_text() == "shard\n" else []
    for thread, cpu in zip(shards, itertools.cycle(sorted(os.sched_getaffinity(0)))):
        os.sched_setaffinity(thread, {cpu})


def replay(pid: int, shards: int) -> dict[str, float]:
    shutil.rmtree("data", ignore_errors=True)
    os.kill(pid, signal.SIGCONT)
    command = [REPLAY_HOST, str(pid), "data", "--shards", str(shards), "--seconds", "12"]
    with running(*command, patience=60) as player:
        # Once it has its samples, the workload would only take a CPU from it.
        next_line(player)
        os.kill(pid, signal.SIGSTOP)
        next_line(player)
        pin_shards(player.pid)
        run: dict[str, float] = json.loads(next_line(player))
        if player.wait():
            sys.exit("the replay failed")
    stored, cut, unnamed = workload_samples(PROFILER, "wide")
    run["lost"] += run["played"] - stored
    run["flawed"] = (cut + unnamed) / stored
    return run


def main() -> None:
    # Only the daemon's own program can be the helper that reads debug information.
    wide = build_wide("-g0", str(WORKLOADS / "sleepers.c"))
    runs: dict[int, list[dict[str, float]]] = {shards: [] for shards in SHARDS}
    with running("env", "SLEEPERS=5000", wide, "3600", patience=0) as busy:
        next_line(busy)
        for _ in range(ROUNDS):
            for shards in SHARDS:
                runs[shards].append(replay(busy.pid, shards))

    def median(shards: int, key: str) -> float:
        return statistics.median(run[key] for run in runs[shards])

    def worst(shards: int, key: str) -> float:
        return max(run[key] for run in runs[shards])

    heads = ["Shards", "CPU, % of one core", "The ring at its fullest", "Lost", "Cut or unnamed"]
    print_table(
        [*heads, "Samples a second at full speed", "Times one shard"],
        [
            [
                str(shards),
                f"{100 * median(shards, 'cpu_share'):.0f}",
                f"{worst(shards, 'ring_share'):.0%}",
                f"{worst(shards, 'lost'):.0f}",
                f"{worst(shards, 'flawed'):.2%}",
                f"{median(shards, 'most_per_second'):,.0f}",
                f"{median(shards, 'most_per_second') / median(1, 'most_per_second'):.2f}",
            ]
            for shards in SHARDS
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
