"""Runs a program inside a profiler that needs a change to the job.

`inside.py torch|traceml FILE…`
"""

import runpy
import sys

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook


def trace_steps() -> None:
    """TraceML wants each step in a `with` block, which a hook can open and close."""
    import traceml_ai

    traceml_ai.init()
    model = torch.nn.Linear(1, 1)
    steps = [traceml_ai.trace_step(model)]

    def next_step(*_: object) -> None:
        steps.pop().__exit__(None, None, None)
        steps.append(traceml_ai.trace_step(model))
        steps[0].__enter__()

    steps[0].__enter__()
    register_optimizer_step_post_hook(next_step)


_, profiler, *sys.argv = sys.argv
if profiler == "torch":
    # The hollow CUPTI records no kernels, which would add to the cost.
    torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]).start()
else:
    trace_steps()
runpy.run_path(sys.argv[0], run_name="__main__")
