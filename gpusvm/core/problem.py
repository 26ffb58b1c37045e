"""The one quadratic program that every model reduces to.

    minimise  ½ βᵀKβ - tᵀβ   subject to   lower ≤ β ≤ upper,   Σβ fixed within each group

Its error vector is f = Kβ - t. Within a group, ``low`` is the least f among the variables that
can rise and ``high`` the greatest f among those that can fall. The KKT gap is the largest
``high - low`` over the groups, and β is optimal when that is not positive.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpusvm.core.arrays import Array, offsets_of

_BY_VARIABLE = ("rows", "target", "lower", "upper", "start", "group")


@dataclass(frozen=True)
class Batch:
    """Several problems over one data set, their variables laid end to end."""

    offsets: Array  # (problems + 1,) int64
    rows: Array  # (variables,) int32: the data row of each variable; rows may repeat
    target: Array  # (variables,) float64, like lower, upper and start
    lower: Array
    upper: Array
    start: Array  # a feasible β, which fixes the sums
    group: Array  # (variables,) int8
    n_groups: int = 1  # 1, or 2 for the nu models

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """All have the same number of groups."""
        if len(batches) == 1:
            return batches[0]
        arrays = {
            name: np.concatenate([getattr(each, name) for each in batches]) for name in _BY_VARIABLE
        }
        offsets = offsets_of(np.concatenate([each.sizes for each in batches]))
        return Batch(offsets, **arrays, n_groups=batches[0].n_groups)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def span(self, problem: int) -> slice:
        return slice(int(self.offsets[problem]), int(self.offsets[problem + 1]))

    def by_variable(self, values: Array) -> Array:
        """(problems, groups) values, repeated for each of the group's variables."""
        first = np.repeat(values[:, 0], self.sizes)
        if self.n_groups == 1:
            return first
        return np.where(self.group, np.repeat(values[:, 1], self.sizes), first)

    def sums(self, beta: Array) -> Array:
        """(problems, groups)."""
        starts = self.offsets[:-1]
        return np.column_stack(
            [np.add.reduceat(beta * (self.group == g), starts) for g in range(self.n_groups)]
        )

    def with_sums(self, beta: Array, sums: Array) -> Array:
        """β moved within its bounds to have the given (problems, groups) sums.

        Each variable in turn moves as far as it can, so that few of them change. Where the sums
        allow it, only variables that move towards zero are used.
        """
        beta = beta.copy()
        for group in range(self.n_groups):
            mine = self.group == group
            for outwards in (False, True):
                missing = sums[:, group] - np.add.reduceat(beta * mine, self.offsets[:-1])
                missing[
                    np.abs(missing) < 1e-12 * np.add.reduceat(np.abs(beta), self.offsets[:-1])
                ] = 0
                if not missing.any():
                    break
                movers = np.flatnonzero(mine if outwards else mine & (beta != 0))
                edges = np.searchsorted(movers, self.offsets)
                wanted, now = np.repeat(missing, np.diff(edges)), beta[movers]
                bound = np.where(wanted > 0, self.upper[movers], self.lower[movers])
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


@dataclass(frozen=True)
class State:
    """A point of each problem of a batch. Solvers change the arrays in place."""

    batch: Batch
    beta: Array  # (variables,) float64
    f: Array  # (variables,) float64
    steps: Array  # (problems,) int64: pair steps taken so far
    unapplied: Array  # (variables,) the part of β that f lacks, until a backend opens the problem
    errors: Array  # (problems,) the worst error that a float64 check has found in f

    def part(self, problems: slice) -> "State":
        """Some consecutive problems, as views of these arrays."""
        batch, edges = self.batch, self.batch.offsets[problems.start : problems.stop + 1]
        span = slice(edges[0], edges[-1])
        own = {name: getattr(batch, name)[span] for name in _BY_VARIABLE}
        return State(
            Batch(edges - edges[0], **own, n_groups=batch.n_groups),
            self.beta[span],
            self.f[span],
            self.steps[problems],
            self.unapplied[span],
            self.errors[problems],
        )

    def extremes(self) -> tuple[Array, Array]:
        """``low`` and ``high``, each (problems, groups); infinite where nothing can move."""
        return self._extremes_of(self.beta < self.batch.upper, self.beta > self.batch.lower)

    def _extremes_of(self, rising: Array, falling: Array) -> tuple[Array, Array]:
        low = self._by_group(rising, self.f, np.inf, np.minimum)
        return low, self._by_group(falling, self.f, -np.inf, np.maximum)

    def gaps(self) -> Array:
        low, high = self.extremes()
        return np.maximum((high - low).max(axis=1), 0.0)

    def objectives(self) -> Array:
        terms = self.beta * (self.f - self.batch.target)
        return 0.5 * np.add.reduceat(terms, self.batch.offsets[:-1])

    def thresholds(self) -> Array:
        """The multiplier of each sum, (problems, groups): LIBSVM's rho.

        It is the mean f of the free variables or, with none, the middle of the allowed range.
        """
        batch, beta = self.batch, self.beta
        # Rounding can leave a variable just off its bound, where it would pin the threshold.
        dust = np.repeat(1e-12 * np.maximum.reduceat(np.abs(beta), batch.offsets[:-1]), batch.sizes)
        rising, falling = beta < batch.upper - dust, beta > batch.lower + dust
        free = rising & falling
        count = self._by_group(free, 1.0, 0.0, np.add)
        mean = self._by_group(free, self.f, 0.0, np.add) / np.maximum(count, 1.0)
        if count.all():
            return mean
        low, high = self._extremes_of(rising, falling)
        ends = np.array([np.where(np.isinf(low), high, low), np.where(np.isinf(high), low, high)])
        return np.where(count > 0, mean, np.where(np.isinf(ends), 0.0, ends).mean(axis=0))

    def _by_group(
        self, chosen: Array, values: Array | float, neutral: float, combine: np.ufunc
    ) -> Array:
        batch = self.batch
        result = np.empty((len(batch), batch.n_groups))
        for group in range(batch.n_groups):
            members = chosen if batch.n_groups == 1 else chosen & (batch.group == group)
            masked = np.where(members, values, neutral)
            result[:, group] = combine.reduceat(masked, batch.offsets[:-1])
        return result
