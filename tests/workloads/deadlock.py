"""Trains for a moment, and then waits for a lock for ever, as many calls deep as it is told."""

import sys
import threading
import time

from simulated_gpu import SimulatedGpu

LOCK = threading.Lock()


def hold() -> None:
    with LOCK:
        time.sleep(1000)


def log_metrics(depth: int) -> None:
    if depth:
        return log_metrics(depth - 1)
    with LOCK:  # The line that hangs.
        return None


sys.setrecursionlimit(20_000)
gpu = SimulatedGpu()
for _ in range(30):
    gpu.launch(25, 10)
    gpu.wait("stream")
threading.Thread(target=hold, name="uploader", daemon=True).start()
time.sleep(0.05)
log_metrics(int(sys.argv[1]))
