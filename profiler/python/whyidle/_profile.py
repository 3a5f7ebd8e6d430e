"""A recording, and the ways to look at it."""

from __future__ import annotations

import functools
import html
import json
import os
from typing import Any

from ._program import Error, output

FRAME = (
    '<iframe sandbox="allow-scripts" style="width:100%;height:720px;border:0" srcdoc="{}"></iframe>'
)


class Profile:
    """Printing it gives the text report, and a notebook shows the HTML one."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._is_recording = False

    @functools.cached_property
    def report(self) -> dict[str, Any]:
        """The JSON report."""
        report: dict[str, Any] = json.loads(self._as("json"))
        return report

    def metrics(self, prefix: str = "whyidle/") -> dict[str, float]:
        """Flat, for `wandb.log`, MLflow or TensorBoard. What was not measured is left out."""
        gpus = [gpu for gpu in self.report["gpus"] if gpu["idle_s"] is not None and gpu["window_s"]]
        each = [figures_of(gpu) for gpu in gpus]
        metrics = {}
        for name in sorted({name for figures in each for name in figures}):
            values = [figures[name] for figures in each if name in figures]
            # A GPU without some cause had none of it.
            count = len(each if name.startswith("cause/") else values)
            metrics[name] = sum(values) / (1 if name == "samples_per_s" else count)
        if len(gpus) > 1:
            for gpu, figures in zip(gpus, each):
                instance = "" if gpu["mig_index"] is None else f".{gpu['mig_index']}"
                metrics[f"gpu{gpu['index']}{instance}/idle_share"] = figures["idle_share"]
        return {prefix + name: value for name, value in metrics.items()}

    def _as(self, form: str) -> str:
        if self._is_recording:
            raise Error("it is still being recorded. Look at it after the `with` block")
        return output("report", "--format", form, "--", self.path)

    def __repr__(self) -> str:
        return "<whyidle.Profile, still recording>" if self._is_recording else self._as("text")

    def _repr_html_(self) -> str:
        # In a frame, so that its styles and scripts stay out of the notebook's.
        return FRAME.format(html.escape(self._as("html")))


def figures_of(gpu: dict[str, Any]) -> dict[str, float]:
    window, steps = gpu["window_s"], gpu["steps"] or {}
    gains = [advice["speedup"] for advice in gpu["advice"] if not advice["wont_help"]]
    figures = {
        "idle_share": gpu["idle_s"] / window,
        "idle_s": gpu["idle_s"],
        "window_s": window,
        "steps": steps.get("count"),
        "step_s": steps.get("mean_s"),
        "samples_per_s": steps.get("samples_per_s"),
        "speedup": max(gains, default=None),
        **{f"cause/{cause['cause']}": cause["seconds"] / window for cause in gpu["causes"]},
    }
    return {name: float(value) for name, value in figures.items() if value is not None}


def load(path: str | os.PathLike[str]) -> Profile:
    """Reads a recording that `whyidle run`, `attach` or `profile` made."""
    loaded = Profile(os.path.abspath(os.path.expanduser(path)))
    # Read now, so that a bad file fails here.
    _ = loaded.report
    return loaded
