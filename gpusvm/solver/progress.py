"""The progress bar of ``verbose=True``."""

import math
import sys
import threading
import time

import numpy as np

_WIDTH = 24
_SECONDS_BETWEEN_DRAWS = 0.2


class ProgressBar:
    """Counts a problem's progress as the digits by which its gap has fallen towards ``tol``."""

    def __init__(self, n_problems: int, tol: float) -> None:
        self._tol, self._lock = tol, threading.Lock()
        self._peaks, self._gaps, self._done = np.zeros((3, n_problems))
        self._support = np.zeros(n_problems, np.int64)
        self._started = self._drawn = time.monotonic()

    def update(self, problem: int, gap: float, support: int) -> None:
        with self._lock:
            self._gaps[problem], self._support[problem] = gap, support
            peak = self._peaks[problem] = max(self._peaks[problem], gap)
            left = math.log(gap / self._tol) / math.log(peak / self._tol) if gap > self._tol else 0
            self._done[problem] = max(self._done[problem], 1 - left)
            if time.monotonic() - self._drawn >= _SECONDS_BETWEEN_DRAWS:
                self._draw(self._done.mean(), self._gaps.max(), self._support.sum(), end="")

    def close(self, gap: float, support: int) -> None:
        self._draw(1.0, gap, support, end="\n")

    def _draw(self, share: float, gap: float, support: int, end: str) -> None:
        self._drawn = time.monotonic()
        bar = ("#" * round(share * _WIDTH)).ljust(_WIDTH, "-")
        seconds = self._drawn - self._started
        line = f"[{bar}] gap {gap:.2e}, {support:,} support vectors, {seconds:.1f} s"
        print(f"\r{line}  ", end=end, file=sys.stdout, flush=True)
