"""A symbol server of Microsoft's kind, for one file. It can also misbehave.

usage: symbol_server.py FILE BUILD_ID

Prints its port on loopback, and appends each path that is asked for to `requests`. The first part
of a path says how to answer for FILE: `good`, `moved`, `slow`, `junk`, `huge` or `broken`. With
`other`, every path gets FILE.
"""

import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def reply(self, status: int, body: bytes = b"", **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        with open("requests", "a") as log:
            print(self.path, file=log)
        _, mode, path = self.path.split("/", 2)
        content = Path(sys.argv[1]).read_bytes()
        is_known = path == f"_.debug/elf-buildid-sym-{sys.argv[2]}/_.debug"
        if mode == "broken":
            self.reply(500)
        elif mode == "other" or (is_known and mode == "good"):
            self.reply(200, content)
        elif not is_known:
            self.reply(404)
        elif mode == "moved":
            self.reply(302, Location=f"/good/{path}")
        elif mode == "slow":
            time.sleep(3600)
        elif mode == "junk":
            self.reply(200, b"<html>Please sign in</html>")
        else:
            self.reply(200, content, **{"Content-Length": str(1 << 40)})

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
