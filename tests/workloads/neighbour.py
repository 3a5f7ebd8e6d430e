"""Works beside a profiled job. For each line that it reads, it times a second of two kinds of work.

For each kind it prints the time of a short piece that the machine's other tenants left alone (the
tenth percentile), stretched by the share of all the time that it spent waiting for a CPU.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from simulated_gpu import SimulatedGpu


def queued_seconds() -> float:
    return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9


def usual_seconds(piece: Callable[[], object]) -> float:
    times: list[float] = []
    queued = queued_seconds()
    while sum(times) < 0.5:
        began = time.perf_counter()
        piece()
        times.append(time.perf_counter() - began)
    return sorted(times)[len(times) // 10] / (1 - (queued_seconds() - queued) / sum(times))


def main() -> None:
    gpu = SimulatedGpu(1)
    # Each takes about 10 ms, so that it holds a tick of the profiler's timer.
    pieces = [lambda: [os.stat("/") for _ in range(8000)], lambda: gpu.launch(0.1, 5000)]
    for _ in sys.stdin:
        print(*map(usual_seconds, pieces), flush=True)


if __name__ == "__main__":
    main()
