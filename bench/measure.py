"""One library on one case, in a process of its own so that cold times and memory are its own."""

import os
import pickle
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

# Each library's module, and the parameters that it gets besides the case's.
LIBRARIES: dict[str, tuple[str, dict[str, Any]]] = {
    "gpusvm-cpu": ("gpusvm", {"device": "cpu"}),
    "gpusvm-cuda": ("gpusvm", {"device": "cuda"}),
    "scikit-learn": ("sklearn.svm", {"cache_size": 2000}),
    "intelex": ("sklearnex.svm", {"cache_size": 2000}),
    "cuml": ("cuml.svm", {"cache_size": 2000}),
    "thundersvm": ("thundersvm", {}),
}
PREDICTED_ROWS = 5000
_ONCE_SECONDS = 10.0  # a first run this long is not repeated
_REPEAT_SECONDS = 1.5
_ATTRIBUTES = ("support_", "dual_coef_", "intercept_")


def clean_environment() -> dict[str, str]:
    """Without the settings that hold OpenBLAS to an older processor's code."""
    return {
        k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }


def run_python(*arguments: str, timeout: float, **environment: str) -> str | None:
    """Run Python in the checkout. Returns why it failed, or None."""
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            env={**clean_environment(), **environment},
            cwd=Path(__file__).parents[1],
            timeout=timeout,
            capture_output=True,
            text=True,
        )
    except subprocess.TimeoutExpired:
        return f"not done in {timeout:.0f} s"
    last_line = done.stderr.strip().rpartition("\n")[2]
    return None if done.returncode == 0 else last_line or f"exit status {done.returncode}"


def measure(library: str, job: Path, timeout: float) -> dict[str, Any]:
    """``job`` holds a pickle of (kind, params, X, y, rows to predict)."""
    out = job.with_suffix(".out")
    error = run_python("-m", "bench.measure", library, str(job), str(out), timeout=timeout)
    return {"error": error} if error else pickle.loads(out.read_bytes())


def _timed(action: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the first time, and the median of later ones (the first, if it is long)."""
    times: list[float] = []
    while len(times) <= 200 and sum(times) < (_ONCE_SECONDS if len(times) < 2 else _REPEAT_SECONDS):
        start = time.perf_counter()
        result = action()
        if "cupy" in sys.modules:
            sys.modules["cupy"].cuda.runtime.deviceSynchronize()
        times.append(time.perf_counter() - start)
    return result, times[0], statistics.median(times[1:] or times)


def _memory_mb(field: str) -> float:
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) / 1024 if found else float("nan")


def _on_host(value: Any) -> Any:
    return value.get() if type(value).__module__.startswith("cupy") else value


def _work(library: str, job: str, out: str) -> None:
    module, extra = LIBRARIES[library]
    with open(job, "rb") as file:
        kind, params, X, y, test_rows = pickle.load(file)
    if kind.startswith("Linear"):
        extra = {key: value for key, value in extra.items() if key != "cache_size"}
    estimator = getattr(import_module(module), kind)
    before = _memory_mb("VmRSS")
    model, cold, warm = _timed(lambda: estimator(**params, **extra).fit(X, y))
    peak = _memory_mb("VmHWM") - before
    predictions, _, predict = _timed(lambda: model.predict(test_rows))
    names = ("coef_", "intercept_") if kind.startswith("Linear") else _ATTRIBUTES
    result = {
        "cold_fit_s": cold,
        "fit_s": warm,
        "predict_s": predict,
        "peak_mb": peak,
        "predictions": _on_host(predictions),
        "model": SimpleNamespace(**{name: _on_host(getattr(model, name)) for name in names}),
    }
    Path(out).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _work(*sys.argv[1:])
