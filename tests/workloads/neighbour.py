"""Works beside a profiled job. For each line that it reads, it times two kinds of work.

The machine's own speed drifts by far more than a profiler costs. So the time of a brief piece of
work is taken in three parts that each cancel the drift: undisturbed, interrupted, and queued.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from simulated_gpu import SimulatedGpu

# A block holds several ticks of the profiler's timer.
PIECES_IN_A_BLOCK = 150
BLOCKS = 40


def queued_seconds() -> float:
    return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9


def seconds(piece: Callable[[], object]) -> float:
    began = time.perf_counter()
    piece()
    return time.perf_counter() - began


def arithmetic() -> object:
    return [str(number * number) for number in range(400)]


def usual_time(piece: Callable[[], object]) -> float:
    """In units of the arithmetic, which no probe can hook."""
    began, queued = time.perf_counter(), queued_seconds()
    pairs = [(seconds(arithmetic), seconds(piece)) for _ in range(BLOCKS * PIECES_IN_A_BLOCK)]
    on_a_cpu = 1 - (queued_seconds() - queued) / (time.perf_counter() - began)
    plain, work = zip(*pairs, strict=True)
    undisturbed = sorted(work)[len(work) // 200] / sorted(plain)[len(plain) // 200]
    blocks = [work[at : at + PIECES_IN_A_BLOCK] for at in range(0, len(work), PIECES_IN_A_BLOCK)]
    stretch = statistics.median(statistics.fmean(each) / statistics.median(each) for each in blocks)
    return float(undisturbed * stretch / on_a_cpu)


def main() -> None:
    gpu = SimulatedGpu(1)
    pieces = [lambda: [os.stat("/") for _ in range(100)], lambda: gpu.launch(0.001, 70)]
    for _ in sys.stdin:
        print(*map(usual_time, pieces), flush=True)


if __name__ == "__main__":
    main()
