"""A job with no framework that marks its own steps: marked_steps.py STEPS"""

import os
import sys
import time

import whyidle
from simulated_gpu import SimulatedGpu


def prepare_batch() -> None:
    time.sleep(0.03)


def train(gpu: SimulatedGpu, steps: int) -> None:
    for number in range(steps):
        prepare_batch()
        gpu.launch(10, 5)
        gpu.wait("stream")
        whyidle.step(samples=24 if number % 2 else 40)


if __name__ == "__main__":
    if os.fork() == 0:
        whyidle.step(samples=1000)
        os._exit(0)
    os.wait()
    train(SimulatedGpu(), int(sys.argv[1]))
