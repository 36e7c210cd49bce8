"""Fail if a folder's .proto files lack anything that its released.txt records.

usage: check_proto.py FOLDER [--record]

--record then adds what is new, as is due at each release.
"""

import importlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

protoc = importlib.import_module("grpc_tools.protoc")
descriptors = importlib.import_module("google.protobuf.descriptor_pb2")


def compile_all(folder: Path) -> Any:
    with tempfile.NamedTemporaryFile() as out:
        sources = map(str, sorted(folder.rglob("*.proto")))
        if protoc.main(["protoc", f"-I{folder}", f"--descriptor_set_out={out.name}", *sources]):
            sys.exit(f"{folder} does not compile")
        return descriptors.FileDescriptorSet.FromString(Path(out.name).read_bytes())


def of_types(scope: str, messages: Any, enums: Any) -> Iterator[str]:
    for enum in enums:
        for value in enum.value:
            yield f"{scope}.{enum.name}.{value.name} = {value.number}"
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name + (" is a map" if message.options.map_entry else " is a message")
        for field in message.field:
            kind = field.type_name or field.Type.Name(field.type).removeprefix("TYPE_").lower()
            if field.label == field.LABEL_REPEATED:
                kind = f"repeated {kind}"
            if field.HasField("oneof_index"):
                kind += f" in {message.oneof_decl[field.oneof_index].name}"
            yield f"{name}.{field.name} = {field.number}: {kind}, as {field.json_name}"
        yield from of_types(name, message.nested_type, message.enum_type)


def promises(file: Any) -> Iterator[str]:
    """A line for each thing that a client's code, its JSON or the wire depends on."""
    yield f"{file.name} is {file.syntax}"
    for service in file.service:
        for call in service.method:
            request = "stream " * call.client_streaming + call.input_type
            response = "stream " * call.server_streaming + call.output_type
            yield f"{file.package}.{service.name}/{call.name}: {request} -> {response}"
    yield from of_types(file.package, file.message_type, file.enum_type)


def main(folder: Path, record: bool) -> None:
    path = folder / "released.txt"
    now = [line for file in compile_all(folder).file for line in promises(file)]
    broken = [line for line in path.read_text().splitlines() if line not in now]
    if broken:
        advice = "Released clients rely on these. Put them back, and add beside them instead:"
        sys.exit("\n  ".join([advice, *broken]))
    if record:
        path.write_text("".join(f"{line}\n" for line in now))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] == ["--record"])
