"""Read a nettrace of version 6 strictly, and print as JSON what PerfView's views would show.

usage: check_nettrace.py FILE.nettrace

Every byte must be accounted for, and whatever an event refers to must have come before it.
"""

import io
import json
import struct
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

RUNTIME = "Microsoft-Windows-DotNETRuntime"
# By number and version, the fields as `struct` has them. `T` is a text in UTF-16.
PAYLOADS = {
    (1, 1): "IIIIH",
    (2, 1): "IIH",
    (3, 1): "H",
    (4, 2): "QQQQQQQQQQIIIHQQ",
    (7, 1): "H",
    (8, 1): "H",
    (9, 1): "IIH",
    (10, 2): "IIHQQTI",
    (55, 0): "dIIH",
    (80, 1): "TTQIHH",
    (81, 1): "BH",
    (91, 1): "BHd",
    (143, 1): "QQQIIITTTH",
    (145, 1): "QQIITTTH",
    (204, 3): "HQQQQQQIIIIIIQI" + "Q" * 50,
    (205, 1): "QIIIIIH",
}
# The orders in which PerfView counts a blocking collection, and a background one.
COLLECTIONS = [[9, 8, 1, 205, 204, 2, 4, 7, 3], [9, 8, 1, 7, 3, 205, 204, 2, 4]]


def check(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"against the format: {what}")


class Reader(io.BytesIO):
    def take(self, size: int) -> bytes:
        data = self.read(size)
        check(len(data) == size, "something ends early")
        return data

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def number(self, layout: str) -> int:
        return int(self.unpack(layout)[0])

    def varint(self) -> int:
        byte = self.number("B")
        return byte if byte < 0x80 else byte - 0x80 + (self.varint() << 7)

    def string(self) -> str:
        return self.take(self.varint()).decode()

    def part(self) -> "Reader":
        return Reader(self.take(self.number("H")))

    def field(self, layout: str) -> Any:
        if layout == "T":
            return b"".join(iter(lambda: self.take(2), b"\0\0")).decode("utf-16-le")
        return self.unpack(layout)[0]

    def has_more(self) -> bool:
        return self.tell() < len(self.getvalue())


@dataclass
class Event:
    name: str | int
    pid: int
    tid: int
    time: int
    stack: tuple[int, ...]
    fields: list[Any]


@dataclass
class Tables:
    types: dict[int, tuple[str | int, str]] = field(default_factory=dict)
    threads: dict[int, tuple[int, int]] = field(default_factory=dict)
    stacks: dict[int, tuple[int, ...]] = field(default_factory=lambda: {0: ()})
    sequences: Counter[int] = field(default_factory=Counter)
    time: int = 0

    def add_type(self, row: Reader) -> None:
        key, provider, number, name = row.varint(), row.string(), row.varint(), row.string()
        layout = ""
        for described in [row.part() for _ in range(row.number("H"))]:
            described.string()
            layout += {21: "V", 23: "S"}[described.number("B")]
        option, version = row.part().unpack("BB")
        check(option == 9 and key not in self.types and not row.has_more(), "a type")
        is_runtime = provider == RUNTIME
        self.types[key] = (number, PAYLOADS[number, version]) if is_runtime else (name, layout)

    def events(self, block: Reader) -> Iterator[Event]:
        size, flags, first, last = block.unpack("HHQQ")
        check((size, flags) == (20, 0), "the header of a block")
        while block.has_more():
            row = Reader(block.take(block.number("I")))
            key, sequence, thread, writer, _, stack, time, labels, size = row.unpack("IIQQIIQII")
            self.sequences[writer] += 1
            check(sequence == self.sequences[writer] and labels == 0, "an event seems lost")
            check(max(first, self.time) <= time <= last, "the order of time")
            self.time = time
            name, layout = self.types[key]
            payload = Reader(row.take(size))
            fields = [
                payload.varint()
                if it == "V"
                else payload.part().read().decode()
                if it == "S"
                else payload.field(it)
                for it in layout
            ]
            check(not payload.has_more() and not row.has_more(), f"the length of event {name}")
            yield Event(name, *self.threads[thread], time, self.stacks[stack], fields)


