"""An active-set method on a dense block: exact bounds, and Newton steps on the free variables."""

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.solver.second_order.interior_point import Box

_GUARD = 8 * np.finfo(np.float64).eps
_DRIFT = np.finfo(np.float64).eps / 16  # of f in each step, relative to the size of its terms
_STEP_OVERHEAD = 150**3  # beside a step's own free³
_LEAST_REACH = 64  # of the free variables with the least f, and of those with the greatest
_PATIENCE = 6  # Newton steps on one free set that leave it unlevel


def polish(block: Array, box: Box, goal: float, rank: int, most_work: float) -> Array:
    """A feasible β that is no worse than the box's, and within ``goal`` if the work allows.

    ``rank`` is about the block's, or more.
    """
    beta, f, A = box.beta.copy(), box.f.copy(), box.memberships()
    free = (box.lower < beta) & (beta < box.upper)
    work, repeats, idle, reach = 0.0, 0, 0, (least_reach := max(rank, _LEAST_REACH))
    drift = _DRIFT * float(np.linalg.norm(block.diagonal() * beta))
    for n_steps in range(5 * len(beta)):
        goal = max(goal, n_steps * drift)
        level = all(np.ptp(f[mine]) <= goal / 2 for mine in (A > 0) & free if mine.any())
        if level or repeats >= _PATIENCE:
            entering = _worst_pair(beta, f, box, A, goal)
            if free[entering].all():
                break
            free[entering], repeats = True, 0
        moving = np.flatnonzero(free)
        # Past the kernel's rank every step ends at a bound, and a few variables get there as well.
        if partial := len(moving) > 2 * reach:
            moving = moving[np.argsort(f[moving], kind="stable")[np.r_[:reach, -reach:0]]]
        work += len(moving) ** 3 + _STEP_OVERHEAD
        direction = _newton_step(block[np.ix_(moving, moving)], f[moving], A[:, moving])
        if work > most_work or not np.isfinite(direction).all():
            break
        bounds = np.where(direction > 0, box.upper[moving], box.lower[moving])
        room = np.divide(
            bounds - beta[moving], direction, out=np.full(len(moving), np.inf), where=direction != 0
        )
        step = min(room.min(), 1.0)
        idle = idle + 1 if step == 0 else 0
        if idle > _PATIENCE + len(moving):  # the same variables keep entering and being put back
            break
        blocked = room <= step
        moved = np.where(blocked, bounds, beta[moving] + step * direction)
        moved = np.clip(moved, box.lower[moving], box.upper[moving])
        f += (moved - beta[moving]) @ block[moving]
        beta[moving], free[moving[blocked]] = moved, False
        reach = least_reach if blocked.any() else len(beta)
        repeats += not (partial or blocked.any())
    return beta


def _worst_pair(beta: Array, f: Array, box: Box, A: Array, goal: float) -> list[int]:
    """The most violating pair, or nothing if it is within ``goal``."""
    rising = np.where((A > 0) & (beta < box.upper), f, np.inf)
    falling = np.where((A > 0) & (beta > box.lower), f, -np.inf)
    gaps = falling.max(axis=1) - rising.min(axis=1)
    worst = gaps.argmax()
    return [rising[worst].argmin(), falling[worst].argmax()] if gaps[worst] > goal else []


def _newton_step(K: Array, f: Array, A: Array) -> Array:
    """The minimiser with each group's sum fixed. Along a flat direction it is merely very long.

    Each group's shortest row makes up the sum, which also takes out what its rows have in common.
    """
    diagonal = np.abs(K.diagonal()) + np.finfo(np.float64).tiny ** 0.5
    partner = np.where(A > 0, diagonal, np.inf).argmin(axis=1)[A.argmax(axis=0)]
    others = np.flatnonzero(partner != np.arange(len(f)))
    partner = partner[others]
    across = K[others] - K[partner]
    reduced = across[:, others] - across[:, partner]
    reduced[np.diag_indices(len(others))] += _GUARD * diagonal[others]
    slope = f[others] - f[partner]
    try:
        step = np.linalg.solve(reduced, -slope)
    except np.linalg.LinAlgError:
        return np.full(len(f), np.nan)
    direction = np.zeros(len(f))
    direction[others] = (
        step if step @ slope < 0 else -step
    )  # rounding can bend a flat direction down
    return direction - np.bincount(partner, direction[others], len(f))
