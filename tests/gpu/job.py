"""A small convolutional network trained from a DataLoader, starved or not as asked."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH = 16


def burn(milliseconds: float) -> None:
    until = time.thread_time() + milliseconds / 1000
    while time.thread_time() < until:
        sum(range(5000))


class Batches(Dataset):
    def __init__(self, milliseconds: float) -> None:
        self.milliseconds = milliseconds

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> torch.Tensor:
        burn(self.milliseconds)
        return torch.ones(BATCH, 3, 32, 32)


Step = Callable[[torch.Tensor], None]


def network_step(device: str, synchronize: bool, side: int = 448, width: int = 256) -> Step:
    """Small batches are enlarged on the device, so that even a fast GPU has long kernels."""
    layers = [nn.Upsample(size=side), nn.Conv2d(3, width, 3, padding=1)]
    for _ in range(3):
        layers += [nn.ReLU(inplace=True), nn.Conv2d(width, width, 3, padding=1, stride=2)]
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step(batch: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss = model(batch.to(device, non_blocking=True)).square().mean()
        loss.backward()
        optimizer.step()
        if synchronize:
            loss.item()

    return step


def simulated_step(synchronize: bool) -> Step:
    """Runs a toy network on the CPU, and launches on the simulated driver in its place."""
    sys.path.append(str(Path(__file__).parent.parent / "workloads"))
    from simulated_gpu import SimulatedGpu

    gpu = SimulatedGpu()
    on_cpu = network_step("cpu", synchronize, side=4, width=2)
    torch.set_num_threads(1)

    def step(batch: torch.Tensor) -> None:
        gpu.launch(60, 100)
        on_cpu(batch)
        gpu.wait("item" if synchronize else "never")

    return step


def train(options: argparse.Namespace) -> None:
    synchronize = not options.never_synchronize
    step = simulated_step(synchronize) if options.simulated else network_step("cuda", synchronize)
    on_gpu = not options.simulated
    dataset = Batches(options.load_ms)
    deadline = None
    for batch in DataLoader(dataset, batch_size=None, num_workers=1, pin_memory=on_gpu):
        burn(options.trainer_ms)
        step(batch)
        # Counted from the end of the first step, which loads libraries and picks algorithms.
        deadline = deadline or time.monotonic() + options.seconds
        if time.monotonic() > deadline:
            break
    if on_gpu:
        torch.cuda.synchronize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load-ms", type=float, default=0)
    parser.add_argument("--trainer-ms", type=float, default=0)
    parser.add_argument("--never-synchronize", action="store_true")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--simulated", action="store_true")
    parser.add_argument("--trace", help="run under torch.profiler, and write its trace here")
    options = parser.parse_args()

    kind = torch.profiler.ProfilerActivity
    profiler = torch.profiler.profile(activities=[kind.CPU if options.simulated else kind.CUDA])
    with profiler if options.trace else contextlib.nullcontext():
        train(options)
    if options.trace:
        profiler.export_chrome_trace(options.trace)


if __name__ == "__main__":
    main()
