"""Loads the driver late, waits 200 ms, and calls each of the named functions once."""

import ctypes
import sys
import time
from ctypes import c_size_t, c_uint64, c_void_p

time.sleep(0.5)
driver = ctypes.CDLL("libcuda.so.1")
time.sleep(0.2)

# Without cuInit every call fails at once, which is all that a probe needs.
config = (c_uint64 * 7)()
for name in sys.argv[1:]:
    first = config if "Ex" in name else None
    getattr(driver, name)(first, None, c_size_t(0), *[c_void_p(0)] * 8)
