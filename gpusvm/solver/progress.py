"""The progress bars of ``verbose=True``."""

import math
import sys
import threading
import time
from typing import Self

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
                self._draw(self._done.mean(), self._gaps.max(), int(self._support.sum()), end="")

    def close(self, gap: float, support: int) -> None:
        self._draw(1.0, gap, support, end="\n")

    def _draw(self, share: float, gap: float, support: int, end: str) -> None:
        self._drawn = time.monotonic()
        _draw(share, f"gap {gap:.2e}, {support:,} support vectors", self._started, end)


class Counter:
    """Counts the fits of a search."""

    def __init__(self, total: int, verbose: int) -> None:
        self._total, self._verbose, self._done = total, verbose, 0
        self._started = self._drawn = time.monotonic()

    def __enter__(self) -> Self:
        self._show("")
        return self

    def __exit__(self, *_: object) -> None:
        self._show("\n")

    def add(self, count: int = 1) -> None:
        self._done += count
        if time.monotonic() - self._drawn >= _SECONDS_BETWEEN_DRAWS:
            self._show("")

    def _show(self, end: str) -> None:
        self._drawn = time.monotonic()
        if self._verbose:
            _draw(
                self._done / self._total,
                f"{self._done:,} of {self._total:,} fits",
                self._started,
                end,
            )


def _draw(share: float, text: str, started: float, end: str) -> None:
    bar = ("#" * round(share * _WIDTH)).ljust(_WIDTH, "-")
    line = f"[{bar}] {text}, {time.monotonic() - started:.1f} s"
    print(f"\r{line}  ", end=end, file=sys.stdout, flush=True)
