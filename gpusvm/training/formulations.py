"""Each kind of model, as the general QP of core/problem.py.

``weights`` are those of the rows. A row of weight zero gets a variable that cannot move.
"""

from dataclasses import replace

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.problem import Batch, State


def c_classification(offsets: Array, rows: Array, signs: Array, weights: Array, C: float) -> Batch:
    """β = y·α with 0 ≤ α ≤ C · weight, t = y and Σβ = 0."""
    return _signed(offsets, rows, signs, signs, _costs(C, weights))


def nu_classification(
    offsets: Array, rows: Array, signs: Array, weights: Array, nu: float
) -> Batch:
    """β = y·α with 0 ≤ α ≤ weight, t = 0, and Σα = ν · Σweight / 2 within each class."""
    totals = np.add.reduceat(
        np.column_stack([weights * (signs > 0), weights * (signs < 0)]), offsets[:-1]
    )
    # A fold may leave a class too light for a ν that suits the whole.
    each_class = np.minimum(nu * totals.sum(axis=1) / 2, totals.min(axis=1))
    return _signed(
        offsets, rows, signs, np.zeros(len(rows)), weights, np.outer(each_class, [1, -1])
    )


def epsilon_regression(rows: Array, y: Array, weights: Array, C: float, epsilon: float) -> Batch:
    """A row has β in [0, C] with t = y - ε, and β in [-C, 0] with t = y + ε; Σβ = 0."""
    offsets, twice, signs = _both_sides(rows)
    return _signed(
        offsets, twice, signs, np.tile(y, 2) - signs * epsilon, np.tile(_costs(C, weights), 2)
    )


def nu_regression(rows: Array, y: Array, weights: Array, C: float, nu: float) -> Batch:
    """ν-regression has the variables of ε-regression with t = y, and each side's sum fixed at ±C ·
    ν · Σweight / 2.
    """
    sums = np.array([[1.0, -1.0]]) * C * nu * weights.sum() / 2
    return _signed(*_both_sides(rows), np.tile(y, 2), np.tile(C * weights, 2), sums)


def one_class(rows: Array, weights: Array, nu: float) -> Batch:
    """0 ≤ β ≤ weight, t = 0 and Σβ = ν · Σweight."""
    n = len(rows)
    return _signed(
        np.array([0, n]), rows, np.ones(n), np.zeros(n), weights, np.array([[nu * weights.sum()]])
    )


def margins(state: State, gaps: Array) -> tuple[Array, Array]:
    """What a ν-classifier's β is divided by to put its margins at ±1, and the gaps on that scale.

    A margin within the gap, or within rounding, is not known to be there: its gap counts as 1.
    An indefinite kernel can make it negative.
    """
    positive, negative = state.thresholds().T
    margin = (positive - negative) / 2
    floor = np.maximum(gaps, 1e-15 * (np.abs(positive) + np.abs(negative)) + 1e-100)
    known = np.abs(margin) > floor
    margin = np.where(known, margin, floor)
    return margin, np.where(known, gaps / np.abs(margin), 1.0)


def _costs(C: float, weights: Array) -> Array:
    return C * weights if np.isfinite(C) else np.where(weights > 0, C, 0.0)


def _both_sides(rows: Array) -> tuple[Array, Array, Array]:
    return np.array([0, 2 * len(rows)]), np.tile(rows, 2), np.repeat([1.0, -1.0], len(rows))


def _signed(
    offsets: Array,
    rows: Array,
    signs: Array,
    target: Array,
    sizes: Array,
    sums: Array | None = None,
) -> Batch:
    """Variables between zero and ``signs · sizes``. With two sums, a group for each sign."""
    bounds, zero = signs * sizes, np.zeros(len(rows))
    n_groups = 1 if sums is None else sums.shape[1]
    group = (signs < 0).view(np.int8) if n_groups == 2 else np.zeros(len(rows), np.int8)
    lower, upper = np.minimum(bounds, 0.0), np.maximum(bounds, 0.0, out=bounds)
    batch = Batch(offsets, rows, target, lower, upper, zero, group, n_groups)
    return batch if sums is None else replace(batch, start=batch.with_sums(zero, sums))
