"""Finds and runs the whyidle program."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess


class Error(RuntimeError):
    """whyidle could not do what was asked. The text gives the cause and the remedy."""


@functools.cache
def path() -> str:
    """The one that was installed with this package, since a notebook's PATH may lack it."""
    # It takes longer to import than all the rest.
    from importlib import metadata

    packages = metadata.distributions(name="whyidle")
    installed = (file for package in packages for file in package.files or [])
    candidates = [str(file.locate()) for file in installed if file.name == "whyidle"]
    # `pip install --target` puts it beside the package.
    candidates.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin", "whyidle"))
    found = next(filter(os.path.isfile, candidates), None) or shutil.which("whyidle")
    if found is None:
        raise Error("the whyidle program was not found. Install the whyidle wheel again")
    return found


def output(*arguments: str) -> str:
    done = subprocess.run(
        [path(), *arguments], stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )
    if done.returncode != 0:
        raise Error(done.stderr.strip() or f"whyidle ended with status {done.returncode}")
    return done.stdout
