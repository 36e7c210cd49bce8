"""Many hosts ship to Debian's ClickHouse, and `profiler serve` answers for them all.

usage: bench_fleet.py PROFILER FILL_STORE [HOSTS [ROUNDS]]

Each host is a data folder with its own name, cursor and samples, which `profiler ship` sends as a
daemon would. They take turns in ROUNDS rounds, since a fleet ships in the order of time, and that
decides which sums the server can merge. One round is a backlog, as after an outage.
The peer is ClickHouse adding up the samples themselves, with no sums and no names.
"""

import importlib
import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import clickhouse_config
from bench_support import WORKLOADS, running

grpc = importlib.import_module("grpc")

PROFILER, FILL_STORE, HOSTS = sys.argv[1], sys.argv[2], int((sys.argv[3:] or ["1000"])[0])
ROUNDS, BUSY_CPUS, MINUTE = int((sys.argv[4:] or ["5"])[0]), 1, 60_000


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


HTTP_PORT = free_port()
URL = f"http://127.0.0.1:{HTTP_PORT}"


def sql(statement: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        URL, statement.encode()
    ) as answer:
        return str(answer.read().decode().strip())


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def received_bytes() -> int:
    """On loopback, with all headers and the answers."""
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.split()[0] == "lo:")


def wait_for_merges() -> None:
    quiet = 0
    while quiet < 6:
        time.sleep(0.5)
        quiet = quiet + 1 if sql("SELECT count() FROM system.merges") == "0" else 0


def stored_samples() -> int:
    return int(sql("SELECT sum(count) FROM profiler.samples_v1 WHERE kind = 3"))


def ship(title: str, server: int, millis: int, ends: Iterable[int], hosts: int) -> None:
    """For each of `ends`, gives each host another partition and ships it."""

    def fill(half: int, end: int) -> None:
        numbers = ",".join(map(str, range(half, hosts, 2)))
        options = [f"--cpus={BUSY_CPUS}", f"--hosts={numbers}", f"--end={end}"]
        command = [FILL_STORE, "hosts", str(millis / 3.6e6), "--managed", "--commit-millis=60000"]
        command += options
        subprocess.check_output(command)

    def send(host: int) -> None:
        folder = f"hosts/{host}"
        names = [f"--host-name=node-{host:04}", f"--label=zone={'abc'[host % 3]}"]
        subprocess.check_output(
            [PROFILER, "ship", "--data-dir", folder, "--clickhouse", URL, *names]
        )

    def children_cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    samples, wire, server_cpu = stored_samples(), received_bytes(), cpu_seconds(server)
    seconds = own_cpu = 0.0
    with ThreadPoolExecutor(3) as pool:
        for end in ends:
            list(pool.map(fill, range(2), [end] * 2))
            began, before = time.monotonic(), children_cpu()
            list(pool.map(send, range(hosts)))
            seconds += time.monotonic() - began
            own_cpu += children_cpu() - before
    wire = received_bytes() - wire
    wait_for_merges()
    samples, server_cpu = stored_samples() - samples, cpu_seconds(server) - server_cpu
    print(f"{title}: {hosts} hosts, {samples} samples in {seconds:.0f} s")
    print(
        f"  {samples / seconds:.0f} samples a second, {wire / samples:.1f} bytes each on the wire"
    )
    print(f"  server: {1e6 * server_cpu / samples:.2f} µs a sample, with merges", end="; ")
    print(f"{1e3 * server_cpu / hosts:.1f} ms a host")
    print(f"  hosts: {1e6 * own_cpu / samples:.2f} µs a sample")


def timed(name: str, pids: list[int], call: Callable[[], object], runs: int = 6) -> None:
    times, before = [], [cpu_seconds(pid) for pid in pids]
    for _ in range(runs):
        began = time.monotonic()
        call()
        times.append(time.monotonic() - began)
    server, serve = ((cpu_seconds(pid) - it) / runs for pid, it in zip(pids, before, strict=True))
    print(f"  {name}: {times[0]:.2f} s at first, then {statistics.median(times[1:]):.2f}", end="")
    print(f" (CPU: {server:.2f} in the server, {serve:.2f} in serve)")


