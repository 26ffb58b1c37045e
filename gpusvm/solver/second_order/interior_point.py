"""Mehrotra's predictor-corrector method for a box QP whose matrix is given by a factor."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from gpusvm.core.arrays import Array
from gpusvm.runtime.threads import each_in_parallel, free_threads

_MOST_STEPS = 80
_TO_BOUNDARY = 0.995
_COLUMNS_PER_PRODUCT = 2048  # bounds the copy that scaling needs, and the wait for Ctrl-C
_PANEL = 128  # rows of a product, for one thread
_GUARD = 64 * np.finfo(np.float64).eps  # keeps the normal equations positive


class Box(NamedTuple):
    """Minimise fᵀΔ + ½ΔᵀKΔ over Δ = β - beta, within the bounds and with each group's ΣΔ = 0."""

    beta: Array
    f: Array
    lower: Array
    upper: Array
    group: Array

    def memberships(self) -> Array:
        """Return a matrix with a row for each group that has members, marking its variables."""
        return (self.group == np.unique(self.group)[:, None]) * 1.0


class _NewtonSystem:
    """Solves diag(d) x + Mᵀy = b and M x - J y = c. J keeps the first ``rank`` entries of y."""

    def __init__(self, M: Array, rank: int, d: Array) -> None:
        self._M, self._d, self._J = M, d, 1.0 * (np.arange(len(M)) < rank)
        small = np.diag(self._J)
        for first in range(0, len(d), _COLUMNS_PER_PRODUCT):
            part = slice(first, first + _COLUMNS_PER_PRODUCT)
            _add_lower_products(M[:, part] / np.sqrt(d[part]), small)
        small[np.diag_indices(len(small))] *= 1 + _GUARD
        self._cholesky = (np.linalg.cholesky(small).T, False)

    def solve(self, b: Array, c: Array) -> tuple[Array, Array]:
        x, y = self._once(b, c)
        more_x, more_y = self._once(b - self._d * x - y @ self._M, c - self._M @ x + self._J * y)
        return x + more_x, y + more_y

    def _once(self, b: Array, c: Array) -> tuple[Array, Array]:
        y = cho_solve(self._cholesky, self._M @ (b / self._d) - c, check_finite=False)
        return (b - y @ self._M) / self._d, y


def _add_lower_products(rows: Array, total: Array) -> None:
    """total += rows · rowsᵀ, up to the diagonal at least."""
    tops = range(0, len(rows), _PANEL)[::-1]

    def add_panel(k: int) -> None:
        top, bottom = tops[k], tops[k] + _PANEL
        with np.errstate(all="ignore"):
            total[top:bottom, :top] += rows[top:bottom] @ rows[:top].T
            total[top:bottom, top:bottom] += rows[top:bottom] @ rows[top:bottom].T

    each_in_parallel(add_panel, len(tops), free_threads())


def solve_box(factor: Array, box: Box, tol: float) -> tuple[Array, float]:
    """The minimiser for K = factorᵀ · factor, with the variables that tend to a bound put on it.

    Bounds must be finite and distinct. Snapping leaves the sums slightly off. Also returns the
    objective's change before snapping.
    """
    stacked, rank = np.vstack([factor, box.memberships()]), len(factor)
    sides = np.array([[1.0], [-1.0]])  # how a rise in β changes the slack to each bound
    slack = np.tile((box.upper - box.lower) / 2, (2, 1))
    force = np.maximum(sides * box.f, 0) + np.abs(box.f).mean() + tol
    # factor · Δ, then the sums' multipliers. As unknowns of their own they keep β's rounding out.
    multipliers = np.zeros(len(stacked))

    def position() -> Array:
        return np.where(slack[0] < slack[1], box.lower + slack[0], box.upper - slack[1])

    history = [(np.inf, slack / force)]
    for _ in range(_MOST_STEPS):
        beta, mu = position(), float(np.mean(slack * force))
        if mu < history[-1][0] / 30:
            history = [history[-1], (mu, slack / force)]
        if not mu > 1e-7 * tol * np.abs(beta).mean():
            break
        try:
            system = _NewtonSystem(stacked, rank, (force / slack).sum(axis=0))
        except np.linalg.LinAlgError:
            break
        downhill, drift = -box.f - multipliers @ stacked, stacked @ (box.beta - beta)
        drift[:rank] += multipliers[:rank]
        aim, length = np.zeros_like(slack), 0.0
        for correcting in (False, True):
            move, more_multipliers = system.solve(
                downhill + (sides * aim / slack).sum(axis=0), drift
            )
            more_slack = sides * move
            more_force = (aim - force * more_slack) / slack - force
            length = _TO_BOUNDARY / max(
                (-more_slack / slack).max(), (-more_force / force).max(), _TO_BOUNDARY
            )
            if not correcting:
                predicted = np.mean((slack + length * more_slack) * (force + length * more_force))
                aim = mu * (predicted / mu) ** 3 - more_slack * more_force
        if not length > 1e-8:
            break
        slack, force = slack + length * more_slack, force + length * more_force
        multipliers = multipliers + length * more_multipliers

    # At a bound the slack falls and the force stays; inside, it is the other way round.
    at_bound = (slack / force < history[0][1]) & (slack <= slack[::-1])
    move = position() - box.beta
    change = float(box.f @ move + np.square(factor @ move).sum() / 2)
    return np.select(list(at_bound), [box.lower, box.upper], position()), change
