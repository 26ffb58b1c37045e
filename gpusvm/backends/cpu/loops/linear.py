"""The compiled loops of linear.py. core/loss.py gives the formula."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cpu.loops.linear_products import add_row, dot_row, prefetch_row
from gpusvm.backends.cpu.loops.points import Points
from gpusvm.backends.protocol import LINE_REDUCTION, LINE_STEPS, LineSearch
from gpusvm.core.arrays import Array
from gpusvm.core.loss import Loss
from gpusvm.runtime.jit import compiled, inlined, reordered


class RowState(NamedTuple):
    """The state of one linear problem. Each array has one number for each data row."""

    targets: Array
    costs: Array
    z: Array  # x·w
    direction: Array  # x·(the search direction)
    anchors: Array
    beta: Array  # at unit cost
    curved: Array  # bool


@inlined
def _response(loss: Loss, target: float, z: float, anchor: float) -> tuple[float, bool]:
    """β at unit cost, and whether the loss curves there."""
    bound = 1.0 if loss.kinked else np.inf
    lower = 0.0 if loss.one_sided & (target > 0) else -bound
    upper = 0.0 if loss.one_sided & (target < 0) else bound
    pull = target - z + loss.width * anchor
    wanted = (pull - min(max(pull, -loss.epsilon), loss.epsilon)) * (1 / loss.width)
    curved = (lower < wanted) & (wanted < upper) & (abs(pull) >= loss.epsilon)
    return min(max(wanted, lower), upper), curved


@reordered
def _slope_sums(by_row: RowState, loss: Loss, step: float) -> tuple[float, float]:
    first = second = 0.0
    for r in range(len(by_row.z)):
        along = by_row.direction[r]
        beta, curved = _response(
            loss, by_row.targets[r], by_row.z[r] + step * along, by_row.anchors[r]
        )
        first -= by_row.costs[r] * beta * along
        second += by_row.costs[r] * along * along * curved
    return first, second / loss.width


@compiled
def search(by_row: RowState, loss: Loss, line: LineSearch) -> float:
    step, low, high = 1.0, 0.0, np.inf
    for _ in range(LINE_STEPS):
        first, second = _slope_sums(by_row, loss, step)
        slope = line.along + step * line.length + first
        if not abs(slope) > LINE_REDUCTION * abs(line.first_slope) or line.length == 0:
            return step
        low, high = (step, high) if slope < 0 else (low, step)
        step -= slope / (line.length + second)
        if not low < step < high:
            step = (low + high) / 2 if high < np.inf else 2 * low
    return low


@compiled
def advance(by_row: RowState, loss: Loss, step: float) -> tuple[float, float]:
    total = gap = 0.0
    for r in range(len(by_row.z)):
        target, cost, z = (
            by_row.targets[r],
            by_row.costs[r],
            by_row.z[r] + step * by_row.direction[r],
        )
        beta, curved = _response(loss, target, z, by_row.anchors[r])
        by_row.z[r], by_row.beta[r], by_row.curved[r] = z, beta, curved
        residual = target - z
        inside = min(max(residual, -loss.epsilon), loss.epsilon)
        outside = residual - inside  # taken apart, so that a huge target's terms cancel exactly
        excess = max(outside * target, 0.0) if loss.one_sided else abs(outside)
        total += cost * excess * (1.0 if loss.kinked else excess)
        gap += cost * ((excess - beta * outside) + (loss.epsilon * abs(beta) - beta * inside))
    return total, gap if loss.kinked else 0.0


@compiled
def add_pull(points: Points, bias: float, by_row: RowState, rows: Array, out: Array) -> None:
    for row in rows:
        weight = by_row.costs[row] * by_row.beta[row]
        add_row(points, row, weight, out)
        out[-1] += weight * bias


@compiled
def add_curvature_times(
    points: Points, bias: float, by_row: RowState, rows: Array, vector: Array, out: Array
) -> None:
    for row in rows:
        weight = by_row.costs[row] * (dot_row(points, row, vector) + bias * vector[-1])
        add_row(points, row, weight, out)
        out[-1] += weight * bias


@compiled
def add_outer(points: Points, bias: float, rows: Array, weights: Array, out: Array) -> None:
    """The lower triangle of Σ weight · x xᵀ, flat."""
    width = points.n_features + 1
    for r in range(len(rows)):
        start, stop = points.starts[rows[r]], points.starts[rows[r] + 1]
        values, features = points.values[start:stop], points.features[start:stop]
        for a in range(len(values)):
            scale = weights[r] * values[a]
            line = out[(features[a] if points.is_sparse else a) * width :]
            for b in range(a + 1):
                line[np.uint32(features[b] if points.is_sparse else b)] += scale * values[b]
        add_row(points, rows[r], weights[r] * bias, out[(width - 1) * width :])
        out[-1] += weights[r] * bias * bias


@inlined
def _shuffle(rows: Array, seed: int) -> None:
    state = np.uint64(seed)
    for k in range(1, len(rows)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state >> np.uint64(32)) * np.uint64(k + 1) >> np.uint64(32)
        rows[k], rows[other] = rows[other], rows[k]


class Descent(NamedTuple):
    """Where dual coordinate descent stands. It starts with these values."""

    visits: int = 0
    active: int = 0  # how many of the rows take part in the next pass; all, if none
    margin: float = np.inf
    first_total: float = 0.0
    violation: float = np.inf  # in the last pass, by LIBLINEAR's measure
    settled: bool = False


@compiled
def descend(
    points: Points,
    bias: float,
    by_row: RowState,
    loss: Loss,
    tol: float,
    most_visits: int,
    start: Descent,
    rows: Array,
    w: Array,
) -> Descent:
    """Passes, until one over all rows is within ``tol``. The active ``rows`` stay in front."""
    visits, active, margin, first_total, violation, settled = start
    while not settled and visits < most_visits:
        if not active:
            active, margin = len(rows), np.inf
        _shuffle(rows[:active], visits)
        whole, visits = active == len(rows), visits + active
        active, margin, total = _pass(points, bias, by_row, loss, margin, rows[:active], w)
        first_total = first_total or total or 1.0
        violation = margin if loss.one_sided else total / first_total
        settled = whole and violation <= tol
        if not whole and violation <= tol / 2:
            active = 0
    return Descent(visits, active, margin, first_total, violation, settled)


@inlined
def _pass(
    points: Points, bias: float, by_row: RowState, loss: Loss, margin: float, rows: Array, w: Array
) -> tuple[int, float, float]:
    """Minimise the dual over each row's β in turn, keeping w = Xᵀβ.

    Moves to the front of ``rows`` those that a change of ``margin`` in x·w would move.
    Returns their count, and the worst and the sum of the violations met.
    """
    kept, worst, total = 0, 0.0, 0.0
    for r in range(len(rows)):
        row = rows[r]
        prefetch_row(points, rows[min(r + 1, len(rows) - 1)])
        cost, target, old = by_row.costs[row], by_row.targets[row], by_row.beta[row]
        own = cost * (points.norms[row] + bias * bias)
        width = max(own if loss.kinked else own + loss.width, 1e-300)
        alone, anchor = Loss(loss.kinked, loss.one_sided, loss.epsilon, width), old * own / width
        z = dot_row(points, row, w) + bias * w[-1]
        new, _ = _response(alone, target, z, anchor)
        if new != old:
            violation = abs(new - old) * width
            by_row.beta[row], worst, total = new, max(worst, violation), total + violation
            add_row(points, row, cost * (new - old), w)
            w[-1] += cost * (new - old) * bias
        if (
            new != old
            or _response(alone, target, z - margin, anchor)[0]
            != _response(alone, target, z + margin, anchor)[0]
        ):
            rows[kept], rows[r] = row, rows[kept]
            kept += 1
    return kept, worst, total
