"""The current ClickHouse engine, from chdb, behind as much of the HTTP interface as we use.

usage: chdb_server.py FOLDER, which prints its port

It is as strict as a server can be: by default its inserts do not wait, an external table's name may
never have other contents, and only the size of the tables may be read from `system.parts`.
"""

import gzip
import importlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

FOLDER = Path(sys.argv[1]).resolve()
ENGINE = importlib.import_module("chdb.session").Session(str(FOLDER / "data"))
ONE_AT_A_TIME = threading.Lock()
EXTERNAL_TABLES: dict[str, bytes] = {}


def load(table: str, data: bytes, form: str) -> None:
    (FOLDER / "input").write_bytes(data)
    ENGINE.query(f"INSERT INTO {table} FROM INFILE '{FOLDER}/input' FORMAT {form}")


def run(parameters: dict[str, str], content_type: str, body: bytes) -> bytes:
    statement = parameters.pop("query", None)
    if statement is None:
        return bytes(ENGINE.query(body.decode(), "TSV").bytes())
    if "system.parts" in statement and "bytes_on_disk" not in statement:
        raise RuntimeError("Not enough privileges")
    if statement.startswith("INSERT") and parameters.get("wait_for_async_insert") != "1":
        raise RuntimeError("this insert would not wait")
    if "boundary=" in content_type:
        for part in body.split(b"--" + content_type.split("boundary=")[1].encode())[1:-1]:
            head, data = part.split(b"\r\n\r\n", 1)
            name = head.split(b'"')[1].decode()
            if EXTERNAL_TABLES.setdefault(name, data) != data:
                raise RuntimeError(f"{name} has other contents than before")
            structure = parameters.pop(f"{name}_structure")
            ENGINE.query(f"DROP TEMPORARY TABLE IF EXISTS {name}")
            ENGINE.query(f"CREATE TEMPORARY TABLE {name} ({structure})")
            load(name, data.removesuffix(b"\r\n"), parameters.pop(f"{name}_format"))
    for setting, value in parameters.items():
        ENGINE.query(f"SET {setting} = {value}")
    statement, form = statement.rsplit(" FORMAT ", 1)
    if statement.startswith("INSERT INTO "):
        load(statement.removeprefix("INSERT INTO "), body, form)
        return b""
    return bytes(ENGINE.query(statement, form).bytes())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        parameters = dict(parse_qsl(urlsplit(self.path).query))
        try:
            with ONE_AT_A_TIME:
                status, answer = 200, run(parameters, self.headers["Content-Type"] or "", body)
        except RuntimeError as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_: object) -> None:
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port)
server.serve_forever()
