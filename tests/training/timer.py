"""Runs a training program unchanged, and writes what really happened to truth-RANK.json.

    timer.py STEP PROGRAM [ARGUMENT...]

STEP says what ends a step: `optimizer`, `second-optimizer`, `replay` of a graph, or `item`.
Times come from wrappers around PyTorch's functions, and busy time from the simulated GPU's file.
"""

import json
import mmap
import os
import runpy
import struct
import sys
import time
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data.dataloader import _BaseDataLoaderIter

RANK = int(os.environ.get("LOCAL_RANK", "0"))


class Reading(NamedTuple):
    """In seconds. `idle` counts from an arbitrary moment."""

    time: float
    idle: float


class Fetch(NamedTuple):
    start: Reading
    end: Reading
    dataset: int

    def idle(self) -> float:
        return self.end.idle - self.start.idle


@cache
def gpu_state() -> mmap.mmap:
    with Path(f"driver/gpu{RANK}.state").open("rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def gpu_times() -> list[float]:
    """The first kernel's start, the last one's end, and the time that all of them take."""
    return [nanos / 1e9 for nanos in struct.unpack_from("3Q", gpu_state())]


def read() -> Reading:
    _, last_end, busy = gpu_times()
    now = time.monotonic()
    return Reading(now, max(now, last_end) - busy)


class Timer:
    def __init__(self) -> None:
        self.fetches: list[Fetch] = []
        self.step_ends: list[float] = []

    def end_step(self) -> None:
        self.step_ends.append(time.monotonic())

    def install(self, step: str) -> None:
        fetch = _BaseDataLoaderIter.__next__

        def timed_fetch(iterator: Any) -> Any:
            start = read()
            try:
                return fetch(iterator)
            finally:
                self.fetches.append(Fetch(start, read(), id(iterator._dataset)))

        _BaseDataLoaderIter.__next__ = timed_fetch
        if step == "replay":
            torch.cuda.CUDAGraph.replay = followed_by(torch.cuda.CUDAGraph.replay, self.end_step)
        elif step == "item":
            torch.Tensor.item = followed_by(torch.Tensor.item, self.end_step)
        else:
            seen: list[int] = []

            def stepped(optimizer: Any, *_: Any) -> None:
                if id(optimizer) not in seen:
                    seen.append(id(optimizer))
                if seen.index(id(optimizer)) == ["optimizer", "second-optimizer"].index(step):
                    self.end_step()

            register_optimizer_step_post_hook(stepped)

    def truth(self) -> dict[str, float]:
        first_start, last_end, busy = gpu_times()
        before_first_step = [each for each in self.fetches if each.end.time < self.step_ends[0]]
        training_set = before_first_step[-1].dataset if before_first_step else None
        first_batch = (each.end for each in self.fetches if each.dataset == training_set)
        start = next(first_batch, Reading(first_start, first_start))
        fetches = [each for each in self.fetches if start.time < each.start.time < last_end]

        # An evaluation lasts from its first fetch until training asks for a batch again.
        within_steps, began = 0.0, None
        for each in fetches:
            if each.dataset != training_set:
                began = began or each.start.time
            elif began:
                within_steps += each.start.time - began
                began = None
        evaluating = within_steps + (last_end - began if began else 0.0)
        return {
            "steps": len(self.step_ends),
            "mean_step_s": (self.step_ends[-1] - start.time - within_steps) / len(self.step_ends),
            "window_s": last_end - start.time,
            "idle_s": last_end - busy - start.idle,
            "eval_s": evaluating,
            "idle_in_fetches_s": sum(each.idle() for each in fetches),
            "idle_in_training_fetches_s": sum(
                each.idle() for each in fetches if each.dataset == training_set
            ),
        }


def followed_by(function: Callable[..., Any], then: Callable[[], None]) -> Callable[..., Any]:
    @wraps(function)
    def wrapper(*arguments: Any) -> Any:
        result = function(*arguments)
        then()
        return result

    return wrapper


def main() -> None:
    _, step, *sys.argv = sys.argv
    timer = Timer()
    timer.install(step)
    runpy.run_path(sys.argv[0], run_name="__main__")
    Path(f"truth-{RANK}.json").write_text(json.dumps(timer.truth(), indent=2) + "\n")


if __name__ == "__main__":
    main()
