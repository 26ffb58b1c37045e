"""When float32 kernel values will do, and how their error is kept out of the result."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from gpusvm.backends.protocol import KernelMatrix, Product
from gpusvm.core.arrays import Array, nonzero, spread
from gpusvm.core.kernel import COSINE, LINEAR, POLY, TANIMOTO, Kernel
from gpusvm.core.neighbourhoods import FLOORS
from gpusvm.core.problem import State
from gpusvm.solver.rounding import Rounding

_EPSILON = float(np.finfo(np.float32).eps)
_FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
_WORST_VALUE_ERROR = 1e-3  # past this, a float32 solution is not even a useful start
_SAFE_RANGE = (1e-15, 1e15)  # squares of these are still normal float32 numbers
_PROBES = 16  # of each sort
_MOST_HEAVY = 64
ERROR_SAFETY = 4  # the worst error is taken to be at most this many times the worst one sampled


def float32_suits(kernel: Kernel, largest_norm: float) -> bool:
    """Whether float32 values neither leave their range nor are swamped by rounding."""
    least, most = _SAFE_RANGE
    if not least < largest_norm < most or kernel.gamma > most:
        return False
    if kernel.formula in (TANIMOTO, COSINE):
        return True
    if kernel.formula == LINEAR:
        return largest_norm * _EPSILON < _WORST_VALUE_ERROR
    argument = kernel.gamma * largest_norm + abs(kernel.coef0)
    if kernel.kind == POLY:
        return argument < (_WORST_VALUE_ERROR / _EPSILON) ** (1 / max(kernel.degree, 1))
    return argument * _EPSILON < _WORST_VALUE_ERROR


def recompute(matrix: KernelMatrix, state: State, variables: Array) -> Array:
    """Make f exact for these variables, which ascend. Returns the size of each one's change."""
    batch, support = state.batch, nonzero(state.beta)
    rows, columns, weights = batch.rows[variables], batch.rows[support], state.beta[support]
    down, along = (np.searchsorted(each, batch.offsets).tolist() for each in (variables, support))
    products = [
        Product(rows[top:bottom], columns[left:right], weights[left:right])
        for (top, bottom), (left, right) in zip(pairwise(down), pairwise(along), strict=True)
        if top < bottom
    ]
    if not products:
        return np.empty(0)
    exact = np.concatenate(matrix.multiply(products)) - batch.target[variables]
    changes = np.abs(exact - state.f[variables])
    state.f[variables] = exact
    return changes


def heaviest(values: Array, count: int) -> Array:
    """The places of the greatest values, in no order."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.argpartition(values, -count)[-count:]


def rounding_bounds(state: State, value_bound: float) -> Array:
    """Estimate the most that one float64 sum can put into each problem's f."""
    batch = state.batch
    totals = np.concatenate(
        [
            np.add.reduceat(np.abs(state.beta[span]), batch.offsets[some] - span.start)
            for some, span in batch.stretches
        ]
    )
    return _FLOAT64_EPSILON * value_bound * totals


