"""Stands before ClickHouse, and mishandles inserts of samples, one fault for each, in turn.

usage: clickhouse_proxy.py PORT FAULT..., which prints its own port

refuse   answers 503 and passes nothing on
forget   passes the insert on, and hangs up before the answer
late     hangs up, and passes the insert on only after the next one that succeeds
cut      passes half of the insert on, and hangs up on both sides
"""

import http.client
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT, FAULTS = int(sys.argv[1]), sys.argv[2:]
Request = tuple[str, dict[str, str], bytes]
held: list[Request] = []


def start(request: Request) -> http.client.HTTPConnection:
    path, headers, body = request
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    connection.request("POST", path, body, headers)
    return connection


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = (self.path, dict(self.headers), body)
        is_insert = "INSERT" in self.path and "samples_v1" in self.path
        match FAULTS.pop(0) if is_insert and FAULTS else None:
            case "refuse":
                self.send_error(503)
            case "forget":
                start(request).getresponse().read()
            case "late":
                held.append(request)
            case "cut":
                start((self.path, dict(self.headers), body[: len(body) // 2])).close()
            case _:
                response = start(request).getresponse()
                answer = response.read()
                while is_insert and held:
                    assert start(held.pop()).getresponse().status == 200
                self.send_response(response.status)
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

    def log_message(self, *_: object) -> None:
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port)
server.serve_forever()
