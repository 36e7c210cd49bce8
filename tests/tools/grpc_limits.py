"""Send a daemon one request that is too large, then open connections until it refuses one.

usage: grpc_limits.py ADDRESS [--stall]

With --stall, only start a call and never send its request.
"""

import importlib
import json
import sys
import time
from typing import Any

grpc = importlib.import_module("grpc")


def connect(address: str) -> Any:
    # Channels would otherwise share one connection.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    return grpc.insecure_channel(address, options)


def outcome(channel: Any, request: bytes) -> str:
    try:
        channel.unary_unary("/profiler.v1.Profiler/GetStatus")(request, timeout=60)
    except grpc.RpcError as error:
        return str(error.code().name)
    return "OK"


def stall(address: str) -> str:
    never = iter(lambda: time.sleep(1000), b"")
    call = connect(address).stream_unary("/profiler.v1.Profiler/GetStatus")
    return str(call.future(never, timeout=60).details())


def main(address: str) -> dict[str, object]:
    channels = [connect(address)]
    large = outcome(channels[0], bytes(300_000))
    while (last := outcome(channels[-1], b"")) == "OK" and len(channels) < 200:
        channels.append(connect(address))
    return {"large": large, "connections": len(channels) - 1, "one_more": last}


if __name__ == "__main__":
    action = stall if sys.argv[2:] == ["--stall"] else main
    print(json.dumps(action(sys.argv[1])), flush=True)
