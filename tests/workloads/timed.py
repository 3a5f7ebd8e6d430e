"""Endless jobs that count their progress in a file, for measuring what a profiler costs them."""

import argparse
import contextlib
import functools
import io
import mmap
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from simulated_gpu import SimulatedGpu

IMAGES_IN_A_BATCH = 16
FILES_IN_A_BATCH = 500
LAUNCHES_IN_A_STEP = 500
RANGES_IN_A_STEP = 5000

Step = Callable[[], object]


@functools.cache
def progress() -> memoryview:
    """The numbers of items and of steps."""
    with Path("progress").open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 16)).cast("Q")


def keep_to_one_cpu(worker: int = 0) -> None:
    """CPUs differ from moment to moment, so both halves of a pair use the same."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def loader(options: argparse.Namespace, load: Callable[[int], object], batch: int) -> Step:
    import torch

    class Samples(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return 1 << 30

        def __getitem__(self, index: int) -> object:
            progress()[0] += 1
            return load(index)

    torch.set_num_threads(1)
    gpu = SimulatedGpu()
    start_worker = keep_to_one_cpu if options.workers == 1 else None
    batches = iter(
        torch.utils.data.DataLoader(
            Samples(), batch, num_workers=options.workers, worker_init_fn=start_worker
        )
    )

    def step() -> None:
        next(batches)
        gpu.launch(options.step_ms, options.kernels)

    return step


def jpeg(options: argparse.Namespace) -> Step:
    import numpy as np
    from PIL import Image

    noise = np.random.default_rng(0).integers(0, 256, (375, 500, 3), dtype=np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(noise).save(encoded, "JPEG", quality=90)

    def decode(index: int) -> object:
        return np.array(Image.open(io.BytesIO(encoded.getvalue())).convert("RGB").resize((64, 64)))

    return loader(options, decode, IMAGES_IN_A_BATCH)


def files(options: argparse.Namespace) -> Step:
    paths = [Path(f"small-{number}") for number in range(2000)]
    for path in paths:
        if not path.exists():
            path.write_bytes(bytes(4096))

    def read(index: int) -> object:
        return len(paths[index % len(paths)].read_bytes()) + sum(range(options.padding))

    return loader(options, read, FILES_IN_A_BATCH)


def launches(options: argparse.Namespace) -> Step:
    """One operator for each launch, as in a framework."""
    import torch

    torch.set_num_threads(1)
    gpu, values = SimulatedGpu(), torch.ones(options.padding)
    keep_to_one_cpu()

    def step() -> None:
        for kernel in range(LAUNCHES_IN_A_STEP):
            values.erf()
            in_layer = 10 + kernel % 20 + kernel * 2 // LAUNCHES_IN_A_STEP * 20
            gpu.launch_one(kernel if kernel < 10 else in_layer, 40_000)
            progress()[0] += 1
        gpu.wait("stream")

    return step


def ranges(options: argparse.Namespace) -> Step:
    import torch

    torch.set_num_threads(1)
    gpu, weight = SimulatedGpu(), torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    keep_to_one_cpu()

    def step() -> None:
        for _ in range(RANGES_IN_A_STEP):
            with torch.profiler.record_function("token"):
                progress()[0] += 1
        weight.sum().backward()
        optimizer.step()
        gpu.launch(options.step_ms, options.kernels)

    return step


JOBS = {job.__name__: job for job in [jpeg, files, launches, ranges]}


@contextlib.contextmanager
def profiled(name: str) -> Iterator[Callable[[], contextlib.AbstractContextManager[object]]]:
    """Gives what to wrap each step in, for the profilers that need a change to the job."""
    if name == "torch":
        import torch

        with torch.profiler.profile():
            yield contextlib.nullcontext
    elif name == "traceml":
        import torch
        import traceml_ai

        traceml_ai.init()
        model = torch.nn.Linear(1, 1)
        yield lambda: traceml_ai.trace_step(model)
    else:
        yield contextlib.nullcontext


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--padding", type=int, default=1, help="work beside each launch or file")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--step-ms", type=float, default=10)
    parser.add_argument("--kernels", type=int, default=20)
    parser.add_argument("--inside", default="", choices=["", "torch", "traceml"])
    options = parser.parse_args()
    step = JOBS[options.job](options)
    with profiled(options.inside) as around_step:
        while True:
            with around_step():
                step()
            progress()[1] += 1


if __name__ == "__main__":
    main()
