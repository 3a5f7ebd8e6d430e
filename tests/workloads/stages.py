"""Pieces of work that can be planted in a loader or a trainer.

A plan such as `sleep:60,compute:40` runs each named function with its amount, in order.
"""

import functools
import hashlib
import io
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Step:
    number: int
    data: Path


def sleep(step: Step, milliseconds: float) -> None:
    time.sleep(milliseconds / 1000)


def rare_sleep(step: Step, milliseconds: float) -> None:
    if step.number % 15 == 14:
        time.sleep(milliseconds / 1000)


def compute(step: Step, milliseconds: float) -> None:
    """Holds the interpreter lock. Counts CPU time, so that it slows down under contention."""
    until = time.thread_time() + milliseconds / 1000
    while time.thread_time() < until:
        total = 0
        for number in range(5000):
            total += number


def digest(step: Step, milliseconds: float) -> None:
    """Computes without the interpreter lock."""
    until = time.thread_time() + milliseconds / 1000
    while time.thread_time() < until:
        hashlib.md5(bytes(1 << 18))


@functools.cache
def photograph() -> bytes:
    noise = np.random.default_rng(0).integers(0, 256, (768, 1024, 3), dtype=np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(noise).save(encoded, "JPEG", quality=90)
    return encoded.getvalue()


def decode(step: Step, milliseconds: float) -> None:
    until = time.thread_time() + milliseconds / 1000
    while time.thread_time() < until:
        Image.open(io.BytesIO(photograph())).convert("RGB")


@functools.cache
def shards(data: Path) -> list[Path]:
    return sorted(data.glob("shard-*"))


def shard(step: Step) -> Path:
    return shards(step.data)[step.number % len(shards(step.data))]


def read(step: Step, kilobytes: float) -> None:
    """Reads from the disk every time."""
    with shard(step).open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        file.read(int(kilobytes * 1024))


STAGES: dict[str, Callable[[Step, float], None]] = {
    stage.__name__: stage for stage in [sleep, rare_sleep, compute, digest, decode, read]
}


def run(plan: str, step: Step) -> None:
    for stage in filter(None, plan.split(",")):
        name, amount = stage.split(":")
        STAGES[name](step, float(amount))
