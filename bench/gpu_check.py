"""``python -m bench.gpu_check``: timings, the tests and compute-sanitizer on a real GPU.

It installs nothing, ends within eight minutes, and leaves one JSON file whatever happens.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import repeat
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[1]
_TOTAL_SECONDS = 465
_SWEEP_SECONDS = 60
_BENCHMARK_SECONDS = 110
_TEST_SECONDS = 200  # the sanitizer's tools run beside the tests
_SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
_PYTEST = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--gpu", "-p", "no:cacheprovider"]
_DESCRIBE_GPU = """
from gpusvm.backends.cuda.driver import open_device
device = open_device(None)
import cupy
print(device.description, "driver", cupy.cuda.runtime.driverGetVersion(), "CuPy", cupy.__version__)
print("Self-test:", device.self_test.run_all(device))
"""


def run_stage(name: str, command: list[str], seconds: float) -> dict[str, Any]:
    """Run a command, and end it with all its children if it takes too long."""
    start = time.monotonic()
    with subprocess.Popen(
        command,
        cwd=_ROOT,
        env={**os.environ, "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=max(seconds, 0.1))[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output = process.communicate()[0] + f"\nstopped after {seconds:.0f} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    passed, took = process.returncode == 0, time.monotonic() - start
    print(f"== {name}: {'passed' if passed else 'FAILED'} in {took:.0f} s", flush=True)
    print(output[-(800 if passed else 4000) :].strip(), flush=True)
    return {"passed": passed, "seconds": round(took, 1), "output": output[-20_000:]}


def check(folder: Path | None, report: dict[str, Any]) -> None:
    deadline = time.monotonic() + _TOTAL_SECONDS
    stages = report["stages"]

    def stage(name: str, command: list[str], seconds: float) -> bool:
        stages[name] = run_stage(name, command, min(seconds, deadline - time.monotonic()))
        return bool(stages[name]["passed"])

    if not stage("gpu", [sys.executable, "-c", _DESCRIBE_GPU], 90):
        return
    if stage("sweep", [sys.executable, "-m", "bench.gpu_sweep"], _SWEEP_SECONDS):
        report["sweep"] = json.loads(stages["sweep"]["output"].splitlines()[-1])
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "bench.json")
        budget = _BENCHMARK_SECONDS - 30  # leaves time to score the last case
        command = [sys.executable, "-m", "bench", *([str(folder.resolve())] if folder else [])]
        command += ["--only", "binary", "generated", "--json", str(results), "--timeout", "20"]
        command += ["--libraries", "gpusvm-cuda"]  # the others would take all the time there is
        stage("benchmark", [*command, "--budget", str(budget)], _BENCHMARK_SECONDS)
        report["benchmark"] = json.loads(results.read_text()) if results.exists() else None

    workers = ["-n", str(min(os.cpu_count() or 1, 12))] if find_spec("xdist") else []
    untimed = {"tests": [*_PYTEST, *workers]}
    sanitizer = report["compute_sanitizer"] = shutil.which("compute-sanitizer")
    for tool in _SANITIZER_TOOLS if sanitizer else ():
        command = [str(sanitizer), "--tool", tool, "--error-exitcode", "1", *_PYTEST, "--unpooled"]
        untimed[tool] = [*command, "tests/backends/cuda/test_safety.py"]
    with ThreadPoolExecutor() as threads:
        list(threads.map(stage, untimed, untimed.values(), repeat(_TEST_SECONDS)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="LIBSVM-format files to benchmark")
    parser.add_argument("--json", type=Path, default=Path("gpu-check.json"))
    options = parser.parse_args()
    report: dict[str, Any] = {"passed": False, "stages": {}}
    try:
        check(options.folder, report)
        report["passed"] = all(stage["passed"] for stage in report["stages"].values())
    finally:
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    print(f"{'Passed' if report['passed'] else 'FAILED'}; the details are in {options.json}.")
    return int(not report["passed"])


if __name__ == "__main__":
    sys.exit(main())
