"""Each kind of model, as the general QP of core/problem.py."""

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.problem import Batch


def c_classification(offsets: Array, rows: Array, signs: Array, costs: Array) -> Batch:
    """β = y·α with 0 ≤ α ≤ cost, t = y and Σβ = 0."""
    bounds = signs * costs
    return Batch(
        offsets=offsets,
        rows=rows,
        target=signs,
        lower=np.minimum(bounds, 0.0),
        upper=np.maximum(bounds, 0.0),
        start=np.zeros(len(rows)),
        group=np.zeros(len(rows), np.int8),
    )
