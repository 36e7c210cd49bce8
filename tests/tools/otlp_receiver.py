"""An OTLP receiver on the official bindings, which holds each request to the specification.

usage: otlp_receiver.py FOLDER [OPTIONS]

Prints its port on loopback. What it accepts goes into FOLDER: `samples.folded` has CPU samples,
`off_cpu.folded` nanoseconds, and `requests.jsonl` a line for each request that is not empty. The
stacks leave out inlined functions, whose locations each profile lists.
"""

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

grpc: Any = import_module("grpc")
PACKAGE = "opentelemetry.proto.collector.profiles.v1development"
messages: Any = import_module(f"{PACKAGE}.profiles_service_pb2")
services: Any = import_module(f"{PACKAGE}.profiles_service_pb2_grpc")
any_pb2: Any = import_module("google.protobuf.any_pb2")
duration_pb2: Any = import_module("google.protobuf.duration_pb2")

TABLES = ["mapping", "location", "function", "link", "string", "attribute", "stack"]
INTEGERS = {"process.pid", "process.vpid", "thread.id"}
ARRAYS = {"container.image.tags", "container.image.repo_digests"}


def require(holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(rule)


def attributes(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        require(key and key not in found, f"the key {key!r} is empty or comes twice")
        kind = "int_value" if key in INTEGERS else "string_value"
        kind = "array_value" if key in ARRAYS else kind
        require(value.WhichOneof("value") == kind, f"{key} must be an {kind}")
        content = getattr(value, kind)
        found[key] = [it.string_value for it in content.values] if key in ARRAYS else content
    return found


class Dictionary:
    def __init__(self, message: Any) -> None:
        self.tables = {name: getattr(message, f"{name}_table") for name in TABLES}
        self.used: dict[str, set[int]] = {name: {0} for name in TABLES}
        for name, table in self.tables.items():
            items = [it.encode() if name == "string" else it.SerializeToString() for it in table]
            require(items[:1] == [b""], f"the {name} table must start with its zero value")
            require(len(set(items)) == len(items), f"the {name} table has duplicates")
        self.frames: dict[int, str] = {}
        self.locations: list[dict[str, Any]] = []

    def get(self, name: str, index: int) -> Any:
        require(0 <= index < len(self.tables[name]), f"there is no {name} {index}")
        self.used[name].add(index)
        return self.tables[name][index]

    def check_orphans(self) -> None:
        for name, table in self.tables.items():
            require(len(self.used[name]) == len(table), f"the {name} table has orphans")

    def attributes(self, indices: Iterable[int]) -> dict[str, Any]:
        entries = [self.get("attribute", index) for index in indices]
        return attributes((self.get("string", it.key_strindex), it.value) for it in entries)

    def value_type(self, it: Any) -> str:
        return f"{self.get('string', it.type_strindex)}/{self.get('string', it.unit_strindex)}"

    def line(self, line: Any) -> tuple[str, str, int, int]:
        function = self.get("function", line.function_index)
        require(function.name_strindex, "a function needs a name")
        name = self.get("string", function.name_strindex)
        return name, self.get("string", function.filename_strindex), line.line, function.start_line

    def frame(self, index: int) -> str:
        if index not in self.frames:
            location = self.get("location", index)
            mapping = self.get("mapping", location.mapping_index)
            self.get("string", mapping.filename_strindex)
            build = self.attributes(mapping.attribute_indices)
            is_inside = mapping.memory_start <= location.address < mapping.memory_limit
            require(is_inside or not location.address, "an address must be in its mapping")
            require(location.lines, "a location needs a line")
            lines = [self.line(it) for it in location.lines]
            if len(lines) > 1:
                self.locations.append({"address": location.address, "lines": lines, **build})
            kind = self.attributes(location.attribute_indices).get("profile.frame.type")
            name = lines[-1][0].replace(";", ":")
            self.frames[index] = name + ("_[k]" if kind == "kernel" else "")
        return self.frames[index]


def weight(profile: Any, sample: Any) -> int:
    values, times = sample.values, sample.timestamps_unix_nano
    require(values or times, "a sample needs values or timestamps")
    require(len(values) <= 1, "Pyroscope takes one value for each sample")
    require(not values or len(times) in (0, len(values)), "values and timestamps must pair up")
    start, end = profile.time_unix_nano, profile.time_unix_nano + profile.duration_nano
    require(all(start <= it < end for it in times), "a timestamp is outside its profile")
    return sum(values) if values else len(times)


def read_profile(profile: Any, process: str, dictionary: Dictionary) -> dict[str, Any]:
    require(len(profile.profile_id) == 16 and any(profile.profile_id), "a bad profile id")
    require(profile.period > 0 and profile.period_type.type_strindex, "Pyroscope needs a period")
    require(0 < len(profile.samples) <= 16_000, "Parca needs a sample, and Pyroscope has a limit")
    require(profile.time_unix_nano and profile.duration_nano, "a profile needs its time")
    identities = {(it.stack_index, *sorted(it.attribute_indices)) for it in profile.samples}
    require(len(identities) == len(profile.samples), "samples of one identity must be combined")
    shapes = {(bool(it.values), bool(it.timestamps_unix_nano)) for it in profile.samples}
    require(len(shapes) == 1, "the samples of a profile must have one shape")
    stacks: dict[str, int] = defaultdict(int)
    known_locations = len(dictionary.locations)
    threads = {}
    for sample in profile.samples:
        dictionary.get("link", sample.link_index)
        thread = dictionary.attributes(sample.attribute_indices)
        threads[thread["thread.id"]] = thread["thread.name"]
        locations = dictionary.get("stack", sample.stack_index).location_indices
        frames = map(dictionary.frame, reversed(locations))
        stacks[";".join([process, *frames])] += weight(profile, sample)
    return {
        "id": profile.profile_id.hex(),
        "type": dictionary.value_type(profile.sample_type),
        "period_type": dictionary.value_type(profile.period_type),
        "period": profile.period,
        "threads": threads,
        "total": sum(stacks.values()),
        "stacks": stacks,
        "inlined": dictionary.locations[known_locations:],
    }


def read_request(request: Any) -> list[dict[str, Any]]:
    # Fields of another release of the protocol would hide among the unknown ones.
    size = request.ByteSize()
    request.DiscardUnknownFields()
    require(request.ByteSize() == size, "it has unknown fields")
    require(request.resource_profiles, "it has a dictionary and no profiles")
    dictionary, profiles = Dictionary(request.dictionary), []
    for entry in request.resource_profiles:
        resource = attributes((it.key, it.value) for it in entry.resource.attributes)
        require(resource.get("service.name"), "a resource needs a service.name")
        for scope in entry.scope_profiles:
            require(scope.scope.name, "Parca names profiles after their scope")
            for profile in scope.profiles:
                read = read_profile(profile, resource["process.executable.name"], dictionary)
                profiles.append({**read, "resource": resource})
    dictionary.check_orphans()
    require(len({it["id"] for it in profiles}) == len(profiles), "profiles share an id")
    return profiles


def retry_info(code: Any, seconds: int) -> bytes:
    """A google.rpc.Status with a RetryInfo, for which the bindings have no classes."""

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    delay = field(1, duration_pb2.Duration(seconds=seconds).SerializeToString())
    detail = any_pb2.Any(type_url="type.googleapis.com/google.rpc.RetryInfo", value=delay)
    return bytes([1 << 3, code.value[0]]) + field(3, detail.SerializeToString())


class Receiver:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.answers = options, iter(options.answers)
        self.has_expired = False

    def append(self, name: str, text: str) -> None:
        with open(self.options.folder / name, "a") as file:
            file.write(text)

    def Export(self, request: Any, context: Any) -> Any:
        headers = dict(context.invocation_metadata())
        authorization = headers.get("authorization")
        is_known = authorization == self.options.authorization and not self.has_expired
        if not request.ByteSize():
            if not is_known:
                context.abort(grpc.StatusCode.UNAUTHENTICATED, f"who is {authorization}?")
            return messages.ExportProfilesServiceResponse()

        answer, _, seconds = next(self.answers, "OK").partition(":")
        self.has_expired |= answer == "EXPIRE"
        message, profiles = "as the test asked", []
        try:
            profiles = read_request(request)
        except (ValueError, KeyError) as error:
            answer, message = "INVALID_ARGUMENT", f"against the rules: {error}"
        if not is_known or self.has_expired:
            answer, message = "UNAUTHENTICATED", f"who is {authorization}?"

        accepted = {"OK": profiles, "PARTIAL": profiles[1:]}.get(answer, [])
        for profile in accepted:
            lines = (f"{stack} {total}\n" for stack, total in profile["stacks"].items())
            self.append(f"{profile['type'].split('/')[0]}.folded", "".join(lines))
        for profile in profiles:
            del profile["stacks"]
        entry = {"time": time.monotonic(), "answer": answer, "message": message}
        entry |= {"bytes": request.ByteSize(), "headers": headers, "profiles": profiles}
        self.append("requests.jsonl", json.dumps(entry) + "\n")

        response = messages.ExportProfilesServiceResponse()
        if answer == "PARTIAL":
            response.partial_success.rejected_profiles = 1
            response.partial_success.error_message = message
        elif answer != "OK":
            code = grpc.StatusCode[answer]
            if seconds:
                details = retry_info(code, int(seconds))
                context.set_trailing_metadata([("grpc-status-details-bin", details)])
            context.abort(code, message)
        return response


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", default="0")
    parser.add_argument("--tls", nargs=2, type=Path, metavar=("KEY", "CERTIFICATE"))
    parser.add_argument("--client-ca", type=Path, help="ask for a client's certificate")
    parser.add_argument("--authorization", help="the header that a request must have")
    parser.add_argument(
        "--answers",
        nargs="*",
        default=[],
        help="to the first requests: OK, PARTIAL, a status code, CODE:SECONDS to retry after,"
        " or EXPIRE to know nobody from then on",
    )
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    # gRPC's own limit of 4 MiB for a message stands.
    server = grpc.server(ThreadPoolExecutor(1))
    services.add_ProfilesServiceServicer_to_server(Receiver(options), server)
    address = f"127.0.0.1:{options.port}"
    if options.tls:
        pair = [path.read_bytes() for path in options.tls]
        clients = options.client_ca and options.client_ca.read_bytes()
        credentials = grpc.ssl_server_credentials([pair], clients, bool(clients))
        port = server.add_secure_port(address, credentials)
    else:
        port = server.add_insecure_port(address)
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
