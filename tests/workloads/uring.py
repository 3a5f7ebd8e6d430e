"""One blocking read at a time through io_uring, with raw syscalls."""

import ctypes
import functools
import mmap
import os
import struct

SETUP, ENTER = 425, 426
SUBMISSION_ENTRIES_AT = 0x10000000
READ, GET_EVENTS = 22, 1

libc = ctypes.CDLL(None, use_errno=True)


class Ring:
    def __init__(self) -> None:
        parameters = ctypes.create_string_buffer(120)
        self.descriptor = libc.syscall(SETUP, 1, parameters)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), "io_uring_setup failed")
        (self.submission_tail,) = struct.unpack_from("I", parameters, 44)
        (self.completion_head,) = struct.unpack_from("I", parameters, 80)
        self.rings = mmap.mmap(self.descriptor, mmap.PAGESIZE)
        self.entries = mmap.mmap(self.descriptor, 64, offset=SUBMISSION_ENTRIES_AT)
        self.done = 0


@functools.cache
def ring_of(process: int) -> Ring:
    return Ring()


def read(descriptor: int, size: int) -> None:
    ring, buffer = ring_of(os.getpid()), ctypes.create_string_buffer(size)
    entry = READ, 0, 0, descriptor, 0, ctypes.addressof(buffer), size
    struct.pack_into("BBHiQQI", ring.entries, 0, *entry)
    ring.done += 1
    struct.pack_into("I", ring.rings, ring.submission_tail, ring.done)
    if libc.syscall(ENTER, ring.descriptor, 1, 1, GET_EVENTS, None, None) < 0:
        raise OSError(ctypes.get_errno(), "io_uring_enter failed")
    struct.pack_into("I", ring.rings, ring.completion_head, ring.done)
