"""Stacks of many kinds, in threads and in a forked child."""

import asyncio
import hashlib
import os
import threading
import time


class Cart:
    def compare(self, item):
        return sum(number * item for number in range(50))

    def sorter(self):
        sorted(range(2000), key=self.compare)


def spin():
    total = 0
    for number in range(100000):
        total = (total * 31 + number) % 1000003


async def inner():
    await asyncio.sleep(0)
    spin()


async def outer():
    await inner()


def without_gil():
    while True:
        hashlib.pbkdf2_hmac("sha256", b"word", b"salt", 20000)
        time.sleep(0.02)


def nap():
    time.sleep(1000000)


def child(parent):
    while os.getppid() == parent:
        spin()
        time.sleep(0.02)
    os._exit(0)


parent = os.getpid()
if os.fork() == 0:
    child(parent)
threading.Thread(target=nap).start()
threading.Thread(target=without_gil).start()
print("ready", flush=True)
while True:
    Cart().sorter()
    asyncio.run(outer())
