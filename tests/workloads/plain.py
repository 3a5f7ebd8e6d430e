"""A starved job that needs nothing but the standard library, for trying any Python."""

import gc
import multiprocessing
import sys
import threading
import time
from multiprocessing.connection import Connection

from simulated_gpu import SimulatedGpu


def augment_sample() -> None:
    until = time.thread_time() + 0.05
    while time.thread_time() < until:
        total = 0
        for number in range(5000):
            total += number


def serve(trainer: Connection) -> None:
    while trainer.recv():
        augment_sample()
        trainer.send(True)


def work(trainer: Connection) -> None:
    """On a second thread, which is the harder one to match with its stack."""
    thread = threading.Thread(target=serve, args=[trainer])
    thread.start()
    thread.join()


def main() -> None:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=work, args=[theirs]).start()
    collects = "--collect" in sys.argv
    heap: list[list[int]] = [[] for _ in range(3_000_000 * collects)]
    gpu = SimulatedGpu()
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        if heap:
            gc.collect()
        else:
            ours.send(True)
            ours.recv()
        gpu.launch(10, 10)
        gpu.wait("stream")
    ours.send(False)


if __name__ == "__main__":
    main()
