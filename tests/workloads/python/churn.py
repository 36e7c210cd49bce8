"""Makes a function, runs it and drops it, over and over. Usage: churn.py SECONDS

even() calls only functions named Ev1000 and so on, and odd() only Od1000. All have the same size.
"""

import gc
import sys
import time


def make(name):
    scope = {}
    exec(f"def {name}():\n    for number in range(20000):\n        number * number", scope)
    return scope.pop(name)


def even(made, end):
    while time.monotonic() < end:
        made()


def odd(made, end):
    while time.monotonic() < end:
        made()


finish = time.monotonic() + float(sys.argv[1])
number = 1000
while time.monotonic() < finish:
    number += 1
    life = 0.4 if number % 30 == 0 else 0.01
    even(make(f"Ev{number}"), time.monotonic() + life)
    gc.collect()
    odd(make(f"Od{number}"), time.monotonic() + life)
    gc.collect()
