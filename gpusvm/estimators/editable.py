"""Fitted arrays that may be assigned, or changed in place, with predictions following them.

Predictions use a prepared copy of the model. Assigning an array discards that copy. An array that
has been handed out may change unseen, so from then on each prediction checks its fingerprint.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse

from gpusvm.core.arrays import Array
from gpusvm.core.data import canonical

PREPARED, WATCHED = "_predictor", "_fingerprints"  # in the model's __dict__, and never pickled
_FEW_VALUES = 4096


class Editable:
    """Keeps its array in the model's ``__dict__``, under its own name. One that a fit has put
    there in a narrower type is widened when it is first asked for."""

    def __init__(self, dtype: type) -> None:
        self._dtype = dtype

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        state, name = model.__dict__, self._name
        if name not in state:
            raise AttributeError(f"{type(model).__name__!r} object has no attribute {name!r}")
        if state[name].dtype != self._dtype:
            state[name] = state[name].astype(self._dtype)
        if name not in state.get(WATCHED, ()):
            watch(state, name)
        return state[name]

    def __set__(self, model: Any, value: Any) -> None:
        state = vars(model)
        if issparse(value):
            value = canonical(value if value.format == "csr" else csr_matrix(value))
            state[self._name] = value.astype(self._dtype, copy=False)
        else:
            state[self._name] = np.array(value, self._dtype, copy=None, ndmin=1)
        state.pop(PREPARED, None)
        watch(state, self._name)

    def __delete__(self, model: Any) -> None:
        del vars(model)[self._name]
        vars(model).pop(PREPARED, None)
        vars(model).get(WATCHED, {}).pop(self._name, None)


def watch(state: dict[str, Any], name: str) -> None:
    watched = state.setdefault(WATCHED, {})
    if name not in watched:
        watched[name] = fingerprint(state[name]) if PREPARED in state else None


def fingerprints(state: dict[str, Any]) -> dict[str, Any]:
    """Take the fingerprint of each watched array as it is now."""
    return {name: fingerprint(state[name]) for name in list(state.get(WATCHED, ()))}


def fingerprint(array: Any) -> Any:
    """A large matrix is projected on one direction, which takes less time than a checksum."""
    if issparse(array):
        parts = array.data, array.indices, array.indptr
        return array.shape, *(fingerprint(each) for each in parts)
    if array.size > _FEW_VALUES and array.dtype.kind == "f":
        array = array.reshape(-1, array.shape[-1])
        rows = array if len(array) > array.shape[1] else array.T
        with np.errstate(all="ignore"):
            return array.shape, (_direction(len(rows)) @ rows).tobytes()
    return array.shape, array.tobytes()


@lru_cache(maxsize=4)
def _direction(size: int) -> Array:
    return np.random.default_rng(0).uniform(1, 2, size)
