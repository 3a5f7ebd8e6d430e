"""A fixed amount of work that says how long it took, for measuring what a profiler costs it."""

import argparse
import contextlib
import io
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from simulated_gpu import SimulatedGpu

IMAGES_IN_A_BATCH = 16
FILES_IN_A_BATCH = 500
LAUNCHES_IN_A_STEP = 500

Step = Callable[[], object]


def loader(options: argparse.Namespace, load: Callable[[int], object], batch: int) -> Step:
    import torch

    class Samples(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return 1 << 30

        def __getitem__(self, index: int) -> object:
            return load(index)

    torch.set_num_threads(1)
    gpu = SimulatedGpu()
    batches = iter(torch.utils.data.DataLoader(Samples(), batch, num_workers=options.workers))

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

    def step() -> None:
        for kernel in range(LAUNCHES_IN_A_STEP):
            values.erf()
            gpu.launch_one(kernel % 40 if kernel >= 10 else 40 + kernel, 40_000)
        gpu.wait("stream")

    return step


def syscalls(options: argparse.Namespace) -> Step:
    return lambda: [os.stat("/") for _ in range(5000)]


def bare_launches(options: argparse.Namespace) -> Step:
    gpu = SimulatedGpu(1)
    return lambda: gpu.launch(0.1, 2000)


JOBS = {job.__name__: job for job in [jpeg, files, launches, syscalls, bare_launches]}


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
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--padding", type=int, default=1, help="work beside each launch or file")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--step-ms", type=float, default=10)
    parser.add_argument("--kernels", type=int, default=20)
    parser.add_argument("--inside", default="", choices=["", "torch", "traceml"])
    options = parser.parse_args()
    step = JOBS[options.job](options)
    with profiled(options.inside) as around_step:
        step()
        began = time.perf_counter()
        for _ in range(options.steps):
            with around_step():
                step()
        Path("seconds").write_text(str(time.perf_counter() - began))


if __name__ == "__main__":
    main()
