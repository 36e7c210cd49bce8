"""The daemon's cost beside a native and a mixed workload, and that of peers in the same run.

usage: bench_cost.py PROFILER TOOLS [PEER...]

TOOLS is the folder that `cargo xtask` installs into. Peers are taken from PATH, and so is
`profiler-base`, another build of ours to compare with. With BENCH_QUICK=1 it only shows that it
works.
"""

import json
import os
import re
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from bench_support import IS_QUICK, build_mixed, next_line, print_table, running, scaled
from measure_cost import Meaningless, measure, time_bpf_programs

ROUNDS = 1 if IS_QUICK else 5
WARMUP_SECONDS = scaled(10)
PROFILER, TOOLS, *ONLY = sys.argv[1:]
READER = [sys.executable, str(Path(__file__).resolve().with_name("peer_profiles.py"))]
READ = shlex.join(READER)
CPU = "total_percent_of_a_core"
# These mounts vanish with the peer.
WITH_TRACEFS = [
    *("unshare", "--mount", "sh", "-c"),
    "mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug;"
    ' exec "$@"',
    "sh",
]
# A stack counts as whole and named if it has its program's outer functions. Those that can be
# inlined are not asked for. Each is by the start of the name of its process.
WHOLE = {
    "wide": r";main;step_0(;step_\d+)+",
    "dotnet": r"Program\.RootLoop.*Program\.JsonRound",
    "java": r"Split\.main.*Split\.serve",
    "node": r"Module\._compile.*\bserve\b",
    "python3": r"<module>.*\bserve\b.*\b(heavy|light)\b.*\bspin\b",
}


@dataclass
class Entrant:
    name: str
    command: str
    # Prints its profile as folded stacks.
    show: str
    # Whether it runs all the time, and unwinds native code that has no frame pointers.
    is_full_peer: bool = False
    # Whether it leaves unwinding and naming to `show`, whose CPU time then counts.
    converts_later: bool = False
    seconds: float = 20
    runs: list[dict[str, float]] = field(default_factory=list)

    def median(self, key: str) -> float:
        return statistics.median(run[key] for run in self.runs)

    def spread(self, key: str, digits: int) -> str:
        values = [run[key] for run in self.runs]
        least, most = min(values), max(values)
        return f"{self.median(key):.{digits}f} ({least:.{digits}f} to {most:.{digits}f})"


def entrants(pids: list[int]) -> list[Entrant]:
    # The filter keeps it from attaching to any other runtime.
    options = f"--data-dir data --socket socket --pid {','.join(map(str, pids))}"
    export = "export --data-dir data -o - --format folded"
    ours, base = (
        Entrant(name, f"{name} run {options}", f"{name} {export}")
        for name in ("profiler", "profiler-base")
    )
    peers = [
        base,
        Entrant(
            "OpenTelemetry's eBPF profiler",
            "ebpf-profiler -collection-agent 127.0.0.1:PORT -disable-tls -samples-per-second 97"
            " -send-error-frames",
            "cat received.folded",
            is_full_peer=True,
        ),
        Entrant(
            "lightswitch",
            "lightswitch --cache-dir-base . --sample-freq 97",
            f"{READ} flame-graph < flame.svg",
            is_full_peer=True,
        ),
        Entrant(
            "profile-bee",
            "probee --frequency 97 --dwarf true --flush-interval 10000 -o a.folded",
            "cat a.folded",
            is_full_peer=True,
            seconds=10,
        ),
        Entrant(
            "bpftrace, `ustack`",
            "bpftrace -o stacks -e 'profile:hz:97 /pid/ { @[comm, ustack] = count(); }'",
            f"{READ} bpftrace < stacks",
            seconds=10,
        ),
        Entrant(
            "`perf record --call-graph dwarf` and `perf script`",
            "perf record -a -e cpu-clock -F 97 --call-graph dwarf --no-buildid",
            f"perf script --no-inline -F comm,ip,sym | {READ} perf-script",
            converts_later=True,
            seconds=10,
        ),
    ]
    wanted = [peer for peer in peers if not ONLY or peer.command.split()[0] in ONLY]
    present = [peer for peer in wanted if shutil.which(peer.command.split()[0])]
    for peer in wanted:
        if peer not in present:
            print(f"SKIPPED {peer.name}: `{peer.command.split()[0]}` is not on PATH")
    return [ours, *present]


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def whole_shares(folded: str, processes: list[str]) -> dict[str, float]:
    """In percent, for each process. It also gives their `samples` in all."""
    stacks = [line.rsplit(" ", 1) for line in folded.splitlines()]
    shares = {"samples": 0.0}
    for process in processes:
        own = [(stack, int(count)) for stack, count in stacks if stack.startswith(process)]
        total = sum(count for _, count in own)
        whole = sum(count for stack, count in own if re.search(WHOLE[process], stack))
        shares[process] = 100 * whole / max(total, 1)
        shares["samples"] += total
    return shares


