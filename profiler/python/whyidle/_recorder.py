"""Profiles a block of the running program, by having `whyidle attach` follow this process."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from typing import Literal

from . import _program
from ._profile import Profile

PR_SET_PTRACER = 0x59616D61
# The recorder of the block that is running, or 0.
recorder_pid = 0


def let_recorder_read() -> None:
    """Under Yama, only an ancestor may read a process's stacks unless it names another."""
    import ctypes

    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(recorder_pid), 0, 0, 0)


os.register_at_fork(after_in_child=lambda: let_recorder_read() if recorder_pid else None)


def remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            os.remove(path)


@contextlib.contextmanager
def profile(
    path: str | os.PathLike[str] | None = None, *, device: Literal["gpu", "cpu"] = "gpu"
) -> Iterator[Profile]:
    """Records this process and its workers until the block ends.

    It uses eBPF as root, or where sudo needs no password, and otherwise samples /proc.
    With a `path`, the recording is kept.
    """
    global recorder_pid
    if recorder_pid:
        raise _program.Error("a block is being profiled already. End it first")
    if path is None:
        descriptor, name = tempfile.mkstemp(prefix="whyidle-", suffix=".whyidle")
        os.close(descriptor)
        result = Profile(name)
        weakref.finalize(result, remove, name, os.getpid())
    else:
        result = Profile(os.path.abspath(os.path.expanduser(path)))
        if "{" in result.path:
            raise _program.Error("give a path without braces; only the command line fills them in")
    command = [_program.path(), "attach", f"--pid={os.getpid()}", f"--device={device}"]
    # In a session of its own, so that Ctrl-C stops only the block.
    with subprocess.Popen(
        [*command, f"--output={result.path}"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as recorder:
        try:
            recorder_pid = recorder.pid
            let_recorder_read()
            wait_until_recording(recorder)
            result._is_recording = True
            yield result
        finally:
            recorder.terminate()
            said = recorder.communicate()[1]
            recorder_pid, result._is_recording = 0, False
            let_recorder_read()
    if recorder.returncode != 0:
        raise _program.Error(said.strip() or f"whyidle ended with status {recorder.returncode}")


def wait_until_recording(recorder: subprocess.Popen[str]) -> None:
    said = []
    for line in recorder.stderr or []:
        if line.startswith("Recording "):
            return
        said.append(line)
    raise _program.Error("".join(said).strip())
