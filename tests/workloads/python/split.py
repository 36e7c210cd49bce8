"""serve -> heavy -> spin takes 75% of the time, and serve -> light -> spin 25%.

usage: split.py SECONDS [DEPTH]
"""

import sys
import time


def spin(rounds):
    total = 0
    for i in range(rounds):
        total = (total * 31 + i) % 1000003
    return total


def heavy():
    return spin(30000)


def light():
    return spin(10000)


def serve(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        heavy()
        light()


def descend(depth):
    if depth > 0:
        descend(depth - 1)
    else:
        serve(float(sys.argv[1]))


descend(int(sys.argv[2]) if sys.argv[2:] else 0)
