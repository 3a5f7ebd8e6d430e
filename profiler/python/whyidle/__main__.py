"""`python -m whyidle`, for when pip's folder of programs is not on the PATH."""

import os
import signal
import sys

from ._program import path

# Python ignores these, and the job would inherit that.
for number in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(number, signal.SIG_DFL)
os.execv(path(), ["whyidle", *sys.argv[1:]])
