"""How long a GPU was really idle, from its first kernel to its last."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Truth:
    window_s: float
    idle_s: float


def from_trace(trace: Path) -> Truth | None:
    """Reads a torch.profiler trace. Gives nothing if it holds no kernel."""
    events = json.loads(trace.read_text())["traceEvents"]
    kernels = sorted(
        (event["ts"], event["ts"] + event["dur"])
        for event in events
        if event.get("cat", "").lower() == "kernel" and "dur" in event
    )
    if not kernels:
        return None
    idle_us, busy_until = 0.0, kernels[0][0]
    for start, end in kernels:
        idle_us += max(0, start - busy_until)
        busy_until = max(busy_until, end)
    return Truth((busy_until - kernels[0][0]) / 1e6, idle_us / 1e6)


def from_simulator(state: Path) -> Truth:
    first_start, last_end, busy = struct.unpack_from("3Q", state.read_bytes())
    return Truth((last_end - first_start) / 1e9, (last_end - first_start - busy) / 1e9)