def read(file: Reader) -> Iterator[Event]:
    check(file.unpack("8sIII") == (b"Nettrace", 0, 6, 0), "the magic")
    tables = Tables()
    kinds = []
    while file.has_more():
        header = file.number("I")
        kind, block = header >> 24, Reader(file.take(header & 0xFFFFFF))
        kinds.append(kind)
        if kind == 1:
            *_, tables.time, frequency, pointer, settings = block.unpack("8hqqii")
            check((frequency, pointer) == (10**9, 8), "the clock or the size of a pointer")
            for _ in range(2 * settings):
                block.string()
        elif kind == 2:
            yield from tables.events(block)
        elif kind == 3:
            block.part()
            tables.add_type(block.part())
        elif kind == 4:
            check(block.unpack("QII")[0] >= tables.time, "a sequence point")
            tables.stacks = {0: ()}
        elif kind == 5:
            first, count = block.unpack("II")
            for key in range(first, first + count):
                tables.stacks[key] = block.unpack("Q" * (block.number("I") // 8))
        elif kind == 6:
            row = block.part()
            key, ids = row.varint(), {row.number("B"): row.varint() for _ in range(2)}
            tables.threads[key] = (ids[2], ids[3])
        check(kind <= 6 and not block.has_more(), f"a block of kind {kind}")
    check(kinds[0] == 1 and kinds[-2:] == [4, 0], "the first and the last blocks")


class Process:
    def __init__(self) -> None:
        self.name = ""
        self.modules: dict[int, tuple[int, int, str]] = {}
        self.symbols: dict[int, str] = {}
        self.views: dict[str, Counter[str]] = defaultdict(Counter)
        self.collection: list[Event] = []
        self.generations = [0, 0, 0]
        self.pause_ns = 0
        self.open: dict[tuple[int, int], Event] = {}
        self.compiled: list[str] = []

    def folded(self, event: Event, *leaf: str) -> str:
        return ";".join([*(self.symbols[it] for it in reversed(event.stack)), *leaf])

    def add(self, event: Event) -> None:
        name, fields = event.name, event.fields
        check(bool(self.name) or name == "ExistingProcess", "an event has no process")
        if name == "ExistingProcess":
            self.name = fields[1]
        elif name == "ProcessMapping":
            self.modules[fields[0]] = (fields[1], fields[2], Path(fields[4]).stem)
        elif name == "ProcessSymbol":
            start, end, module = self.modules[fields[1]]
            check(start <= fields[2] <= fields[3] <= end, "a symbol is outside its module")
            self.symbols[fields[2]] = f"{module}!{fields[4]}"
        elif name == "cpu":
            self.views["cpu"][self.folded(event)] += fields[0]
        elif name == 10:
            self.views["alloc"][self.folded(event, fields[5])] += fields[3]
        elif name == 80:
            self.views["exception"][self.folded(event, fields[0] + fields[1])] += 1
        elif name in (81, 145):
            self.open[event.tid, 0 if name == 81 else fields[0]] = event
        elif name == 91:
            self.views["lock"][self.folded(self.open.pop((event.tid, 0)))] += fields[2]
        elif name == 143:
            self.open.pop((event.tid, fields[0]))
            self.compiled.append(f"{fields[6]}.{fields[7]}")
        elif name != 55:
            self.add_to_collection(event)

    def add_to_collection(self, event: Event) -> None:
        self.collection.append(event)
        if len(self.collection) == len(COLLECTIONS[0]):
            by_name = {it.name: it for it in self.collection}
            _, generation, _, kind, _ = by_name[1].fields
            check(list(by_name) == COLLECTIONS[kind == 1], "the order of a collection")
            self.generations[generation] += 1
            self.pause_ns += by_name[3].time - by_name[9].time
            self.collection = []

    def summary(self) -> dict[str, Any]:
        check(not self.collection and not self.open, "something does not end")
        lines = {
            name: "\n".join(f"{stack} {value}" for stack, value in view.items())
            for name, view in self.views.items()
        }
        totals = {"generations": self.generations, "pause_ns": self.pause_ns}
        return {"name": self.name, "compiled": self.compiled, **totals, **lines}


def main() -> None:
    processes: dict[int, Process] = defaultdict(Process)
    for event in read(Reader(Path(sys.argv[1]).read_bytes())):
        processes[event.pid].add(event)
    print(json.dumps({pid: process.summary() for pid, process in processes.items()}))


if __name__ == "__main__":
    main()
