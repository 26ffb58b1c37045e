"""When float32 kernel values will do, and how their error is kept out of the result."""

import numpy as np

from gpusvm.backends.protocol import KernelMatrix, Product
from gpusvm.core.arrays import Array, spread
from gpusvm.core.kernel import LINEAR, POLY, PRECOMPUTED, TANIMOTO, Kernel
from gpusvm.core.problem import State

_EPSILON = float(np.finfo(np.float32).eps)
_FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
_WORST_VALUE_ERROR = 1e-3  # past this, a float32 solution is not even a useful start
_SAFE_RANGE = (1e-15, 1e15)  # squares of these are still normal float32 numbers
_PROBES = 16  # of each sort
ERROR_SAFETY = 4  # the worst error is taken to be at most this many times the worst one sampled


def float32_suits(kernel: Kernel, largest_norm: float) -> bool:
    """Whether float32 values neither leave their range nor are swamped by rounding."""
    least, most = _SAFE_RANGE
    if not least < largest_norm < most or kernel.gamma > most:
        return False
    if kernel.kind == TANIMOTO:
        return True
    if kernel.kind in (LINEAR, PRECOMPUTED):
        return largest_norm * _EPSILON < _WORST_VALUE_ERROR
    argument = kernel.gamma * largest_norm + abs(kernel.coef0)
    if kernel.kind == POLY:
        return argument < (_WORST_VALUE_ERROR / _EPSILON) ** (1 / max(kernel.degree, 1))
    return argument * _EPSILON < _WORST_VALUE_ERROR


def recompute(matrix: KernelMatrix, state: State, problems: Array, variables: list[Array]) -> Array:
    """Make f exact for the given variables of each problem; return each one's largest change."""
    batch = state.batch
    products = []
    for problem, chosen in zip(problems, variables, strict=True):
        span = batch.span(problem)
        support = span.start + np.flatnonzero(state.beta[span])
        products.append(Product(batch.rows[chosen], batch.rows[support], state.beta[support]))
    changes = np.empty(len(problems))
    for k, (chosen, product) in enumerate(zip(variables, matrix.multiply(products), strict=True)):
        exact = product - batch.target[chosen]
        changes[k] = np.abs(exact - state.f[chosen]).max(initial=0.0)
        state.f[chosen] = exact
    return changes


def rounding_bounds(state: State, value_bound: float) -> Array:
    """About the most that one float64 sum can put into each problem's f."""
    totals = np.add.reduceat(np.abs(state.beta), state.batch.offsets[:-1])
    return _FLOAT64_EPSILON * value_bound * totals


def float64_noise(
    matrix: KernelMatrix, state: State, value_bound: float, tolerances: Array
) -> Array:
    """How far rounding alone moves each problem's f; zero where it is far below the tolerance.

    It is measured, by summing a sample of f a second time, backwards and with other last digits.
    """
    batch, noise = state.batch, np.zeros(len(state.batch))
    bounds = rounding_bounds(state, value_bound)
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
        noise[problem] = (np.abs(first - second / 3) + _FLOAT64_EPSILON * np.abs(first)).max()
    return noise


class ErrorCheck:
    """Makes the gap exact by recomputing f in float64 wherever its error could set the gap."""

    def __init__(self, matrix: KernelMatrix, state: State, norms: Array | None) -> None:
        self._matrix, self._state, self._norms = matrix, state, norms
        self._errors = state.errors  # never lowered: most of f keeps its error

    def correct(self, problems: Array) -> None:
        self._recompute(problems, [self._probes(problem) for problem in problems])
        unchecked = np.ones(len(self._state.f), np.bool_)
        while len(problems):
            low, high = self._state.extremes()
            doubtful = [self._doubtful(p, low[p], high[p], unchecked) for p in problems]
            for chosen in doubtful:
                unchecked[chosen] = False
            assumed = self._errors[problems]
            self._recompute(problems, doubtful)
            problems = problems[self._errors[problems] > ERROR_SAFETY / 2 * assumed]

    def in_doubt(self, unsure: Array, allowed: Array) -> Array:
        """Those whose gap may be off by more than is allowed, judging by the one with most β."""
        state = self._state
        lengths = np.sqrt(np.add.reduceat(state.beta**2, state.batch.offsets[:-1])) * unsure
        worst = int(lengths.argmax())
        self._recompute(np.array([worst]), [self._probes(worst)])
        expected = self._errors[worst] * lengths / (lengths[worst] or 1.0)
        self._errors[:] = np.fmax(self._errors, expected)
        return unsure & ~(2 * ERROR_SAFETY * expected < allowed)

    def _recompute(self, problems: Array, variables: list[Array]) -> None:
        changes = recompute(self._matrix, self._state, problems, variables)
        self._errors[problems] = np.fmax(self._errors[problems], changes)

    def _probes(self, problem: int) -> Array:
        """Some of all variables, some support vectors, and those most prone to error."""
        span = self._state.batch.span(problem)
        weight = np.abs(self._state.beta[span])
        support = np.flatnonzero(weight)
        picks = [spread(len(weight), _PROBES), support[spread(len(support), _PROBES)]]
        if self._norms is not None:
            norms = self._norms[self._state.batch.rows[span]]
            picks += [_top(norms), support[_top(norms[support] * weight[support])]]
        return span.start + np.unique(np.concatenate(picks))

    def _doubtful(self, problem: int, low: Array, high: Array, unchecked: Array) -> Array:
        state, batch = self._state, self._state.batch
        span = batch.span(problem)
        beta, f, group = state.beta[span], state.f[span], batch.group[span]
        margin = 2 * ERROR_SAFETY * self._errors[problem]
        may_be_low = (beta < batch.upper[span]) & (f <= (low + margin)[group])
        may_be_high = (beta > batch.lower[span]) & (f >= (high - margin)[group])
        return span.start + np.flatnonzero((may_be_low | may_be_high) & unchecked[span])


def _top(values: Array) -> Array:
    if len(values) <= _PROBES:
        return np.arange(len(values))
    return np.argpartition(values, -_PROBES)[-_PROBES:]
