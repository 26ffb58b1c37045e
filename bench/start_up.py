"""Whole processes that import, fit and predict, with Numba's cache empty and with it full."""

import math
import tempfile
import time
from pathlib import Path

from bench.measure import run_python

_FIT = """
import pickle
from sklearn.datasets import make_classification
from {module} import SVC
X, y = make_classification({n_rows}, 20, n_informative=6, random_state=0)
model = SVC().fit(X, y)
model.predict(X)
pickle.dump((model, X[:100]), open({path!r}, "wb"))
"""
_PREDICT = """
import pickle
model, X = pickle.load(open({path!r}, "rb"))
model.predict(X)
"""
_JOBS = {"300 rows": (_FIT, 300), "9,000 rows": (_FIT, 9000), "loaded model": (_PREDICT, 0)}
_MOST_SECONDS = 300


def start_up() -> dict[str, float]:
    """Seconds: of one run with an empty cache, and otherwise the best of three."""
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        for k, (name, (script, n_rows)) in enumerate(_JOBS.items()):
            ours, theirs = (
                script.format(module=each, n_rows=n_rows, path=f"{scratch}/{each}")
                for each in ("gpusvm", "sklearn.svm")
            )
            cache, start = Path(scratch, str(k)), time.perf_counter()
            found[f"{name}, empty cache"] = _seconds(ours, cache)
            while not any(cache.glob("*.compiled")) and time.perf_counter() < start + _MOST_SECONDS:
                time.sleep(0.2)
            found["compiling in the background"] = time.perf_counter() - start
            found[f"{name}, compiled"] = min(_seconds(ours, cache) for _ in range(3))
            found[f"{name}, scikit-learn"] = min(_seconds(theirs, cache) for _ in range(3))
    return found


def _seconds(code: str, cache: Path) -> float:
    start, settings = time.perf_counter(), {"NUMBA_CACHE_DIR": str(cache), "GPUSVM_COMPILE": ""}
    error = run_python("-c", code, timeout=_MOST_SECONDS, **settings)
    return math.nan if error else time.perf_counter() - start
