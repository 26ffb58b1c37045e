"""Sequential minimal optimisation as the textbooks give it, in plain NumPy.

    maximise  Σα - ½ Σᵢⱼ αᵢαⱼ yᵢyⱼ Kᵢⱼ   subject to   0 ≤ α ≤ C,   Σαy = 0

The model is u(x) = Σ αᵢyᵢ K(xᵢ, x) + b, and the error cache holds Eᵢ = u(xᵢ) - yᵢ. It shares no
logic with gpusvm/solver, so that each can check the other.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.random import RandomState

from gpusvm.core.arrays import Array
from gpusvm.study.stepwise import Standing

SELECTIONS = ("random", "platt", "max-violating-pair", "second-order")

_QUIET_PASSES = 5
_ROUNDING = 1e-14  # as a fraction of the α's; a smaller move is none
_LEAST_CURVATURE = 1e-12


class TextbookSMO:
    """One binary problem: K is (n, n), y holds ±1, and C holds each sample's bound."""

    def __init__(
        self, K: Array, y: Array, C: Array, tol: float, selection: str, random: RandomState
    ) -> None:
        self.K, self.y, self.C = K, y, C
        self.tol, self.selection, self.random = tol, selection, random
        self.alpha, self.b, self.E = np.zeros(len(y)), 0.0, -y

    def take_step(self, i: int, j: int) -> bool:
        """Optimise αᵢ and αⱼ together. Returns whether they moved."""
        K, y, C, alpha, E = self.K, self.y, self.C, self.alpha, self.E
        if i == j:
            return False

        # Σαy = 0 ties αᵢ to αⱼ, which leaves αⱼ the interval [L, H].
        if y[i] != y[j]:
            L, H = max(0, alpha[j] - alpha[i]), min(C[j], C[i] + alpha[j] - alpha[i])
        else:
            L, H = max(0, alpha[i] + alpha[j] - C[i]), min(C[j], alpha[i] + alpha[j])
        if L >= H:
            return False

        # Moving αⱼ by d gains slope · d - ½ η d².
        slope, eta = y[j] * (E[i] - E[j]), K[i, i] + K[j, j] - 2 * K[i, j]
        if eta > 0:
            new_j = min(max(alpha[j] + slope / eta, L), H)
        else:  # no peak, so the better end
            gain_L, gain_H = (d * (slope - eta * d / 2) for d in (L - alpha[j], H - alpha[j]))
            if max(gain_L, gain_H) <= 0:
                return False
            new_j = L if gain_L > gain_H else H
        new_i = alpha[i] + y[i] * y[j] * (alpha[j] - new_j)

        noise = _ROUNDING * max(alpha[i], alpha[j], new_i, new_j)
        new_i, new_j = _snapped(new_i, C[i], noise), _snapped(new_j, C[j], noise)
        if abs(new_j - alpha[j]) <= noise:
            return False

        # b1 makes Eᵢ zero and b2 makes Eⱼ zero, as the KKT conditions ask of a free vector.
        change = y[i] * (new_i - alpha[i]) * K[i] + y[j] * (new_j - alpha[j]) * K[j]
        b1, b2 = self.b - E[i] - change[i], self.b - E[j] - change[j]
        b = b1 if 0 < new_i < C[i] else b2 if 0 < new_j < C[j] else (b1 + b2) / 2

        E += change + (b - self.b)
        alpha[i], alpha[j], self.b = new_i, new_j, b
        return True

    def violates(self, i: int) -> bool:
        """Whether sample i breaks the KKT conditions. Half of tol each way makes a gap of tol."""
        r = self.y[i] * self.E[i]
        too_low, too_high = r < -self.tol / 2, r > self.tol / 2
        return (too_low and self.alpha[i] < self.C[i]) or (too_high and self.alpha[i] > 0)

    def free(self) -> Array:
        return np.flatnonzero((self.alpha > 0) & (self.alpha < self.C))

    def movable_errors(self) -> tuple[Array, Array]:
        """E where αy can rise, else +inf; and E where αy can fall, else -inf."""
        below, above, positive = self.alpha < self.C, self.alpha > 0, self.y > 0
        rises, falls = np.where(positive, below, above), np.where(positive, above, below)
        return np.where(rises, self.E, np.inf), np.where(falls, self.E, -np.inf)

    def gap(self) -> float:
        """The KKT gap, which does not depend on b."""
        rising, falling = self.movable_errors()
        return max(float(falling.max() - rising.min()), 0.0)

    def standing(self) -> Standing:
        """The model so far. Its objective is negated, as in LIBSVM."""
        beta, free = self.alpha * self.y, self.free()
        # A step's b suits its own pair. The model's is centred on all samples.
        rising, falling = self.movable_errors()
        excess = self.E[free].mean() if len(free) else (rising.min() + falling.max()) / 2
        objective = float(beta @ (self.E - self.b - self.y)) / 2
        return Standing(beta, self.b - excess, self.gap(), objective)

    def run(self) -> Iterator[None]:
        """Yields after each step, until the gap is within tol or no step is possible."""
        if self.selection == "random":
            yield from self._random_partners()
        elif self.selection == "platt":
            yield from self._platt()
        # Those two can go quiet early, by bad luck or a poor b. The worst pair has the last word.
        yield from self._worst_pairs(second_order=self.selection == "second-order")

    def _random_partners(self) -> Iterator[None]:
        n, quiet_passes = len(self.y), 0
        while quiet_passes < _QUIET_PASSES and self.gap() > self.tol:
            quiet_passes += 1
            for i in range(n):
                if self.violates(i) and self.take_step(i, (i + self.random.randint(1, n)) % n):
                    quiet_passes = 0
                    yield

    def _platt(self) -> Iterator[None]:
        """Sweeps the free vectors until they settle, then all samples, and so on."""
        everyone = self.random.permutation(len(self.y))  # they come sorted by class
        examine_all = True
        while self.gap() > self.tol:
            changed = False
            for j in (everyone if examine_all else self.free()).tolist():
                if self.violates(j) and any(self.take_step(i, j) for i in self._partners(j)):
                    changed = True
                    yield
            if examine_all and not changed:
                return
            examine_all = not changed

    def _partners(self, j: int) -> Iterator[int]:
        """The free vector with the largest |Eᵢ - Eⱼ|; then any free vector; then any sample."""
        free = self.free()
        if len(free) > 1:
            yield free[np.abs(self.E[free] - self.E[j]).argmax()]
        for scanned in (free, range(len(self.y))):
            start = self.random.randint(len(scanned) + 1)
            yield from chain(scanned[start:], scanned[:start])

    def _worst_pairs(self, second_order: bool) -> Iterator[None]:
        diagonal = self.K.diagonal().copy()
        while True:
            rising, falling = self.movable_errors()
            i, j = rising.argmin(), falling.argmax()
            if not falling[j] - rising[i] > self.tol:
                return
            if second_order:  # the partner with the greatest gain, (Eⱼ - Eᵢ)² / 2η
                eta = np.maximum(diagonal[i] + diagonal - 2 * self.K[i], _LEAST_CURVATURE)
                j = (np.maximum(falling - rising[i], 0) ** 2 / eta).argmax()
            if self.take_step(int(i), int(j)):
                yield
            elif not self._snap(int(i), int(j)):
                return

    def _snap(self, i: int, j: int) -> bool:
        """Clear what rounding left in a step of small α's, and is too little for these two."""
        before = [self.alpha[i], self.alpha[j]]
        after = [_snapped(self.alpha[k], self.C[k], 2 * _ROUNDING * max(before)) for k in (i, j)]
        self.alpha[[i, j]] = after
        return after != before


def _snapped(alpha: float, C: float, noise: float) -> float:
    """Rounding must not leave a variable a hair away from its bound."""
    return 0.0 if alpha <= noise else C if alpha >= C - noise else alpha
