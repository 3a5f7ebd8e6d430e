"""Drives the simulated libcuda.so.1 through NVIDIA's own signatures."""

import ctypes
from ctypes import c_size_t, c_uint, c_uint64, c_void_p

STREAM = c_void_p(0)
EVENT = c_void_p(0x10)
COLLECTIVE = 2**64 - 1
ONE_BLOCK = [c_uint(1)] * 6


class SimulatedGpu:
    def __init__(self, ordinal: int = 0) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(self.context), ordinal)
        self.call("cuCtxSetCurrent", self.context)
        self.nanos = c_uint64()
        self.parameters = (c_void_p * 1)(ctypes.addressof(self.nanos))

    def call(self, name: str, *arguments: object) -> None:
        status = getattr(self.driver, name)(*arguments)
        if status != 0:
            raise RuntimeError(f"{name} failed with {status}")

    def launch(self, milliseconds: float, kernels: int) -> None:
        """Queues unequal kernels that together take this long."""
        weights = [1 + index % 4 for index in range(kernels)]
        nanos_per_weight = milliseconds * 1e6 / sum(weights)
        for index, weight in enumerate(weights):
            # As in a network: the layers share a few kernels, and the ends have their own.
            self.launch_one(8 + index if index < 8 else weight, int(weight * nanos_per_weight))

    def launch_one(self, kernel: int, nanos: int) -> None:
        self.nanos.value = nanos
        function = c_void_p(0x1000 * kernel)
        self.call("cuLaunchKernel", function, *ONE_BLOCK, 0, STREAM, self.parameters, None)

    def launch_unseen(self, milliseconds: float, kernels: int) -> None:
        """Through a function that whyidle does not probe."""
        self.nanos.value = int(milliseconds * 1e6 / kernels)
        for _ in range(kernels):
            self.call("cuUnknownLaunch", ctypes.byref(self.nanos))

    def all_reduce(self) -> None:
        self.nanos.value = COLLECTIVE
        self.call("cuLaunchKernel", c_void_p(0x10), *ONE_BLOCK, 0, STREAM, self.parameters, None)

    def upload(self, size: int) -> None:
        self.call("cuMemcpyHtoDAsync_v2", None, None, c_size_t(size), STREAM)
        self.call("cuStreamSynchronize", STREAM)

    def wait(self, manner: str) -> None:
        if manner == "stream":
            self.call("cuStreamSynchronize", STREAM)
        elif manner == "item":
            self.call("cuMemcpyDtoHAsync_v2", None, None, c_size_t(4), STREAM)
            self.call("cuStreamSynchronize", STREAM)
        elif manner == "event":
            self.call("cuEventRecord", EVENT, STREAM)
            self.call("cuEventSynchronize", EVENT)
