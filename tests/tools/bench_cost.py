"""The daemon's cost beside two copies of the wide workload, and that of peers in the same run.

usage: bench_cost.py PROFILER

Peers are taken from PATH, and so is `profiler-base`, another build of ours to compare with. With
BENCH_QUICK=1 it only shows that it works.
"""

import os
import re
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from bench_support import IS_QUICK, build_wide, print_table, running, scaled, workload_samples
from measure_cost import Meaningless, measure, time_bpf_programs

ROUNDS = 1 if IS_QUICK else 3
WARMUP_SECONDS = scaled(10)
PROFILER = sys.argv[1]
BEST_PEER = "lightswitch"
# These mounts vanish with the peer.
WITH_TRACEFS = [
    *("unshare", "--mount", "sh", "-c"),
    "mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug;"
    ' exec "$@"',
    "sh",
]


@dataclass
class Entrant:
    name: str
    command: str
    # Prints its profile as text.
    show: str
    seconds: float = 20
    # Whether it leaves unwinding and naming to `show`, whose CPU time then counts.
    converts_later: bool = False
    runs: list[dict[str, float]] = field(default_factory=list)

    def median(self, key: str) -> float:
        return statistics.median(run[key] for run in self.runs)

    def memory(self) -> float:
        return self.median("peak_rss_mib") + self.median("bpf_maps_mib")


def entrants() -> list[Entrant]:
    ours, base = (
        Entrant(
            name,
            f"{name} run --attach none --data-dir data --socket socket",
            f"{name} export --data-dir data --name wide -o a.folded; cat a.folded",
        )
        for name in ("profiler", "profiler-base")
    )
    lightswitch = "lightswitch --cache-dir-base . --sample-freq"
    peers = [
        base,
        Entrant(BEST_PEER, f"{lightswitch} 97", "cat flame.svg"),
        Entrant("lightswitch at its default 19 Hz", f"{lightswitch} 19", "cat flame.svg", 10),
        Entrant(
            "profile-bee",
            "probee --frequency 97 --dwarf true --flush-interval 10000 -o a.folded",
            "cat a.folded",
            seconds=10,
        ),
        Entrant(
            "bpftrace, `ustack`",
            """bpftrace -o stacks -e 'profile:hz:97 /comm == "wide"/ { @[ustack] = count(); }'""",
            "cat stacks",
            seconds=10,
        ),
        Entrant(
            "`perf record --call-graph dwarf` and `perf script`",
            "perf record -a -e cpu-clock -F 97 --call-graph dwarf --no-buildid",
            "perf script --no-inline -F comm,ip,sym",
            seconds=10,
            converts_later=True,
        ),
    ]
    present = [peer for peer in peers if shutil.which(peer.command.split()[0])]
    for peer in peers:
        if peer not in present:
            print(f"SKIPPED {peer.name}: `{peer.command.split()[0]}` is not on PATH")
    return [ours, *present]


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_once(entrant: Entrant) -> dict[str, float]:
    """In the current folder. A profiler that records nothing is cheap, so we look at that too."""
    seconds = scaled(entrant.seconds)
    cost = measure(WARMUP_SECONDS, seconds, [*WITH_TRACEFS, *shlex.split(entrant.command)])
    before = children_cpu_seconds()
    shown = subprocess.run(entrant.show, shell=True, capture_output=True, check=False)
    if entrant.converts_later:
        share = (children_cpu_seconds() - before) / (WARMUP_SECONDS + seconds)
        cost["total_percent_of_a_core"] += 100 * share
    cost["functions"] = len(set(re.findall(rb"\bstep_\d+", shown.stdout)))
    if cost["functions"] < 50:
        hint = " (it needs a kernel with /proc/modules)" if BEST_PEER in entrant.name else ""
        raise Meaningless(f"its profile lacks the workload{hint} {shown.stderr.decode()}")
    if entrant.name == "profiler":
        samples, cut, unnamed = workload_samples(PROFILER, "wide")
        # A quick run may share the machine.
        least = (0.1 if IS_QUICK else 0.9) * 2 * 97 * (WARMUP_SECONDS + seconds)
        if samples < least or cut + unnamed > 0.01 * samples:
            raise Meaningless(f"it has {samples} samples, with {cut} cut and {unnamed} unnamed")
    return cost


def report(everyone: list[Entrant]) -> None:
    ours, cpu = everyone[0], "total_percent_of_a_core"
    rows = []
    for it in everyone:
        spread = sorted(run[cpu] for run in it.runs)
        in_bpf = it.median("bpf_ns_per_sample")
        rows.append(
            [
                it.name,
                f"{it.median(cpu):.2f} ({spread[0]:.2f} to {spread[-1]:.2f})",
                f"{it.median(cpu) / ours.median(cpu):.1f}",
                f"{in_bpf / 1000:.1f} µs" if in_bpf else "",
                f"{it.median('peak_rss_mib'):.0f} + {it.median('bpf_maps_mib'):.0f} MiB",
                f"{it.memory() / ours.memory():.1f}",
                f"{it.median('functions'):,.0f}",
            ]
        )
    heads = [f"Median of {ROUNDS}", "CPU, % of one core", "Times ours", "In BPF, for each sample"]
    print_table([*heads, "Peak RSS + BPF maps", "Times ours", "Functions found, of 2,000"], rows)
    best = next((it for it in everyone if it.name == BEST_PEER), None)
    if not best:
        print(f"NOT CHECKED: the targets, which are relative to {BEST_PEER}")
        return
    for what, ratio, target in [
        ("CPU", best.median(cpu) / ours.median(cpu), 5),
        ("memory", best.memory() / ours.memory(), 2),
    ]:
        verdict = "met" if ratio >= target else "MISSED"
        print(f"{BEST_PEER} takes {ratio:.1f} times our {what}; target {target}: {verdict}")


def main(scratch: Path) -> None:
    os.chdir(scratch)
    wide = build_wide()
    os.environ["PATH"] = f"{Path(PROFILER).parent}:{os.environ['PATH']}"
    everyone, failures = entrants(), []
    time_bpf_programs()
    with running(wide, "3600"), running(wide, "3600"):
        for _ in range(ROUNDS):
            for entrant in everyone:
                os.chdir(tempfile.mkdtemp(dir=scratch))
                try:
                    entrant.runs.append(run_once(entrant))
                except Meaningless as why:
                    failures.append(f"FAILED, and left out: a run of {entrant.name}: {why}")
    if everyone[0].runs:
        report([it for it in everyone if it.runs])
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
