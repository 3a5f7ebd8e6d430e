"""Loads the driver late, waits 200 ms, and calls each of the named functions once."""

import ctypes
import sys
import time
from ctypes import c_uint64, c_void_p

time.sleep(0.5)
driver = ctypes.CDLL("libcuda.so.1")
time.sleep(0.2)

# Without cuInit every call fails at once, which is all that a probe needs.
zeros = (c_uint64 * 64)()
# Each is a hundred times its number, so that a test can tell which was taken for the stream.
numbered = [c_void_p(100 * number) for number in range(4, 10)]
for name in sys.argv[1:]:
    first = zeros if "KernelEx" in name or "3DPeer" in name else None
    is_safe = name in ("cuLaunchKernel", "cuMemcpyAsync", "cuMemcpyHtoAAsync_v2")
    getattr(driver, name)(first, None, None, *(numbered if is_safe else [None] * 6), None, None)
    if "Query" in name:
        time.sleep(0.002)
