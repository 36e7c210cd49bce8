"""Print the stacks that .NET's own sampler wrote to a nettrace file, in the folded format.

usage: read_nettrace.py FILE.nettrace

Frames read `MODULE!CLASS.METHOD`, from the rundown at the end of the file.
"""

import io
import sys
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

SAMPLE = ("Microsoft-DotNETCore-SampleProfiler", 0)
METHOD = ("Microsoft-Windows-DotNETRuntimeRundown", 144)
MODULE = ("Microsoft-Windows-DotNETRuntimeRundown", 154)
BEGIN_OBJECT = b"\x05"


class Reader(io.BytesIO):
    def number(self, size: int) -> int:
        return int.from_bytes(self.read(size), "little")

    def varint(self) -> int:
        byte = self.number(1)
        return byte if byte < 0x80 else byte - 0x80 + (self.varint() << 7)

    def text(self) -> str:
        return b"".join(iter(lambda: self.read(2), b"\0\0")).decode("utf-16-le")


def blocks(file: Reader) -> Iterator[tuple[bytes, Reader]]:
    file.seek(32)
    while file.read(1) == BEGIN_OBJECT:
        file.read(10)
        kind = file.read(file.number(4))
        file.read(1)
        size = 48
        if kind != b"Trace":
            size = file.number(4)
            file.read(-file.tell() % 4)
        yield kind, Reader(file.read(size))
        file.read(1)


def events(block: Reader) -> Iterator[tuple[int, int, Reader]]:
    """Each with the ids of its type and its stack. A header has only what has changed."""
    block.seek(block.number(2))
    type_id = stack_id = size = 0
    while byte := block.read(1):
        has = [byte[0] >> bit & 1 for bit in range(8)]
        type_id = block.varint() if has[0] else type_id
        for _ in range(3 * has[1] + has[2]):
            block.varint()
        stack_id = block.varint() if has[3] else stack_id
        block.varint()
        block.read(16 * (has[4] + has[5]))
        size = block.varint() if has[7] else size
        yield type_id, stack_id, Reader(block.read(size))


def main() -> None:
    types: dict[int, tuple[str, int]] = {}
    stacks: dict[int, tuple[int, ...]] = {}
    samples: Counter[tuple[int, ...]] = Counter()
    modules: dict[int, str] = {}
    methods: list[tuple[int, int, int, str]] = []
    for kind, block in blocks(Reader(Path(sys.argv[1]).read_bytes())):
        if kind == b"StackBlock":
            first = block.number(4)
            for index in range(block.number(4)):
                depth = block.number(4) // 8
                stacks[first + index] = tuple(block.number(8) for _ in range(depth))
        elif kind == b"MetadataBlock":
            for _, _, payload in events(block):
                type_id = payload.number(4)
                types[type_id] = (payload.text(), payload.number(4))
        elif kind == b"EventBlock":
            for type_id, stack_id, payload in events(block):
                if types[type_id] == SAMPLE:
                    samples[stacks.get(stack_id, ())] += 1
                elif types[type_id] == METHOD:
                    _, module, start, size, _ = map(payload.number, [8, 8, 8, 4, 8])
                    name = f"{payload.text()}.{payload.text()}"
                    methods.append((start, start + size, module, name))
                elif types[type_id] == MODULE:
                    module, _ = map(payload.number, [8, 16])
                    modules[module] = Path(payload.text()).stem
    methods.sort()

    def frame(address: int) -> str:
        _, end, module, name = methods[bisect(methods, address, key=lambda it: it[0]) - 1]
        return f"{modules.get(module)}!{name}" if address <= end else "[unknown]"

    for stack, count in samples.items():
        print(";".join(map(frame, reversed(stack))), count)


if __name__ == "__main__":
    main()
