"""Workers that take turns on the CPUs, as those of a forking server do.

usage: workers.py COUNT TURNS
"""

import os
import sys
import time


def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        for _ in range(1000):
            pass


def serve(turns):
    for _ in range(turns):
        spin(0.0005)
        time.sleep(0.15)


count, turns = map(int, sys.argv[1:])
for _ in range(count):
    if os.fork() == 0:
        serve(turns)
        os._exit(0)
for _ in range(count):
    os.wait()
