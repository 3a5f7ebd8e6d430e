"""Pieces of work that can be planted in a loader or a trainer.

A plan such as `sleep:60,compute:40` runs each named function with its amount, in order.
"""

import contextlib
import functools
import gc
import hashlib
import http.client
import io
import mmap
import os
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import uring


@dataclass(frozen=True)
class Step:
    number: int
    data: Path
    url: str


def sleep(step: Step, milliseconds: float) -> None:
    time.sleep(milliseconds / 1000)


def rare_sleep(step: Step, milliseconds: float) -> None:
    if step.number % 15 == 14:
        time.sleep(milliseconds / 1000)


def very_rare_sleep(step: Step, milliseconds: float) -> None:
    if step.number % 200 == 50:
        time.sleep(milliseconds / 1000)


def compute(step: Step, milliseconds: float) -> None:
    """Holds the interpreter lock. Counts CPU time, so that it slows down under contention."""
    until = time.thread_time() + milliseconds / 1000
    while time.thread_time() < until:
        total = 0
        for number in range(5000):
            total += number


def spin(step: Step, milliseconds: float) -> None:
    """Computes by the wall clock, so that it lasts as planted whatever a hypervisor takes."""
    until = time.monotonic() + milliseconds / 1000
    while time.monotonic() < until:
        sum(range(5000))


def digest(step: Step, milliseconds: float) -> None:
    """Computes without the interpreter lock."""
    until = time.thread_time() + milliseconds / 1000
    while time.thread_time() < until:
        hashlib.md5(bytes(1 << 18))


@functools.cache
def shards(data: Path) -> list[Path]:
    return sorted(data.glob("shard-*"))


def shard(step: Step) -> Path:
    return shards(step.data)[step.number % len(shards(step.data))]


def open_cold(step: Step) -> io.FileIO:
    file = shard(step).open("rb", buffering=0)
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
    return file


def read(step: Step, kilobytes: float) -> None:
    """Reads from the disk every time."""
    with open_cold(step) as file:
        file.read(int(kilobytes * 1024))


def read_once(step: Step, kilobytes: float) -> None:
    """Reads from the disk in the first epoch, and from the cache after it."""
    is_first_epoch = step.number < len(shards(step.data))
    with open_cold(step) if is_first_epoch else shard(step).open("rb") as file:
        file.read(int(kilobytes * 1024))


def read_async(step: Step, kilobytes: float) -> None:
    with open_cold(step) as file:
        uring.read(file.fileno(), int(kilobytes * 1024))


def touch(step: Step, kilobytes: float) -> None:
    with open_cold(step) as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
        pages.madvise(mmap.MADV_RANDOM)
        sum(pages[: int(kilobytes * 1024) : mmap.PAGESIZE])


def read_cached(step: Step, milliseconds: float) -> None:
    until = time.thread_time() + milliseconds / 1000
    buffer = bytearray(4 << 20)
    with shard(step).open("rb", buffering=0) as file:
        while time.thread_time() < until:
            os.preadv(file.fileno(), [buffer], 0)


def open_files(step: Step, count: float) -> None:
    for number in range(int(count)):
        (step.data / f"sample-{step.number}-{number}").open("rb").close()


@functools.cache
def helper(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)


def download(url: str) -> None:
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", "/")
        connection.getresponse().read()


def fetch(step: Step, chunks: float) -> None:
    for _ in range(int(chunks)):
        helper(os.getpid()).submit(download, step.url).result()


def log(step: Step, lines: float) -> None:
    with (step.data / "train.log").open("ab", buffering=0) as file:
        for _ in range(int(lines)):
            file.write(b"loss 0.5\n")
            os.fsync(file.fileno())


@functools.cache
def service(process: int, url: str) -> socket.socket:
    """`unix:PATH` or `tcp://HOST:PORT`."""
    address = urlsplit(url)
    if address.scheme == "tcp":
        return socket.create_connection((address.hostname, address.port or 0))
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address.path)
    return connection


def ask(step: Step, batches: float) -> None:
    for _ in range(int(batches)):
        service(os.getpid(), step.url).sendall(b"?")
        service(os.getpid(), step.url).recv(1)


@functools.cache
def arena(process: int, megabytes: int) -> mmap.mmap:
    return mmap.mmap(-1, megabytes << 20, mmap.MAP_PRIVATE)


def allocate(step: Step, megabytes: float) -> None:
    """Keeps this much in use, a sixteenth in each step."""
    memory = arena(os.getpid(), int(megabytes))
    part = len(memory) // 16
    for offset in range(0, part, mmap.PAGESIZE):
        memory[step.number % 16 * part + offset] = 1


def save_checkpoint(step: Step, at_step: float) -> None:
    if step.number == at_step:
        (step.data / "model.ckpt").write_bytes(bytes(8 << 20))
        time.sleep(0.1)


def crash(step: Step, at_step: float) -> None:
    if step.number == at_step:
        raise SystemExit(1)


@functools.cache
def echo(process: int) -> socket.socket:
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        ours.close()
        with contextlib.suppress(ConnectionError):
            while True:
                theirs.send(theirs.recv(1))
        os._exit(0)
    return ours


def chatter(step: Step, milliseconds: float) -> None:
    """Switches to another process and back, as fast as one CPU can."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    until = time.monotonic() + milliseconds / 1000
    while time.monotonic() < until:
        echo(os.getpid()).send(b"?")
        echo(os.getpid()).recv(1)


@functools.cache
def heap(thousands: int) -> list[list[int]]:
    return [[] for _ in range(thousands * 1000)]


def keep(step: Step, thousands: float) -> None:
    heap(int(thousands))


def collect(step: Step, every: float) -> None:
    if step.number % every == 0:
        gc.collect()


STAGES: dict[str, Callable[[Step, float], None]] = {
    stage.__name__: stage
    for stage in [
        *(sleep, rare_sleep, very_rare_sleep, compute, spin, digest),
        *(read, read_once, read_async, touch, read_cached, open_files, fetch),
        *(log, keep, collect, ask, allocate, save_checkpoint, crash, chatter),
    ]
}


def run(plan: str, step: Step) -> None:
    for stage in filter(None, plan.split(",")):
        name, amount = stage.split(":")
        STAGES[name](step, float(amount))
