"""What LIBSVM's ``-b 1`` means for regression and for novelty detection."""

import numpy as np

from gpusvm.core.arrays import Array

_BINS_A_SIDE = 5


def laplace_scale(errors: Array) -> float:
    """The mean magnitude of held-out errors, without those past five standard deviations."""
    sizes = np.abs(errors)
    return float(sizes[sizes <= 5 * np.sqrt(2) * sizes.mean()].mean())


def density_marks(values: Array) -> Array:
    """The middles of ten bins of the training rows' decision values, five on each side of zero.

    Empty if either side has fewer than five rows.
    """
    ordered, steps = np.sort(values), np.arange(_BINS_A_SIDE)
    below, above = np.split(ordered, [np.searchsorted(ordered, 0)])
    if min(len(below), len(above)) < _BINS_A_SIDE:
        return np.empty(0)
    edges = np.r_[
        below[steps * len(below) // _BINS_A_SIDE],
        0,
        above[(steps + 1) * len(above) // _BINS_A_SIDE - 1],
    ]
    return (edges[:-1] + edges[1:]) / 2


def inlier_probability(values: Array, marks: Array) -> Array:
    """A tenth for each mark that a value has reached, but never quite 0 or 1."""
    return np.clip(np.searchsorted(marks, values, "right") / len(marks), 0.001, 0.999)
