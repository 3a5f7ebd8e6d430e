"""A job like train.py without PyTorch, so that many ranks or an emulated machine can run it."""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import stages
from simulated_gpu import SimulatedGpu

BATCHES_AHEAD = 2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", default="", help="stages for each batch in the loader")
    parser.add_argument("--trainer", default="", help="stages for each step in the trainer")
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--url", default="")
    parser.add_argument("--epoch-steps", type=int, default=1_000_000)
    parser.add_argument("--step-ms", type=float, default=25)
    parser.add_argument("--kernels", type=int, default=10)
    parser.add_argument("--wait", choices=["stream", "never"], default="stream")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--steps", type=int, help="in place of seconds")
    parser.add_argument("--cgroup", type=Path, help="join this cgroup once started up")
    parser.add_argument("--worker-cgroup", type=Path, help="the same for the worker alone")
    parser.add_argument("--ranks", type=int, help="start this many copies, one for each GPU")
    parser.add_argument("--threads", type=int, help="drive this many GPUs from one process")
    parser.add_argument("--late", type=int, help="the only rank or thread that loads")
    parser.add_argument("--all-reduce", action="store_true")
    parser.add_argument("--unseen", action="store_true", help="launch without being probed")
    parser.add_argument("--serve", action="store_true", help="be a data service and nothing else")
    return parser.parse_args()


def play(options: argparse.Namespace, plan: str, number: int) -> None:
    stages.run(plan, stages.Step(number, options.data, options.url))


def work(options: argparse.Namespace, plan: str, trainer: Connection) -> None:
    if options.worker_cgroup:
        (options.worker_cgroup / "cgroup.procs").write_text(str(os.getpid()))
    while (number := trainer.recv()) is not None:
        play(options, plan, number)
        trainer.send(number)


def batches(options: argparse.Namespace, plan: str) -> Iterator[int]:
    for first in itertools.count(0, options.epoch_steps):
        ours, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        worker = context.Process(target=work, args=[options, plan, theirs], daemon=True)
        worker.start()
        for number in range(first, first + options.epoch_steps + BATCHES_AHEAD):
            ours.send(number if number < first + options.epoch_steps else None)
            if number >= first + BATCHES_AHEAD:
                yield ours.recv()
        worker.join()


def train(options: argparse.Namespace, rank: int, ordinal: int) -> None:
    gpu = SimulatedGpu(ordinal)
    launch = gpu.launch_unseen if options.unseen else gpu.launch
    deadline = None
    for number in batches(options, options.load if options.late in (None, rank) else ""):
        deadline = deadline or time.monotonic() + options.seconds
        play(options, options.trainer, number)
        launch(options.step_ms, options.kernels)
        if options.all_reduce:
            gpu.all_reduce()
        gpu.wait(options.wait)
        if number == 0:
            Path(f"training-{rank}").write_text(str(os.getpid()))
        if number >= options.steps if options.steps else time.monotonic() > deadline:
            break
    gpu.wait("stream")


def serve(options: argparse.Namespace) -> None:
    """Answers one client, over the listening socket on its standard input."""
    client, _ = socket.socket(fileno=0).accept()
    with contextlib.suppress(ConnectionError):
        for number in itertools.count():
            client.recv(1)
            play(options, options.load, number)
            client.sendall(b"!")


def start_ranks(count: int) -> None:
    command = [sys.executable, *sys.argv]
    ranks = [
        subprocess.Popen(command, env={**os.environ, "RANK": str(rank), "LOCAL_RANK": str(rank)})
        for rank in range(count)
    ]
    sys.exit(max(abs(rank.wait()) for rank in ranks))


def main() -> None:
    options = parse_arguments()
    if options.cgroup:
        (options.cgroup / "cgroup.procs").write_text(str(os.getpid()))
    if options.serve:
        serve(options)
    elif options.ranks and "RANK" not in os.environ:
        start_ranks(options.ranks)
    elif options.threads:
        threads = [
            threading.Thread(target=train, args=[options, number, number])
            for number in range(options.threads)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    else:
        train(options, int(os.environ.get("RANK", "0")), int(os.environ.get("LOCAL_RANK", "0")))


if __name__ == "__main__":
    main()
