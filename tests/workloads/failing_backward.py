"""Every other backward pass raises, which unwinds C++ frames through whyidle's hooks."""

import time
from contextlib import suppress

import torch

weights = torch.nn.Parameter(torch.ones(300, 300))
optimizer = torch.optim.SGD([weights], lr=0.0)
for _ in range(30):
    changed = weights.exp()
    changed += 1
    with suppress(RuntimeError):
        changed.sum().backward()
        raise SystemExit("the change in place should have been refused")
    (weights @ weights).sum().backward()
    time.sleep(0.02)
    optimizer.step()
