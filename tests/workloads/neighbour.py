"""Works beside a profiled job. For each line that it reads, it times two kinds of work.

The machine's own speed drifts by far more than a profiler costs. So each brief piece of work follows
one of plain arithmetic, which no probe can hook, and is measured in the usual time of that.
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


def block_time(piece: Callable[[], object]) -> float:
    """Interrupts count in the mean of the work, and not in the median of the arithmetic."""
    pairs = [(seconds(arithmetic), seconds(piece)) for _ in range(PIECES_IN_A_BLOCK)]
    plain, work = zip(*pairs, strict=True)
    return float(statistics.fmean(work) / statistics.median(plain))


def usual_time(piece: Callable[[], object]) -> float:
    """Waits for a CPU are too rare to show in the median block, so they are added."""
    began, queued = time.perf_counter(), queued_seconds()
    usual = statistics.median(block_time(piece) for _ in range(BLOCKS))
    return usual / (1 - (queued_seconds() - queued) / (time.perf_counter() - began))


def main() -> None:
    gpu = SimulatedGpu(1)
    pieces = [lambda: [os.stat("/") for _ in range(100)], lambda: gpu.launch(0.001, 70)]
    for _ in sys.stdin:
        print(*map(usual_time, pieces), flush=True)


if __name__ == "__main__":
    main()
