"""Each step of a round in plain float64 NumPy. Both backends are tested against this."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from gpusvm.backends.locality import Sweep
from gpusvm.backends.protocol import BANDS, FIRST_MARGIN, LEAST_CURVATURE, LEAST_WHOLE_STEP
from gpusvm.core.arrays import Array
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import (
    COSINE,
    HARMONIC,
    LINEAR,
    MATERN32,
    POLY,
    PRODUCT,
    RBF,
    SIGMOID,
    Kernel,
)
from gpusvm.core.loss import Loss
from gpusvm.core.problem import State


def gram(kernel: Kernel, A: Array, B: Array) -> Array:
    A, B = A.astype(np.float64), B.astype(np.float64)
    if kernel.is_radial:
        distance = kernel.gamma * _distances(kernel.term, A, B)
        if kernel.formula == RBF:
            return np.exp(-distance)
        r = np.sqrt((3 if kernel.kind == MATERN32 else 5) * distance)
        return (1 + r + (0 if kernel.kind == MATERN32 else r**2 / 3)) * np.exp(-r)
    sums = A @ B.T if kernel.term == PRODUCT else _summed(np.minimum, A, B)
    if kernel.formula == LINEAR:
        return sums
    if kernel.formula in (POLY, SIGMOID):
        argument = kernel.gamma * sums + kernel.coef0
        return argument**kernel.degree if kernel.kind == POLY else np.tanh(argument)
    own, other = (np.sum(each**kernel.norm_power, axis=1) for each in (A, B))
    if kernel.formula == COSINE:
        lengths = np.outer(np.sqrt(own), np.sqrt(other))
        return np.divide(sums, lengths, out=np.zeros_like(sums), where=lengths > 0)
    either = own[:, None] + other - sums
    return np.divide(sums, either, out=np.ones_like(sums), where=either > 0)


def _distances(term: int, A: Array, B: Array) -> Array:
    if term == HARMONIC:
        return _summed(lambda x, y: (x - y) ** 2 / np.where(x + y > 0, x + y, 1), A, B)
    return cdist(A, B, "sqeuclidean" if term == PRODUCT else "cityblock")


def _summed(term: Callable[[Array, Array], Array], A: Array, B: Array) -> Array:
    return np.array([term(row, B).sum(axis=1) for row in A]).reshape(len(A), len(B))


def _candidates(state: State, variables: Array, f: Array) -> tuple[Array, Array]:
    """f where a variable can rise, else +inf; and f where it can fall, else -inf."""
    beta, batch = state.beta[variables], state.batch
    rising = np.where(beta < batch.upper[variables], f, np.inf)
    return rising, np.where(beta > batch.lower[variables], f, -np.inf)


def select(state: State, active: Array, held: Array, q: int, seed: int) -> Array:
    """The new half of a working set: the worst pair, not already held, of each segment."""
    n_groups = state.batch.n_groups
    segments = q // 4 // n_groups
    stripe, place = np.divmod(np.arange(len(active)), segments)
    segment = (place + ((stripe + seed) * 2654435761 % 2**32 >> 16)) % segments
    segment += state.batch.group[active].astype(int) * segments
    nominees: list[int] = []
    for each in range(n_groups * segments):
        free = active[(segment == each) & ~np.isin(active, held)]
        rising, falling = _candidates(state, free, state.f[free])
        picks = [free[key.argmin()] for key in (rising, -falling) if np.isfinite(key).any()]
        nominees += dict.fromkeys(picks)
    return np.array(nominees, dtype=int)


def solve(state: State, members: Array, block: Array, stop: float, max_steps: int) -> int:
    """Second-order SMO on the members' β, groups taking turns. Returns the steps taken."""
    batch, beta, gradient = state.batch, state.beta, state.f[members]
    steps = settled = turn = 0
    while steps < max_steps and settled < batch.n_groups:
        mine = batch.group[members] == turn
        turn = (turn + 1) % batch.n_groups
        rising, falling = _candidates(state, members, gradient)
        rising, falling = np.where(mine, rising, np.inf), np.where(mine, falling, -np.inf)
        i = _last_argmax(-rising)
        rise = np.maximum(falling - rising[i], 0)
        if rise.max() <= stop:
            settled += 1
            continue
        curvature = np.maximum(block.diagonal() + block[i, i] - 2 * block[i], LEAST_CURVATURE)
        j = _last_argmax(rise**2 / curvature)
        up, down = members[i], members[j]
        room_up, room_down = batch.upper[up] - beta[up], beta[down] - batch.lower[down]
        step = min(rise[j] / curvature[j], room_up, room_down)
        beta[up] = batch.upper[up] if step == room_up else beta[up] + step
        beta[down] = batch.lower[down] if step == room_down else beta[down] - step
        gradient += step * (block[i] - block[j])
        steps, settled = steps + 1, 0
    return steps


