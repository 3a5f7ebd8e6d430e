"""Lets NVIDIA's runtime look the driver's functions up, and then launches as the runtime would.

Without a GPU the runtime refuses every call, but it keeps the addresses that it was given.
"""

import ctypes
import os
import sys
import time
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

WANTED = (b"cuLaunchKernel", b"cuStreamSynchronize", b"cuMemcpyBatchAsync", b"cuMemsetD8Async")


class Place(ctypes.Structure):
    _fields_ = (("file", c_char_p), ("base", c_void_p), ("name", c_char_p), ("start", c_void_p))


def kept_words() -> set[int]:
    """Of the runtime's writable data, and of the zeroed pages that follow it."""
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    data = next(at for at, row in enumerate(maps) if "libcudart" in row[-1] and "w" in row[1])
    words: set[int] = set()
    for row in maps[data : data + 2]:
        start, end = (int(edge, 16) for edge in row[0].split("-"))
        if "w" in row[1]:
            words.update((c_size_t * ((end - start) // 8)).from_address(start))
    return words


def is_followed(address: int) -> bool:
    place = Place()
    if not ctypes.CDLL(None).dladdr(c_void_p(address), ctypes.byref(place)):
        return False
    is_export = place.start == address and place.name.startswith(WANTED)
    # The preloaded library's entry points start by loading r11.
    is_wrapper = b"whyidle" in place.file and ctypes.string_at(address, 3) == b"\x4c\x8d\x1d"
    return bool(is_export and b"libcuda" in place.file or is_wrapper and not place.name)


print(ctypes.CDLL(sys.argv[1]).cudaGetDeviceCount(ctypes.byref(c_int())))
time.sleep(0.3)
is_preloaded = "whyidle" in os.environ.get("LD_PRELOAD", "")
for address in filter(is_followed, kept_words()):
    # A wrapper has no name to choose it by, and some functions crash on made-up arguments.
    if not is_preloaded or os.fork() == 0:
        ctypes.CFUNCTYPE(c_int, *[c_void_p] * 11)(address)((c_size_t * 64)(), *[None] * 10)
        if is_preloaded:
            os._exit(0)
    else:
        os.wait()
