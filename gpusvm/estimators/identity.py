"""What makes two fits the same problem, so that one may resume from the other's checkpoint."""

from numbers import Real
from typing import Any

import joblib
import numpy as np

from gpusvm.core.arrays import Array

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
