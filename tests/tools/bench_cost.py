"""The daemon's cost beside two copies of the wide workload, and that of peers in the same run.

usage: bench_cost.py PROFILER
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure_cost import measure, time_bpf_programs

ROUNDS, WARMUP_SECONDS, SECONDS = 3, 10, 20
TOOLS = Path(__file__).resolve().parent


def check_profile(profiler: str, folder: Path) -> None:
    """A profiler that records nothing is cheap."""
    query = [profiler, "ps", "--data-dir", str(folder / "data"), "--name", "wide", "--json"]
    processes = json.loads(subprocess.check_output(query, stderr=subprocess.DEVNULL))
    samples = sum(process["samples"] for process in processes)
    flawed = sum(process["truncated_samples"] + process["unnamed_samples"] for process in processes)
    if samples < 0.9 * 2 * 97 * ROUNDS * (WARMUP_SECONDS + SECONDS) or flawed > 0.01 * samples:
        sys.exit(f"the profile is incomplete: {processes}")


def main(profiler: str, folder: Path) -> None:
    source = subprocess.check_output([sys.executable, TOOLS / "make_wide.py"])
    subprocess.run(["cc", "-O2", "-xc", "-", "-o", folder / "wide"], input=source, check=True)
    store = ["--data-dir", f"{folder}/data", "--socket", f"{folder}/socket"]
    commands = {
        "profiler": [profiler, "run", "--attach", "none", *store],
        "bpftrace ustack": ["bpftrace", "-e", "profile:hz:97 { @[ustack] = count(); }"],
    }
    time_bpf_programs()
    workloads = [subprocess.Popen([folder / "wide", "3600"]) for _ in range(2)]
    try:
        results: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
        for _ in range(ROUNDS):
            for name, command in commands.items():
                results[name].append(measure(WARMUP_SECONDS, SECONDS, command))
    finally:
        for workload in workloads:
            workload.kill()
    check_profile(profiler, folder)
    print(f"Medians of {ROUNDS} runs of {SECONDS} s, at 97 Hz")
    for name, runs in results.items():
        medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        print(f"{name:16} {json.dumps(medians)}")
        print(f"{'':16} ns in BPF, by run: {[run['bpf_ns_per_sample'] for run in runs]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
