"""Ask a daemon for a process's profile, as a user's own client would, and print JSON about it.

usage: grpc_client.py SOCKET PID, with the modules generated from the proto on PYTHONPATH
"""

import importlib
import json
import sys
import time

grpc = importlib.import_module("grpc")
messages = importlib.import_module("profiler.v1.profiler_pb2")
stubs = importlib.import_module("profiler.v1.profiler_pb2_grpc")


def main(socket: str, pid: int) -> dict[str, object]:
    # With these options gRPC buffers little, so the daemon soon notices a client that is slow.
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    client = stubs.ProfilerStub(grpc.insecure_channel(f"unix:{socket}", options))
    wanted = messages.Filter(pids=[pid])

    whole = messages.Profile()
    request = messages.GetProfileRequest(selection=messages.Selection(filter=wanted))
    for response in client.GetProfile(request):
        whole.MergeFrom(response.profile)
    selection = messages.Selection(filter=wanted, window=whole.summary.window)
    parts = client.GetFlameGraph(messages.GetFlameGraphRequest(selection=selection))
    nodes = [node for part in parts for node in part.nodes]

    watch = client.Watch(messages.WatchRequest(filter=wanted, interval_ms=100))
    previous = next(watch).profile.summary.window
    time.sleep(8)
    missed_ms = 0
    for _ in range(200):
        response = next(watch)
        if not response.profile.HasField("summary"):
            continue
        window = response.profile.summary.window
        if response.HasField("missed"):
            assert response.missed.from_unix_ms == previous.to_unix_ms
            assert response.missed.to_unix_ms == window.from_unix_ms
            missed_ms = response.missed.to_unix_ms - response.missed.from_unix_ms
            break
        assert window.from_unix_ms == previous.to_unix_ms
        previous = window

    return {
        "bytes": whole.ByteSize(),
        "samples": whole.summary.samples,
        "samples_in_stacks": sum(stack.samples for stack in whole.stacks),
        "samples_in_roots": sum(node.total_samples for node in nodes if node.depth == 0),
        "samples_in_nodes": sum(node.self_samples for node in nodes),
        "outermost": sorted({whole.frames[stack.frames[0]].name for stack in whole.stacks}),
        "missed_ms": missed_ms,
        "lost_samples": client.GetStatus(messages.GetStatusRequest()).lost_samples,
    }


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))))
