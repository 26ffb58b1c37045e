"""The version of pickled models. Their state holds only parameters, arrays and plain values."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

FORMAT_VERSION = 2


class Versioned(BaseEstimator):
    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(f"This model has format {version}, from a later gpusvm. Upgrade it.")
        if version < 2:
            _from_format_1(state, self._get_param_names())
        super().__setstate__(state)


def _from_format_1(state: dict[str, Any], parameters: list[str]) -> None:
    state.update({name: False for name in ("warm_start", "history") if name in parameters})
    if "_fitted_kernel" in state:
        state["_objectives"] = np.full(len(state["intercept_"]), np.nan)
