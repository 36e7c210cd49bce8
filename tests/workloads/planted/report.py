"""For 3 seconds after each line on standard input, it spends its time inside a library."""

import sys
import time
import zlib

ROWS = b"".join(b"%d," % (it * it) for it in range(100_000))


def save_report():
    zlib.compress(ROWS, 9)


print("ready", flush=True)
for _ in sys.stdin:
    end = time.monotonic() + 3
    while time.monotonic() < end:
        save_report()
    print("done", flush=True)
