"""Spins with a frame's link to its caller pointing at itself, and then at nothing.

usage: corrupt.py, on CPython 3.12 or 3.13
"""

import ctypes
import sys
import time


def word(address):
    return ctypes.c_uint64.from_address(address)


def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(10000))


def damaged(is_circle):
    frame = word(id(sys._getframe()) + 24).value
    link = word(frame + 8)
    caller = link.value
    link.value = frame if is_circle else 0xDEAD0000
    spin(0.5)
    link.value = caller


def sound():
    spin(0.5)


sound()
damaged(True)
damaged(False)
