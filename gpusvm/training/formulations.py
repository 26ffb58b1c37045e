"""Each kind of model, as the general QP of core/problem.py.

``weights`` are those of the rows. A row of weight zero gets a variable that cannot move.
"""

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
    """The same variables with t = y, and each side's sum fixed at ±C · ν · Σweight / 2."""
    sums = np.array([[1.0, -1.0]]) * C * nu * weights.sum() / 2
    return _signed(*_both_sides(rows), np.tile(y, 2), np.tile(C * weights, 2), sums)


def one_class(rows: Array, weights: Array, nu: float) -> Batch:
    """0 ≤ β ≤ weight, t = 0 and Σβ = ν · Σweight."""
    n = len(rows)
    return _signed(
        np.array([0, n]), rows, np.ones(n), np.zeros(n), weights, np.array([[nu * weights.sum()]])
    )


def margins(state: State, gaps: Array) -> Array:
    """What a ν-classifier's β is divided by, so that its margins lie at ±1.

    The gap is a floor: a margin below it is not yet known to be there at all.
    """
    thresholds = state.thresholds()
    return np.maximum(np.maximum((thresholds[:, 0] - thresholds[:, 1]) / 2, gaps), 1e-150)


def with_sums(batch: Batch, beta: Array, sums: Array) -> Array:
    """β moved within its bounds to have the given (problems, groups) sums.

    Each variable in turn moves as far as it can, so that few of them change. Where the sums allow
    it, only variables that move towards zero are used.
    """
    beta = beta.copy()
    for group in range(batch.n_groups):
        mine = batch.group == group
        for outwards in (False, True):
            missing = sums[:, group] - np.add.reduceat(beta * mine, batch.offsets[:-1])
            missing[np.abs(missing) < 1e-12 * np.add.reduceat(np.abs(beta), batch.offsets[:-1])] = 0
            if not missing.any():
                break
            movers = np.flatnonzero(mine if outwards else mine & (beta != 0))
            edges = np.searchsorted(movers, batch.offsets)
            wanted, now = np.repeat(missing, np.diff(edges)), beta[movers]
            bound = np.where(wanted > 0, batch.upper[movers], batch.lower[movers])
            if not outwards:
                bound = np.where(wanted * now < 0, 0.0, now)
            room = np.minimum(np.abs(bound - now), np.abs(wanted))
            earlier = np.append(0, np.cumsum(room))
            earlier = earlier[:-1] - np.repeat(earlier[edges[:-1]], np.diff(edges))
            move = np.clip(np.abs(wanted) - earlier, 0, room)
            move[move < 1e-12 * np.abs(wanted)] = 0  # rounding must not make support vectors
            whole_way = (move > 0) & (move >= np.abs(bound - now) * (1 - 1e-12))
            beta[movers] = np.where(whole_way, bound, now + np.sign(wanted) * move)
    return beta


def _costs(C: float, weights: Array) -> Array:
    return np.where(weights > 0, C, 0.0) * weights  # C may be infinite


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
    group = ((signs < 0) & (n_groups == 2)).astype(np.int8)
    lower, upper = np.minimum(bounds, 0.0), np.maximum(bounds, 0.0)
    batch = Batch(offsets, rows, target, lower, upper, zero, group, n_groups)
    if sums is not None:
        batch.start[:] = with_sums(batch, zero, sums)
    return batch
