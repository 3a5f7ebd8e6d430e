"""A small CUDA model whose steps have the user's own ranges, with faults to plant."""

import argparse
import json
import queue
import time
from pathlib import Path

import torch
from torch.profiler import record_function
from torch.utils.data import DataLoader, TensorDataset


def compute_metrics(seconds: float) -> None:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        sum(range(1000))


def wait_for_upload(seconds: float) -> None:
    queue.Queue[None]().get(timeout=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--flood", type=int, default=0, help="ranges in each batch")
    parser.add_argument("--stall-at", type=int, default=-1, help="this step computes for a second")
    parser.add_argument("--hang", type=float, default=0, help="seconds, and then it fails")
    args = parser.parse_args()

    width = 2048 if args.device == "cuda" else 64
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(40))).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    rows = torch.zeros(1, width).expand(2 * args.steps, width)
    batches = iter(DataLoader(TensorDataset(rows)))
    began = time.monotonic()
    for step in range(args.steps):
        with record_function("two_batches"):
            for _ in range(2):
                inputs = next(batches)[0].to(args.device).expand(2048, width)
                for _ in range(args.flood):
                    with record_function("token"):
                        pass
                loss = model(inputs).sum()
                loss.backward()
                optimizer.step()
                loss.item()
        if step == args.stall_at:
            compute_metrics(1)
    Path("ranges.json").write_text(json.dumps({"step_s": (time.monotonic() - began) / args.steps}))
    if args.hang:
        wait_for_upload(args.hang)


if __name__ == "__main__":
    main()
