"""Trains under PyTorch's profiler, and adds to its trace the kernels that CUPTI would have seen."""

import json
import os
import random
import time
from pathlib import Path

import torch
from simulated_gpu import SimulatedGpu
from torch.utils.data import DataLoader, Dataset

KERNEL_NS = 5_000_000


class Slow(Dataset[int]):
    def __len__(self) -> int:
        return 40

    def __getitem__(self, index: int) -> int:
        time.sleep(random.uniform(0.02, 0.04))
        return index


gpu, weight = SimulatedGpu(), torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
# Each launch's start and end, and its kernel's start.
launches: list[tuple[int, int, int]] = []
with torch.profiler.profile(with_stack=True) as profiler:
    for _ in DataLoader(Slow()):
        weight.sum().backward()
        for kernel in range(4):
            began, free = time.time_ns(), launches[-1][2] + KERNEL_NS if launches else 0
            gpu.launch_one(kernel, KERNEL_NS)
            launches.append((began, time.time_ns(), max(began, free)))
        optimizer.step()
        gpu.wait("stream")

profiler.export_chrome_trace("trace.json")
trace = json.loads(Path("trace.json").read_text())
for number, (began, returned, started) in enumerate(launches):
    for category, name, thread, start, length in [
        ("cuda_runtime", "cudaLaunchKernel", os.getpid(), began, returned - began),
        ("kernel", f"gemm_{number % 4}", 0, started, KERNEL_NS),
    ]:
        event = {"ph": "X", "cat": category, "name": name, "pid": thread, "tid": thread}
        times = {"ts": (start - trace["baseTimeNanoseconds"]) / 1e3, "dur": length / 1e3}
        arguments = {"correlation": number, "device": 0, "stream": 7}
        trace["traceEvents"].append({**event, **times, "args": arguments})
Path("trace.json").write_text(json.dumps(trace))