def float64_noise(
    matrix: KernelMatrix, state: State, value_bound: float, tolerances: Array
) -> Array:
    """How far rounding alone moves each problem's f, where that could come near the tolerance.

    It is measured, by summing a sample of f a second time, backwards and with other last digits.
    The most that skipping far values can leave out of a sum is always included.
    """
    batch, bounds = state.batch, rounding_bounds(state, value_bound)
    noise = np.fmin(bounds, 1e300) * (FLOORS[np.float64] / _FLOAT64_EPSILON)
    for problem in np.flatnonzero((bounds > tolerances / 4) & (bounds < np.inf)).tolist():
        span = batch.span(problem)
        beta, rows = state.beta[span], batch.rows[span]
        support, free = (
            np.flatnonzero(beta),
            np.flatnonzero((batch.lower[span] < beta) & (beta < batch.upper[span])),
        )
        probes = rows[
            np.append(free[spread(len(free), 2 * _PROBES)], support[spread(len(support), _PROBES)])
        ]
        other = 3 * beta[support[::-1]]
        nudged = spread(len(other), len(other) // 2)
        other[nudged] = np.nextafter(other[nudged], 0)
        first, second = matrix.multiply(
            [
                Product(probes, rows[support], beta[support]),
                Product(probes, rows[support[::-1]], other),
            ]
        )
        noise[problem] += (np.abs(first - second / 3) + _FLOAT64_EPSILON * np.abs(first)).max()
    return noise


class ErrorCheck:
    """Makes the gap exact by recomputing f in float64 wherever its error could set the gap.

    A variable's error is taken to be within its row's factor times the greater of two figures for
    its problem: the bound of rounding.py, and a multiple of the worst error that is measured.
    """

    def __init__(
        self, matrix: KernelMatrix, state: State, rounding: Rounding, norms: Array | None
    ) -> None:
        self._matrix, self._state, self._rounding, self._norms = matrix, state, rounding, norms
        self._bounds = np.zeros(len(state.batch))  # never lowered: most of f keeps its error
        self._measured = np.zeros(len(state.batch))  # with a margin for what a sample misses
        self._heavy = np.empty(0, int)  # the variables that make up most of a bound

    @cached_property
    def _row_factors(self) -> Array | None:
        """Each variable's factor on the error bound.

        It is None if all are 1, or if the norms are unknown.
        """
        if self._norms is None or self._rounding.fades or np.isinf(self._norms).all():
            return None
        factors = np.clip(self._rounding.row_factors(self._norms), 1e-100, 1e100)
        return factors[self._state.batch.rows]

    def allow_for_float32(self, solved: Array) -> None:
        """Raise the bounds of the problems in this mask, whose f has come from float32 values."""
        assert self._norms is not None
        batch, support = self._state.batch, nonzero(self._state.beta)
        factors = self._rounding.vector_factors(self._norms[batch.rows[support]])
        squares = np.square(self._state.beta[support] * factors)
        problems = self._state.batch.problems_of(support)
        totals = np.bincount(problems, squares, len(batch))
        self._bounds = np.fmax(self._bounds, np.sqrt(totals) * solved)
        self._heavy = support[squares * _MOST_HEAVY > totals[problems]]

    def correct(self, unsure: Array, slack: Array) -> None:
        """Make the gap exact for the problems in this mask.

        Even at its bound, no other f can then lie more than the problem's ``slack`` past an end of
        the gap.
        """
        unchecked = np.repeat(unsure, self._state.batch.sizes)
        self._measure(np.unique(self._probes(unsure)))
        # Among many problems, some would meet an error that their own few probes gave no sign of.
        if (bounded := unsure & (self._bounds > 0) & (self._bounds < np.inf)).any():
            bounds, measured = self._bounds[bounded], self._measured[bounded]
            self._measured[bounded] = np.fmax(measured, min((measured / bounds).max(), 1) * bounds)
        while unsure.any():
            variables = np.flatnonzero(self._doubtful(unsure, slack) & unchecked)
            unchecked[variables] = False
            unsure = self._measure(variables)
            if self._row_factors is not None:  # the extremes were perhaps on rows far longer
                unsure[self._state.batch.problems_of(variables)] = True

    def in_doubt(self, unsure: Array, allowed: Array) -> Array:
        """Return a mask of the unsure problems whose gap may be off by more than is allowed."""
        worst = (self._bounds * unsure).argmax()
        self._measure(np.unique(self._probes(np.arange(len(unsure)) == worst)))
        errors = np.maximum(self._bounds, self._measured)
        if self._bounds[worst]:  # if errors add up in one problem, they do in the others
            errors = self._bounds * (errors[worst] / self._bounds[worst])
        longest = 1.0 if self._row_factors is None else self._row_factors.max()
        return unsure & ~(errors * longest < allowed)

    def _measure(self, variables: Array) -> Array:
        """Recompute them. Returns a mask of the problems whose errors were a surprise."""
        changes, problems = (
            recompute(self._matrix, self._state, variables),
            self._state.batch.problems_of(variables),
        )
        np.fmax.at(self._state.errors, problems, changes)
        if self._row_factors is not None:
            changes /= self._row_factors[variables]
        found = np.zeros(len(self._bounds))
        np.fmax.at(found, problems, changes)
        raised = ERROR_SAFETY / 2 * found > self._measured
        self._measured[raised] = ERROR_SAFETY * found[raised]
        return raised

    def _probes(self, chosen: Array) -> Array:
        """The heavy variables of each chosen problem, and some from all over it."""
        batch, fractions = self._state.batch, np.arange(_PROBES) * 0.618034 % 1
        even = batch.offsets[:-1][chosen, None] + batch.sizes[chosen, None] * fractions
        return np.append(
            even.astype(int), self._heavy[chosen[self._state.batch.problems_of(self._heavy)]]
        )

    def _doubtful(self, unsure: Array, slack: Array) -> Array:
        """A mask of the variables that an error in their own f or an extreme one could hide."""
        state, batch = self._state, self._state.batch
        low, high = state.extremes()
        margins, bounds = (
            np.where(unsure, each, -np.inf) for each in (2 * self._measured, self._bounds)
        )
        doubtful = np.empty(len(state.f), np.bool_)
        with np.errstate(invalid="ignore"):
            for some, span in batch.stretches:
                if self._row_factors is None:
                    own = np.repeat(np.maximum(margins, bounds - slack)[some], batch.sizes[some])
                else:
                    own, bound, spare = (
                        np.repeat(each[some], batch.sizes[some])
                        for each in (margins, bounds, slack)
                    )
                    factors = self._row_factors[span]
                    own = np.maximum(own * factors, bound * factors - spare)
                beta, f = state.beta[span], state.f[span]
                may_be_low = (beta < batch.upper[span]) & (
                    f <= batch.by_variable(low, some, span) + own
                )
                may_be_high = (beta > batch.lower[span]) & (
                    f >= batch.by_variable(high, some, span) - own
                )
                doubtful[span] = may_be_low | may_be_high
        return doubtful
