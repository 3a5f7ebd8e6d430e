"""Marks steps, in a file that a recorder reads through /proc. See `inspect/step_marks.rs`.

Nothing here knows whether anybody is recording, so it works under `run`, `attach` and `watch`.
"""

from __future__ import annotations

import fcntl
import itertools
import mmap
import operator
import os
import tempfile
import threading
import time

DESCRIPTOR = 1000
PREFIX = "whyidle-steps-1-"
ENTRIES = 8192
# The time, the samples, the thread, and the entry's number.
WORDS = 4


class Marks:
    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        self.descriptor: int | None = None
        zeros = bytearray(8 * WORDS * ENTRIES)
        self.words = memoryview(zeros).cast("Q")
        folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        try:
            with tempfile.NamedTemporaryFile(prefix=PREFIX, dir=folder) as file:
                # Written out, since a mapping of a full file system would fault.
                file.write(zeros)
                file.flush()
                self.words = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
                self.descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, DESCRIPTOR)
        except OSError:
            pass  # The job goes on, and its steps are not seen.


# Made at once, while the descriptor is still free.
marks: Marks | None = Marks()


def leave_to_parent() -> None:
    global marks
    if marks is not None and marks.descriptor is not None:
        os.closerange(marks.descriptor, marks.descriptor + 1)
    marks = None


os.register_at_fork(after_in_child=leave_to_parent)


def step(samples: int | None = None) -> None:
    """Says that a step has just ended, and how many samples this process had in it."""
    global marks
    count = 0 if samples is None else operator.index(samples)
    if not 0 <= count < 1 << 63:
        raise ValueError(f"samples is a count, and cannot be {count}")
    if marks is None:
        marks = Marks()
    number, words = next(marks.numbers), marks.words
    first = (number - 1) % ENTRIES * WORDS
    words[first] = time.monotonic_ns()
    words[first + 1] = count
    words[first + 2] = threading.get_native_id()
    words[first + 3] = number
