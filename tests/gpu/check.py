"""Checks whyidle against a physical GPU:  python tests/gpu/check.py path/to/whyidle

Runs starved and healthy jobs under whyidle, prints how often each probed driver function was hit,
and compares whyidle's idle time with the kernel times that torch.profiler saw in the same run.
Exits 0 if all agree, 1 if any does not, and 2 if it could not run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

import truth

JOB = Path(__file__).with_name("job.py")
TOLERANCE = 0.03


@dataclass(frozen=True)
class Case:
    name: str
    flags: list[str]
    verdict: str
    traced: bool = True

    @property
    def synchronizes(self) -> bool:
        return "--never-synchronize" not in self.flags


CASES = [
    # torch.profiler hooks the driver, which may change which functions a call passes through.
    Case("untraced", ["--load-ms=300"], "pipeline.preprocess", traced=False),
    Case("starved", ["--load-ms=300"], "pipeline.preprocess"),
    Case("starved-async", ["--load-ms=300", "--never-synchronize"], "pipeline.preprocess"),
    Case("slow-trainer", ["--trainer-ms=200"], "trainer.compute"),
    Case("healthy", ["--never-synchronize"], "healthy"),
]


def give_up(reason: str) -> NoReturn:
    print(f"cannot run the check: {reason}", file=sys.stderr)
    sys.exit(2)


def problems(
    case: Case, gpu: dict[str, Any], hits: dict[str, int], true: truth.Truth | None
) -> list[str]:
    found = []
    if not any(count for symbol, count in hits.items() if "Launch" in symbol):
        found.append("no launch probe fired")
    waits = [count for symbol, count in hits.items() if "StreamSynchronize" in symbol]
    if case.synchronizes and not any(waits):
        found.append("no stream synchronize probe fired")
    if gpu.get("verdict") != case.verdict:
        found.append(f"the verdict is {gpu.get('verdict')}, not {case.verdict}")
    if case.traced and (true is None or not gpu.get("window_s") or gpu["idle_s"] is None):
        found.append("there are no idle times to compare")
    elif true is not None and gpu.get("window_s") and gpu["idle_s"] is not None:
        error = gpu["idle_s"] / gpu["window_s"] - true.idle_s / true.window_s
        if abs(error) > TOLERANCE:
            found.append(f"the idle share is off by {100 * error:+.1f} points")
    return found


def run_case(case: Case, options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    recording, trace = folder / f"{case.name}.whyidle", folder / f"{case.name}.trace.json"
    job = [sys.executable, str(JOB), f"--seconds={options.seconds}", *case.flags]
    if case.traced:
        job.append(f"--trace={trace}")
    if options.simulator:
        job.append("--simulated")
        (options.simulator / "gpu0.state").unlink(missing_ok=True)

    print(f"\n=== {case.name}", flush=True)
    run = [options.whyidle, "run", "-o", str(recording), "--", *job]
    if status := subprocess.run(run, stderr=subprocess.STDOUT).returncode:
        give_up(f"whyidle or the job ended with status {status}; its output is above")
    explain = [options.whyidle, "report", str(recording), "--format=json"]
    report = json.loads(subprocess.check_output(explain))

    true = truth.from_trace(trace) if case.traced else None
    trace.unlink(missing_ok=True)
    if options.simulator:
        true = truth.from_simulator(options.simulator / "gpu0.state")
    hits = {probe["symbol"]: probe["hits"] for probe in report["capture"]["probes"]}
    gpu: dict[str, Any] = next(iter(report["gpus"]), {})
    found = problems(case, gpu, hits, true)

    print("\nHits per probed symbol:")
    for symbol, count in hits.items():
        print(f"  {symbol:<34}{count:>9}")
    if true is not None:
        print(f"True idle time: {true.idle_s:.2f} s of {true.window_s:.2f} s")
    print("FAILED: " + "; ".join(found) if found else "passed")
    return {
        "case": case.name,
        "simulated": bool(options.simulator),
        "problems": found,
        "truth": true and asdict(true),
        "report": report,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("whyidle", help="the binary")
    parser.add_argument("--seconds", type=float, default=30, help="of training in each job")
    parser.add_argument("--keep", type=Path, help="keep the recordings and results.json here")
    parser.add_argument("--simulator", type=Path, help="folder of a simulated driver to use")
    names = [case.name for case in CASES]
    parser.add_argument("--case", choices=names, action="append", help="run only these")
    options = parser.parse_args()
    chosen = [case for case in CASES if case.name in (options.case or names)]

    has_gpu = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    if not options.simulator and subprocess.run(has_gpu).returncode:
        give_up("PyTorch sees no GPU. Run this on a GPU machine, with a CUDA build of PyTorch")
    try:
        if subprocess.run([options.whyidle, "doctor"]).returncode:
            give_up("whyidle cannot record here; see above")
    except OSError as error:
        give_up(f"{error}. Give the path of the whyidle binary")

    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        results = [run_case(case, options, folder) for case in chosen]
        (folder / "results.json").write_text(json.dumps(results, indent=1))

    failed = [result["case"] for result in results if result["problems"]]
    where = "the SIMULATED GPU" if options.simulator else "this GPU"
    print(f"\nOn {where}: " + (f"failed {', '.join(failed)}" if failed else "every case passed"))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