def queries(api: Any, end: int, pids: list[int]) -> None:
    channel = grpc.insecure_channel("unix:socket")

    def call(method: str, where: dict[str, Any], **fields: Any) -> Callable[[], list[bytes]]:
        window = {"from_unix_ms": end - 15 * MINUTE, "to_unix_ms": end}
        selection = {"window": window, "filter": where}
        request = getattr(api, f"{method}Request")(selection=selection, **fields)
        stream = channel.unary_stream(f"/profiler.v1.Profiler/{method}")
        return lambda: list(stream(request.SerializeToString()))

    def flame_graph(**where: Any) -> Callable[[], list[bytes]]:
        return call("GetFlameGraph", where, max_nodes=100_000)

    timed("flame graph of all hosts", pids, flame_graph())
    summary = api.GetFlameGraphResponse.FromString(flame_graph()()[0]).summary
    assert abs(summary.samples / (HOSTS * BUSY_CPUS * 97 * 900) - 1) < 0.001, summary
    timed("flame graph of one service", pids, flame_graph(names=["service-7"]))
    timed("flame graph of one zone", pids, flame_graph(labels=[{"key": "zone", "value": "a"}]))
    timed(
        "flame graph of one host", pids, flame_graph(labels=[{"key": "host", "value": "node-0007"}])
    )
    timed("timeline of all hosts", pids, call("GetTimeline", {}, max_buckets=400))
    timed("processes of all hosts", pids, call("ListProcesses", {}))
    plain = (
        "SELECT stack, sum(count) FROM profiler.samples_v1 WHERE kind = 0 GROUP BY program, stack"
    )
    timed("peer: the samples, added up by ClickHouse", pids, lambda: sql(f"{plain} FORMAT Null"), 2)


def delays(start_server: list[str]) -> None:
    """Of one real daemon, which profiles a busy shell."""

    def newest() -> float:
        last = "SELECT max(toInt64(slot) * 15000 + offset_ms) FROM live.samples_v1 WHERE kind = 0"
        try:
            return int(sql(last)) / 1000
        except OSError:
            return 0

    with running("sh", "-c", "while :; do :; done") as busy:
        options = ["--data-dir=live", "--socket=live/socket", "--http=off", f"--pid={busy.pid}"]
        with running(PROFILER, "run", *options, f"--clickhouse={URL}/live"):
            with running(*start_server):
                while not newest():
                    time.sleep(0.1)
                ages, began = [], time.time()
                while time.time() < began + 40:
                    ages.append(time.time() - newest())
                    time.sleep(0.1)
            time.sleep(30)
            with running(*start_server):
                while not (before := newest()):
                    time.sleep(0.02)
                returned = time.time()
                while newest() == before < returned - 25:
                    time.sleep(0.02)
                resumed = time.time() - returned
    print(f"A daemon: its newest sample in the server is at most {max(ages):.1f} s old")
    print(f"  after 30 s without the server, it ships again in {resumed:.1f} s")


def main(api: Any) -> None:
    config = clickhouse_config.write(Path("clickhouse"), HTTP_PORT, free_port())
    start_server = ["/usr/sbin/clickhouse-server", f"--config-file={config}"]
    delays(start_server)
    with running(*start_server) as server:
        time.sleep(3)
        with running(
            PROFILER, "serve", "--clickhouse", URL, "--socket=socket", "--http=off"
        ) as serve:
            time.sleep(1)
            # Both ends of the window lie in the middle of a slot, as on average.
            end = int(time.time() * 1000) // 15_000 * 15_000 - 2 * MINUTE + 7500
            sql("DROP DATABASE live")
            step = 15 * MINUTE // ROUNDS
            ends = range(end - 15 * MINUTE + step, end + 1, step)
            ship(f"15 minutes in {ROUNDS} rounds", server.pid, step, ends, HOSTS)
            status = subprocess.check_output([PROFILER, "status", "--json", "--socket=socket"])
            size, samples = (json.loads(status)[f"stored_{it}"] for it in ["bytes", "samples"])
            stacks = sql("SELECT count(), uniqExact(key) FROM profiler.stacks_v1").split()
            print(
                f"  {size / samples:.1f} bytes a sample on disk; stacks: {stacks[0]} rows", end=""
            )
            print(f", {stacks[1]} different")
            queries(api, end, [server.pid, serve.pid])
            ship("One block of 12 seconds", server.pid, 12_000, [end + 12_000], min(HOSTS, 300))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{WORKLOADS}/../../proto"]
        subprocess.run([*protoc, "--python_out=.", "profiler/v1/profiler.proto"], check=True)
        sys.path.insert(0, scratch)
        main(importlib.import_module("profiler.v1.profiler_pb2"))
