"""Launches 10,000 times a second, and prints by how many nanoseconds a probe slows a launch.

First while it is probed, and then on average over the given seconds, after the first few.
"""

import ctypes
import statistics
import sys
import time

SETTLING_S = 6
LAUNCHES = 100
ARGUMENTS = [None] * 11

driver = ctypes.CDLL("libcuda.so.1")
time.sleep(0.3)
address = ctypes.cast(driver.cuLaunchKernel, ctypes.c_void_p).value or 0
code = ctypes.string_at(address, 11)
# Each burst's time for a launch, by whether the probe was in place.
bursts: dict[bool, list[float]] = {True: [], False: []}
late: list[bool] = []
start = time.monotonic()
for number in range((SETTLING_S + int(sys.argv[1])) * 100):
    time.sleep(max(0, start + number / 100 - time.monotonic()))
    is_probed = ctypes.string_at(address, 11) == code
    began = time.thread_time_ns()
    for _ in range(LAUNCHES):
        driver.cuLaunchKernel(*ARGUMENTS)
    bursts[is_probed].append((time.thread_time_ns() - began) / LAUNCHES)
    late += [is_probed] * (number >= SETTLING_S * 100)
cost = statistics.mean(bursts[True]) - statistics.mean(bursts[False])
print(cost, cost * statistics.mean(late))
