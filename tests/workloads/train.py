"""A PyTorch DataLoader job on the simulated GPU, with whatever trouble its flags plant."""

import argparse
import os
import queue
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import stages
import torch
from simulated_gpu import SimulatedGpu
from torch.utils.data import DataLoader, Dataset


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", default="", help="stages for each batch in the loader")
    parser.add_argument("--trainer", default="", help="stages for each step in the trainer")
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--start-method", default="fork")
    parser.add_argument("--step-ms", type=float, default=25)
    parser.add_argument("--kernels", type=int, default=20)
    parser.add_argument("--wait", choices=["stream", "item", "event", "never"], default="stream")
    parser.add_argument("--launch-thread", action="store_true")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--cgroup", type=Path, help="join this cgroup once started up")
    return parser.parse_args()


class Planted(Dataset):
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> torch.Tensor:
        stages.run(self.options.load, stages.Step(index, self.options.data))
        return torch.zeros(3, 64, 64)


def batches(options: argparse.Namespace) -> Iterator[torch.Tensor]:
    context = options.start_method if options.workers else None
    dataset = Planted(options)
    yield from DataLoader(dataset, num_workers=options.workers, multiprocessing_context=context)


class LaunchThread:
    """Launches on request while the caller waits, as PyTorch's backward pass does."""

    def __init__(self, gpu: SimulatedGpu) -> None:
        self.gpu = gpu
        self.requests: queue.Queue[tuple[float, int]] = queue.Queue()
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        while True:
            self.gpu.launch(*self.requests.get())
            self.requests.task_done()

    def launch(self, milliseconds: float, kernels: int) -> None:
        self.requests.put((milliseconds, kernels))
        self.requests.join()


def train(options: argparse.Namespace) -> None:
    gpu = SimulatedGpu()
    gpu.upload(1 << 20)
    launcher = LaunchThread(gpu) if options.launch_thread else gpu
    deadline = None
    for number, _batch in enumerate(batches(options)):
        deadline = deadline or time.monotonic() + options.seconds
        stages.run(options.trainer, stages.Step(number, options.data))
        launcher.launch(options.step_ms, options.kernels)
        gpu.wait(options.wait)
        if time.monotonic() > deadline:
            break
    gpu.wait("stream")


def main() -> None:
    options = parse_arguments()
    torch.set_num_threads(1)
    if options.cgroup:
        (options.cgroup / "cgroup.procs").write_text(str(os.getpid()))
    train(options)


if __name__ == "__main__":
    main()
