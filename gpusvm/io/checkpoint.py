"""The coefficients of a fit under way, in a file from which it can resume."""

import io
import os
import threading
import time
import warnings
import zipfile
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import joblib
import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.problem import Batch
from gpusvm.io.files import FileFault, FileName, check_writable, reading, writing

_LEAST_SECONDS, _MOST_SECONDS = 1.0, 60.0  # between saves, which come at a twentieth of the age
_FRACTION_OF_TIME = 0.02  # that saving may take
_IDENTITY = "gpusvm checkpoint of "


class Checkpoint:
    """A solver's Checkpointer. A fit solves its batches in a fixed order, so each is known by
    number.

    ``identity`` has a digest of each thing that the solution depends on, under a name for messages.
    """

    def __init__(self, path: FileName, identity: dict[str, str]) -> None:
        check_writable(path)
        self._path = path
        self._arrays = {_IDENTITY + name: np.array(digest) for name, digest in identity.items()}
        if os.path.exists(path) and os.path.getsize(path):
            self._arrays = self._read()
        self._batch, self._beta, self._lock = -1, np.empty(0), threading.Lock()
        self._started = time.monotonic()
        self._due = self._started + _LEAST_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._batch >= 0:
            self.save()

    def resume(self, batch: Batch) -> Batch:
        self._note()
        self._batch, self._beta = self._batch + 1, np.empty(0)
        places = self._arrays.get(f"places {self._batch}")
        if places is None or places.max(initial=0) >= len(batch.start):
            return batch
        beta = np.zeros(len(batch.start))
        beta[places] = self._arrays[f"values {self._batch}"]
        # Threads may have been between the two halves of a step.
        beta = batch.with_sums(np.clip(beta, batch.lower, batch.upper), batch.sums(batch.start))
        return replace(batch, start=beta)

    def watch(self, beta: Array) -> None:
        self._beta = beta

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self) -> None:
        with self._lock:
            self._due, started = np.inf, time.monotonic()
            self._note()
            np.savez(content := io.BytesIO(), **self._arrays)  # type: ignore[arg-type]
            try:
                with writing(self._path) as file:
                    file.write(content.getbuffer())
            except OSError as error:  # the fit is worth more than its checkpoint
                warnings.warn(f"The checkpoint was not saved: {error}", stacklevel=1)
            now = time.monotonic()
            pause = np.clip((now - self._started) / 20, _LEAST_SECONDS, _MOST_SECONDS)
            self._due = now + max(pause, (now - started) / _FRACTION_OF_TIME)

    def _note(self) -> None:
        beta = self._beta.copy()
        if len(beta) and np.isfinite(beta).all():
            places = self._arrays[f"places {self._batch}"] = np.flatnonzero(beta)
            self._arrays[f"values {self._batch}"] = beta[places]

    def _read(self) -> dict[str, Array]:
        cure = "Remove it, or give checkpoint another path."
        try:
            with reading(self._path) as file:
                found = dict(np.lib.npyio.NpzFile(io.BytesIO(file.read())))
        except (ValueError, zipfile.BadZipFile):
            found = {}
        if not any(name.startswith(_IDENTITY) for name in found):
            raise FileFault.at(self._path, f"it is not a checkpoint, or is damaged. {cure}")
        for name, digest in self._arrays.items():
            if found.get(name) != digest:
                what = name.removeprefix(_IDENTITY)
                raise FileFault.at(self._path, f"it is from a fit with a different {what}. {cure}")
        return found


# The parameters that change the solution, and not only the way to it.
_DEFINING = ("kernel", "gamma", "coef0", "degree", "C", "nu", "epsilon", "class_weight")


def identity_of(parameters: dict[str, Any], X: Any, y: Any, weights: Array) -> dict[str, str]:
    """A digest of each thing that the solution depends on, under its name."""
    defining = {
        name: float(value) if isinstance(value, Real) else value
        for name, value in parameters.items()
        if name in _DEFINING and not callable(value)
    }
    data = {"X": X, "y": repr(np.asarray(y).tolist()), "sample_weight": weights}
    things = {"kind of model": sorted(defining), **data, **defining}
    return {name: str(joblib.hash(thing)) for name, thing in things.items()}
