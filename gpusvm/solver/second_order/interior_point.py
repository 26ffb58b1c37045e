"""Mehrotra's predictor-corrector method for a box QP whose matrix is given by a factor."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from gpusvm.core.arrays import Array

_MOST_STEPS = 80
_TO_BOUNDARY = 0.995
_COLUMNS_PER_PRODUCT = 4096  # bounds the copy that scaling needs, and the wait for Ctrl-C
_GUARD = 8 * np.finfo(np.float64).eps  # keeps the barrier's diagonal above the matrix's rounding


class Box(NamedTuple):
    """Minimise fᵀΔ + ½ΔᵀKΔ over Δ = β - beta, within the bounds and with each group's ΣΔ = 0."""

    beta: Array
    f: Array
    lower: Array
    upper: Array
    group: Array

    def memberships(self) -> Array:
        """(groups that have members, variables)."""
        return (self.group == np.unique(self.group)[:, None]) * 1.0


class _NewtonSystem:
    """Solves (FᵀF + diag(d)) x + Aᵀy = b with A x = c, by Woodbury's identity."""

    def __init__(self, stacked: Array, rank: int, d: Array) -> None:
        self._stacked, self._rank, self._d = stacked, rank, d
        small = np.diag(np.arange(len(stacked)) < rank) * 1.0
        for first in range(0, len(d), _COLUMNS_PER_PRODUCT):
            part = slice(first, first + _COLUMNS_PER_PRODUCT)
            scaled = stacked[:, part] / np.sqrt(d[part])
            small += scaled @ scaled.T
        small[np.diag_indices(len(small))] *= 1 + _GUARD
        self._cholesky = (np.linalg.cholesky(small).T, False)

    def solve(self, b: Array, c: Array) -> tuple[Array, Array]:
        F, A = self._stacked[: self._rank], self._stacked[self._rank :]
        x, y = self._once(b, c)
        more_x, more_y = self._once(b - (F @ x) @ F - self._d * x - y @ A, c - A @ x)
        return x + more_x, y + more_y

    def _once(self, b: Array, c: Array) -> tuple[Array, Array]:
        right = self._stacked @ (b / self._d)
        right[self._rank :] -= c
        both = cho_solve(self._cholesky, right, check_finite=False)
        return (b - both @ self._stacked) / self._d, both[self._rank :]


def solve_box(factor: Array, box: Box, tol: float) -> Array:
    """The minimiser for K = factorᵀ · factor, with the variables that tend to a bound put on it.

    Bounds must be finite and distinct. Snapping leaves the sums slightly off.
    """
    A = box.memberships()
    stacked, guard = np.vstack([factor, A]), _GUARD * np.einsum("ij,ij->j", factor, factor)
    sides = np.array([[1.0], [-1.0]])  # how a rise in β changes the slack to each bound
    slack, multipliers = np.tile((box.upper - box.lower) / 2, (2, 1)), np.zeros(len(A))

    def position() -> Array:
        return np.where(slack[0] < slack[1], box.lower + slack[0], box.upper - slack[1])

    def gradient(beta: Array) -> Array:
        return box.f + (factor @ (beta - box.beta)) @ factor + multipliers @ A

    first = gradient(position())
    force = np.maximum(sides * first, 0) + np.abs(first).mean() + tol
    history = [(np.inf, slack / force)]
    for _ in range(_MOST_STEPS):
        beta, mu = position(), float(np.mean(slack * force))
        if mu < history[-1][0] / 30:
            history = [history[-1], (mu, slack / force)]
        if not mu > 1e-7 * tol * np.abs(beta).mean():
            break
        try:
            system = _NewtonSystem(stacked, len(factor), (force / slack).sum(axis=0) + guard)
        except np.linalg.LinAlgError:
            break
        downhill, drift, aim, length = (
            -gradient(beta),
            A @ (box.beta - beta),
            np.zeros_like(slack),
            0.0,
        )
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
    return np.select(list(at_bound), [box.lower, box.upper], position())