def run_once(entrant: Entrant, wide: str, processes: list[str]) -> dict[str, float]:
    """In the current folder. A profiler that records nothing is cheap, so we look at that too."""
    seconds, command = scaled(entrant.seconds), entrant.command
    with ExitStack() as stack:
        if "PORT" in command:
            receiver = stack.enter_context(running(*READER, "otlp", "received.folded", wide))
            command = command.replace("PORT", next_line(receiver).strip())
        run = measure(WARMUP_SECONDS, seconds, [*WITH_TRACEFS, *shlex.split(command)])
    before = children_cpu_seconds()
    shown = subprocess.run(entrant.show, shell=True, capture_output=True, text=True, check=False)
    if entrant.converts_later:
        run[CPU] += 100 * (children_cpu_seconds() - before) / (WARMUP_SECONDS + seconds)
    if len(set(re.findall(r"\bstep_\d+", shown.stdout))) < 50:
        hint = " (it needs a kernel with /proc/modules)" if entrant.name == "lightswitch" else ""
        raise Meaningless(f"its profile lacks the workload{hint} {shown.stderr}")
    run |= whole_shares(shown.stdout, processes)
    run["memory"] = run["peak_rss_mib"] + run["bpf_maps_mib"]
    if entrant.name == "profiler":
        status = [PROFILER, "status", "--data-dir", "data", "--json"]
        lost = json.loads(subprocess.check_output(status))["lost_samples"]
        # A quick run may share the machine.
        least = (0.1 if IS_QUICK else 0.85) * 2 * 97 * (WARMUP_SECONDS + seconds)
        if lost or run["samples"] < least:
            raise Meaningless(f"it has {run['samples']:.0f} samples, and lost {lost}")
    return run


def report(title: str, everyone: list[Entrant], processes: list[str]) -> None:
    ours = everyone[0]
    rows = [
        [
            it.name,
            it.spread(CPU, 2),
            f"{it.median('children_percent_of_a_core'):.2f}",
            f"{it.median('bpf_ns_per_sample') / 1000:.1f} µs",
            f"{it.spread('peak_rss_mib', 0)} + {it.median('bpf_maps_mib'):.0f}",
            f"{it.median('samples') / (WARMUP_SECONDS + scaled(it.seconds)):.0f}",
            ", ".join(f"{it.median(process):.1f}" for process in processes),
        ]
        for it in everyone
    ]
    heads = [f"{title}, median of {ROUNDS}", "CPU, % of one core", "Of that, in child processes"]
    heads += ["In BPF, for each sample", "Peak RSS + BPF maps, MiB", "Samples a second"]
    heads += [f"Whole and named, %: {', '.join(processes)}"]
    print_table(heads, rows)
    peers = [it for it in everyone if it.is_full_peer]
    if not peers:
        print("NOT CHECKED: the targets, which are relative to the best full peer")
    for peer in peers:
        for what, key, target in [("CPU", CPU, 10), ("memory", "memory", 4)]:
            ratio = peer.median(key) / ours.median(key)
            verdict = "met" if ratio >= target else "MISSED"
            print(f"{peer.name} takes {ratio:.1f} times our {what}; target {target}: {verdict}")


def compare(title: str, commands: list[tuple[str, list[str]]], scratch: Path) -> list[str]:
    """Gives the failures."""
    processes, failures = list(dict(commands)), []
    with ExitStack() as stack:
        started = [stack.enter_context(running(*command, "86400")) for _, command in commands]
        everyone = entrants([it.pid for it in started])
        # The compilers of the runtimes settle meanwhile.
        time.sleep(scaled(20) if len(processes) > 1 else 0)
        for _ in range(ROUNDS):
            for entrant in everyone:
                os.chdir(tempfile.mkdtemp(dir=scratch))
                try:
                    entrant.runs.append(run_once(entrant, str(scratch / "wide"), processes))
                except Meaningless as why:
                    failures.append(f"FAILED, and left out: {title}, {entrant.name}: {why}")
    if everyone[0].runs:
        report(title, [it for it in everyone if it.runs], processes)
    return failures


def main(scratch: Path) -> None:
    os.chdir(scratch)
    mixed = build_mixed(TOOLS)
    os.environ["PATH"] = f"{Path(PROFILER).parent}:{os.environ['PATH']}"
    time_bpf_programs()
    failures = compare("Native", [("wide", mixed["wide"])] * 2, scratch)
    failures += compare("Mixed", list(mixed.items()), scratch)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
