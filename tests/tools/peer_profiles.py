"""Prints the profile of a peer as folded stacks, each of which starts with its process.

usage: peer_profiles.py flame-graph|perf-script|bpftrace < PROFILE
       peer_profiles.py otlp OUTPUT PROGRAM

`otlp` is a receiver: it prints its port on loopback, and appends to OUTPUT. OpenTelemetry's
profiler leaves native frames for a backend to name, so this names those of PROGRAM.
"""

import bisect
import html
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

# Outermost first, with the number of samples.
Stacks = Iterator[tuple[list[str], int]]
PACKAGE = "opentelemetry.proto.collector.profiles.v1development"


def flame_graph(svg: str) -> Stacks:
    """As inferno draws it. The samples of boxes too narrow to draw stay with their caller."""
    pattern = r'<title>(.*?) \([\d,]+ samples.*?y="([\d.]+)".*?fg:x="(\d+)" fg:w="(\d+)"'
    found = re.findall(pattern, svg)
    boxes = sorted((int(x), -float(y), int(width), name) for name, y, x, width in found)
    stacks: list[list[str]] = []
    counts: list[int] = []
    # Each open box's end, and its place in those two lists.
    callers: list[tuple[int, int]] = []
    for start, _, width, name in boxes:
        while callers and callers[-1][0] <= start:
            callers.pop()
        if callers:
            counts[callers[-1][1]] -= width
        stacks.append([*stacks[callers[-1][1]], html.unescape(name)] if callers else [])
        counts.append(width)
        callers.append((start + width, len(stacks) - 1))
    yield from zip(stacks, counts, strict=True)


def perf_script(text: str) -> Stacks:
    for sample in text.strip().split("\n\n"):
        process, *lines = sample.splitlines()
        yield [process.strip(), *(line.split(maxsplit=1)[-1] for line in reversed(lines))], 1


def bpftrace(text: str) -> Stacks:
    for process, lines, count in re.findall(r"@\[(.*?), (.*?)\]: (\d+)", text, re.DOTALL):
        yield [process, *(line.split("+")[0] for line in reversed(lines.split()))], int(count)


def folded(stacks: Stacks) -> str:
    return "".join(f"{';'.join(stack)} {count}\n" for stack, count in stacks if count)


class Receiver:
    def __init__(self, output: Path, program: Path) -> None:
        self.output, self.program = output, program.name
        listing = subprocess.check_output(["nm", "-n", "--defined-only", program], text=True)
        symbols = [line.split() for line in listing.splitlines()]
        self.starts = [int(start, 16) for start, _, _ in symbols]
        self.names = [name for _, _, name in symbols]

    def frames(self, tables: Any, location: Any) -> list[str]:
        """Innermost first."""
        text = tables.string_table
        functions = [tables.function_table[line.function_index] for line in location.lines]
        if functions:
            return [text[function.name_strindex] for function in functions]
        if text[tables.mapping_table[location.mapping_index].filename_strindex] == self.program:
            return [self.names[bisect.bisect(self.starts, location.address) - 1]]
        return ["[unknown]"]

    def stacks(self, request: Any) -> Stacks:
        tables = request.dictionary
        for resource in request.resource_profiles:
            labels = {it.key: it.value.string_value for it in resource.resource.attributes}
            process = labels.get("process.executable.name", "")
            profiles = (it for scope in resource.scope_profiles for it in scope.profiles)
            for sample in (it for profile in profiles for it in profile.samples):
                indices = tables.stack_table[sample.stack_index].location_indices
                locations = (tables.location_table[index] for index in indices)
                frames = [frame for it in locations for frame in self.frames(tables, it)]
                count = len(sample.timestamps_unix_nano) or sum(sample.values)
                yield [process, *reversed(frames)], count

    def Export(self, request: Any, _: Any) -> Any:
        with self.output.open("a") as output:
            output.write(folded(self.stacks(request)))
        return import_module(f"{PACKAGE}.profiles_service_pb2").ExportProfilesServiceResponse()


def receive(output: str, program: str) -> None:
    grpc, services = import_module("grpc"), import_module(f"{PACKAGE}.profiles_service_pb2_grpc")
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.max_receive_message_length", -1)])
    services.add_ProfilesServiceServicer_to_server(Receiver(Path(output), Path(program)), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    if sys.argv[1] == "otlp":
        receive(*sys.argv[2:])
    else:
        readers = {"flame-graph": flame_graph, "perf-script": perf_script, "bpftrace": bpftrace}
        print(folded(readers[sys.argv[1]](sys.stdin.read())), end="")