def _last_argmax(values: Array) -> int:
    return len(values) - 1 - int(values[::-1].argmax())


def update(
    state: State, kernel: Kernel, X: Array, targets: Array, changed: Array, delta: Array
) -> None:
    rows = state.batch.rows
    state.f[targets] += gram(kernel, X[rows[targets]], X[rows[changed]]) @ delta


def sweep_blocks(state: State, active: Array, places: Array, sweep: Sweep) -> list[Array]:
    """The members of each block of one round. ``places`` has each data row's place in the tour."""
    toured = active[np.argsort(places[state.batch.rows[active]], kind="stable")]
    stretches = [toured[start:stop] for start, stop in sweep.edges(len(active))]
    return [
        each if len(each) <= sweep.q else select(state, each, each[:0], 2 * sweep.q, sweep.tour)
        for each in stretches
    ]


def join(f: Array, delta: Array, change: Array) -> float:
    """The share to take of several blocks' Δβ, which moves their f by ``change``.

    Each block has kept its own sum, so any share is feasible. This one cannot raise the objective.
    """
    slope, curvature = delta @ f, delta @ change
    too_far = curvature > 0 and -slope < LEAST_WHOLE_STEP * curvature
    return max(-slope / curvature, 0.0) if too_far else 1.0


def cells(X: Array, landmarks: Array) -> tuple[Array, Array]:
    """Each row's nearest landmark, and the leads of core/neighbourhoods.py."""
    distances = cdist(X, landmarks, "sqeuclidean")
    nearest, leads = distances.argmin(axis=1), np.full((len(landmarks),) * 2, np.inf)
    np.minimum.at(leads, nearest, distances - distances.min(axis=1, keepdims=True))
    return nearest, leads


def report(state: State, active: Array, held: Array) -> tuple[float, Array]:
    """The active variables' gap, and the band of each (BANDS if it is beyond the last)."""
    rising, falling = _candidates(state, active, state.f[active])
    group, groups = state.batch.group[active], range(state.batch.n_groups)
    low = np.array([rising[group == each].min(initial=np.inf) for each in groups])
    high = np.array([falling[group == each].max(initial=-np.inf) for each in groups])
    gap = max(float((high - low).max()), 0.0)
    slack = np.minimum(rising - high[group], low[group] - falling)
    margins = np.append(0, gap * FIRST_MARGIN * 2.0 ** np.arange(BANDS - 1))
    return gap, np.where(np.isin(active, held), 0, np.searchsorted(margins, slack, side="right"))


def evaluate(expansion: Expansion, X: Array) -> Array:
    weights = np.zeros((len(expansion.vectors), expansion.n_outputs))
    weights[expansion.term_vectors, expansion.term_outputs] = expansion.term_weights
    return gram(expansion.kernel, X, expansion.vectors) @ weights + expansion.offsets()


def logistic_pass(
    offsets: Array, values: Array, first: Array, targets: Array
) -> Callable[[Array, Array], Array]:
    """From each problem's A and B to (problems, 6): Platt's loss, its derivatives by A and B, and
    its second derivatives by AA, AB and BB."""
    problem = np.repeat(np.arange(len(targets)), np.diff(offsets))
    target = targets[problem, first.astype(int)]

    def sums_at(A: Array, B: Array) -> Array:
        x = A[problem] * values + B[problem]
        p = expit(-x)
        loss, miss, bend = np.logaddexp(0, x) - (1 - target) * x, target - p, p * (1 - p)
        terms = [loss, miss * values, miss, bend * values**2, bend * values, bend]
        return np.column_stack([np.add.reduceat(each, offsets[:-1]) for each in terms])

    return sums_at


def linear_rows(
    loss: Loss, z: Array, targets: Array, anchors: Array
) -> tuple[Array, Array, Array, Array]:
    """For each row at unit cost: β, whether the loss curves there, the true loss, and the gap."""
    lower = np.where(loss.one_sided & (targets > 0), 0, -1 if loss.kinked else -np.inf)
    upper = np.where(loss.one_sided & (targets < 0), 0, 1 if loss.kinked else np.inf)
    residual = targets - z
    pull = residual + loss.width * anchors
    wanted = np.sign(pull) * np.maximum(np.abs(pull) - loss.epsilon, 0) / loss.width
    beta = np.clip(wanted, lower, upper)
    curved = (lower < wanted) & (wanted < upper) & (np.abs(pull) >= loss.epsilon)
    excess = np.maximum(
        residual * targets if loss.one_sided else np.abs(residual) - loss.epsilon, 0
    )
    if not loss.kinked:
        return beta, curved, excess**2, np.zeros(len(z))
    return beta, curved, excess, excess - beta * residual + loss.epsilon * np.abs(beta)
