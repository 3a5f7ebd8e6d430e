import json
import tempfile
import unittest
from pathlib import Path

import check
import truth


def read(events):
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        trace.write_text(json.dumps({"traceEvents": events}))
        return truth.from_trace(trace)


def event(category, start_s, end_s):
    return {"cat": category, "ts": start_s * 1e6, "dur": (end_s - start_s) * 1e6}


class Traces(unittest.TestCase):
    def test_overlapping_kernels_count_once_and_copies_not_at_all(self):
        events = [event("kernel", 9, 10), event("Kernel", 1, 4), event("kernel", 2, 3)]
        events += [event("gpu_memcpy", 5, 6), event("cuda_runtime", 0, 20), {"ph": "M"}]
        self.assertEqual(read(events), truth.Truth(window_s=9, idle_s=5))

    def test_a_trace_without_kernels_has_no_truth(self):
        self.assertIsNone(read([event("cpu_op", 0, 1)]))


class Judgement(unittest.TestCase):
    def test_each_kind_of_miss_is_named(self):
        case = check.Case("starved", [], "pipeline.preprocess")
        gpu = {"verdict": "healthy", "idle_s": 1, "window_s": 10}
        problems = check.problems(case, gpu, {"cuLaunchKernel": 0}, truth.Truth(10, 2))
        self.assertEqual(len(problems), 4, problems)
        gpu["verdict"] = case.verdict
        hits = {"cuLaunchKernel": 9, "cuStreamSynchronize": 1}
        self.assertEqual(check.problems(case, gpu, hits, truth.Truth(10, 1.2)), [])
