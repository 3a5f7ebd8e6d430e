"""Further stages, which need PyTorch or Pillow."""

import functools
import io
import os
import time

import numpy as np
import torch
from PIL import Image
from stages import STAGES, Step


@functools.cache
def photograph() -> bytes:
    noise = np.random.default_rng(0).integers(0, 256, (768, 1024, 3), dtype=np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(noise).save(encoded, "JPEG", quality=90)
    return encoded.getvalue()


def decode(step: Step, milliseconds: float) -> None:
    until = time.thread_time() + milliseconds / 1000
    while time.thread_time() < until:
        Image.open(io.BytesIO(photograph())).convert("RGB")


def multiply(step: Step, count: float) -> None:
    """Uses as many threads as PyTorch has been given."""
    matrix = torch.ones(512, 512)
    for _ in range(int(count)):
        matrix @ matrix


@functools.cache
def weights(megabytes: int) -> torch.Tensor:
    return torch.zeros(megabytes << 18)


def save(step: Step, megabytes: float) -> None:
    weights(int(megabytes))
    if step.number % 10 == 9:
        with (step.data / "model.pt").open("wb") as file:
            torch.save(weights(int(megabytes)), file)
            os.fsync(file.fileno())


def register() -> None:
    STAGES.update({stage.__name__: stage for stage in [decode, multiply, save]})
