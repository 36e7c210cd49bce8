"""Queries over a long history, through a running daemon and gRPC. perf is the peer.

usage: bench_history.py PROFILER FILL_STORE [HOURS...]
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench_support import WORKLOADS, running

grpc = importlib.import_module("grpc")

PROFILER, FILL_STORE, *HOURS = sys.argv[1:]
MINUTE, HOUR = 60_000, 3_600_000


def memory_mib(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) // 1024


def ask(*words: str) -> Any:
    return json.loads(subprocess.check_output([PROFILER, *words, "--json", "--socket", "socket"]))


def time_query(name: str, pid: int, call: Callable[[], Any], runs: int = 5) -> None:
    """The time is up to the last byte, which the client does not parse."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    before, times = memory_mib(pid, "VmRSS"), []
    for _ in range(runs):
        began = time.monotonic()
        size = sum(len(part) for part in call())
        times.append(1000 * (time.monotonic() - began))
        time.sleep(0.2)
    peak, after = memory_mib(pid, "VmHWM") - before, memory_mib(pid, "VmRSS") - before
    spread = f"{min(times):.0f} to {max(times):.0f}"
    memory = f"{peak:+} MiB at the peak, {after:+} after"
    print(f"  {name}: {statistics.median(times):.0f} ms ({spread}), {size >> 10} KiB, {memory}")


def queries(api: Any, pid: int, end: int, hours: int) -> None:
    channel = grpc.insecure_channel("unix:socket")

    def call(method: str, millis: int, **fields: Any) -> Callable[[], Any]:
        # The end of the last partition, so that its whole dictionary must be read.
        window = {"from_unix_ms": end - MINUTE - millis, "to_unix_ms": end - MINUTE}
        request = getattr(api, f"{method}Request")(selection={"window": window}, **fields)
        stream = channel.unary_stream(f"/profiler.v1.Profiler/{method}")
        return lambda: stream(request.SerializeToString())

    day, page = 24 * HOUR, {"max_nodes": 100_000}
    time_query("flame graph of 5 minutes", pid, call("GetFlameGraph", 5 * MINUTE, **page), 9)
    time_query("flame graph of 24 hours", pid, call("GetFlameGraph", day, **page))
    time_query("timeline of 24 hours", pid, call("GetTimeline", day, max_buckets=400))
    time_query("functions of 24 hours", pid, call("ListFunctions", day, limit=1000), 3)
    time_query("processes of 24 hours", pid, call("ListProcesses", day), 3)
    time_query("every stack of 24 hours", pid, call("GetProfile", day), 1)
    if hours > 24:
        time_query("flame graph of all", pid, call("GetFlameGraph", hours * HOUR, **page), 3)
        time_query("timeline of all", pid, call("GetTimeline", hours * HOUR, max_buckets=400), 3)

    stream = call("GetProfile", hours * HOUR)()
    time.sleep(0.3)
    held, began = memory_mib(pid, "VmRSS"), time.monotonic()
    stream.cancel()
    while memory_mib(pid, "VmRSS") > held - 20 and time.monotonic() < began + 10:
        time.sleep(0.005)
    print(f"  a cancelled query frees its memory in {1000 * (time.monotonic() - began):.0f} ms")


def history(api: Any, hours: int) -> None:
    with tempfile.TemporaryDirectory() as data, running("./split", "3600") as split:
        end = int(subprocess.check_output([FILL_STORE, data, str(hours)]))
        limits = ["--retention", "100d", "--max-disk", "100GiB", "--http", "off"]
        run = ["run", "--data-dir", data, "--socket", "socket", "--pid", str(split.pid), *limits]
        with running(PROFILER, *run) as daemon:
            time.sleep(3)
            status = ask("status")
            samples, size = status["stored_samples"], status["stored_bytes"]
            print(f"{hours} hours: {samples} samples, {size / samples:.2f} bytes each")
            queries(api, daemon.pid, end, hours)
            status = ask("status")
            print(f"  meanwhile {status['samples']} samples taken, {status['lost_samples']} lost")


def perf() -> None:
    record = "perf record -q -g -F 997 -e cpu-clock -o perf.data ./split-fp 10 36"
    subprocess.check_output(record.split())
    began = time.monotonic()
    script = subprocess.check_output("perf script -i perf.data".split(), text=True)
    seconds, samples = time.monotonic() - began, script.count("cpu-clock")
    size = Path("perf.data").stat().st_size
    print(f"perf: {size / samples:.0f} bytes and {seconds / samples * 1e6:.0f} µs for each sample")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name, flag in [("split", "-fomit"), ("split-fp", "-fno-omit")]:
            build = ["cc", "-O2", f"{flag}-frame-pointer", "-o", name]
            subprocess.run([*build, WORKLOADS / "split.c"], check=True)
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{WORKLOADS}/../../proto"]
        subprocess.run([*protoc, "--python_out=.", "profiler/v1/profiler.proto"], check=True)
        sys.path.insert(0, scratch)
        messages = importlib.import_module("profiler.v1.profiler_pb2")
        for length in HOURS or ["24", "240"]:
            history(messages, int(length))
        perf()
