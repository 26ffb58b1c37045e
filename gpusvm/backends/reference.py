"""Each step of a round in plain float64 NumPy.

The compiled loops and the CUDA kernels are tested against this, and plain/ runs on it.
"""

from collections.abc import Callable
from itertools import cycle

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
    MATERN_REACH,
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
        return of_distances(kernel, _distances(kernel.term, A, B))
    sums = A @ B.T if kernel.term == PRODUCT else _summed(np.minimum, A, B)
    return of_sums(kernel, sums, *(np.sum(each**kernel.norm_power, axis=1) for each in (A, B)))


def of_distances(kernel: Kernel, distances: Array) -> Array:
    """The values of a radial kernel."""
    if kernel.formula == RBF:
        return np.exp(-kernel.gamma * distances)
    order = 3 if kernel.kind == MATERN32 else 5
    r = np.sqrt(np.minimum(order * kernel.gamma * distances, MATERN_REACH))
    return (1 + r + (0 if kernel.kind == MATERN32 else r**2 / 3)) * np.exp(-r)


def of_sums(kernel: Kernel, sums: Array, own: Array, other: Array) -> Array:
    """The values of any other, from its sums of terms and the norms of the rows and the columns."""
    if kernel.formula == LINEAR:
        return sums
    if kernel.formula in (POLY, SIGMOID):
        argument = kernel.gamma * sums + kernel.coef0
        return argument**kernel.degree if kernel.kind == POLY else np.tanh(argument)
    if kernel.formula == COSINE:  # a length that has overflowed gives NaN: its direction matters
        lengths = np.outer(np.sqrt(own + (own - own)), np.sqrt(other))
        return np.divide(sums, lengths, out=np.zeros_like(sums), where=lengths != 0)
    either = own[:, None] + other - sums
    values = np.divide(sums, either, out=np.ones_like(sums), where=either > 0)
    return np.where(np.isfinite(either), values, 0)  # a far-off row has overflowed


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
    stripes = np.arange(-(-len(active) // segments))[:, None]
    rotations = (stripes + seed) * 2654435761 % 2**32 >> 16
    positions = stripes * segments + (np.arange(segments) - rotations) % segments
    striped = active.take(positions, mode="clip")  # a segment in each column
    eligible = (positions < len(active)) & ~np.isin(striped, held)
    rising, falling = _candidates(state, striped, state.f[striped])
    nominees = []
    for group in range(n_groups):
        keys = np.where(
            eligible & (state.batch.group[striped] == group), [rising, -falling], np.inf
        )
        pairs = np.take_along_axis(striped, keys.argmin(axis=1), axis=0)
        wanted = keys.min(axis=1) < np.inf
        wanted[1] &= ~wanted[0] | (pairs[1] != pairs[0])
        nominees.append(pairs.T[wanted.T])
    return np.concatenate(nominees).astype(int)


def solve(state: State, members: Array, block: Array, stop: float, max_steps: int) -> int:
    """Second-order SMO on the members' β, groups taking turns. Returns the steps taken."""
    # Reversed, so that ties go to the highest index.
    batch, members, block = state.batch, members[::-1], block[::-1, ::-1]
    gradient, diagonal, group = (
        state.f[members],
        block.diagonal().astype(float),
        batch.group[members],
    )
    beta, lower, upper = (each[members] for each in (state.beta, batch.lower, batch.upper))
    # Adding a barrier rules out the variables that are of another group or cannot move that way.
    mine = group == np.arange(batch.n_groups)[:, None]
    rise_barriers = np.where(mine & (beta < upper), 0, np.inf)
    fall_barriers = np.where(mine & (beta > lower), 0, -np.inf)
    steps = settled = 0
    for turn in cycle(range(batch.n_groups)):
        if steps >= max_steps or settled == batch.n_groups:
            break
        rising = gradient + rise_barriers[turn]
        i = rising.argmin()
        rise = np.maximum(gradient + fall_barriers[turn] - rising[i], 0)
        if not rise.max() > stop:
            settled += 1
            continue
        with_i = block[i].astype(float)
        curvature = np.maximum(diagonal + diagonal[i] - 2 * with_i, LEAST_CURVATURE)
        j = (rise * rise / curvature).argmax()
        room_up, room_down = upper[i] - beta[i], beta[j] - lower[j]
        step = min(rise[j] / curvature[j], room_up, room_down)
        beta[i] = upper[i] if step == room_up else beta[i] + step
        beta[j] = lower[j] if step == room_down else beta[j] - step
        for k in (i, j):
            rise_barriers[turn, k] = 0 if beta[k] < upper[k] else np.inf
            fall_barriers[turn, k] = 0 if beta[k] > lower[k] else -np.inf
        gradient += step * (with_i - block[j])
        steps, settled = steps + 1, 0
    state.beta[members] = beta
    return steps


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
    """The fraction to take of several blocks' Δβ, which moves their f by ``change``.

    Each block has kept its own sum, so any fraction is feasible. This one cannot raise the
    objective.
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
    """Return a function from each problem's A and B to (problems, 6): Platt's loss, its derivatives
    by A and B, and its second derivatives by AA, AB and BB.
    """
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
    """Return, for each row at unit cost: β, whether the loss curves there, the true loss, and the
    gap.
    """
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
    inside = np.clip(residual, -loss.epsilon, loss.epsilon)  # so that a huge target's terms cancel
    gap = (excess - beta * (residual - inside)) + (loss.epsilon * np.abs(beta) - beta * inside)
    return beta, curved, excess, gap
