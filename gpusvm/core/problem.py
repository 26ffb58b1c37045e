"""The one quadratic program that every model reduces to.

    minimise  ½ βᵀKβ - tᵀβ   subject to   lower ≤ β ≤ upper,   Σβ fixed within each group

Its error vector is f = Kβ - t. Within a group, ``low`` is the least f among the variables that
can rise and ``high`` the greatest f among those that can fall. The KKT gap is the largest
``high - low`` over the groups, and β is optimal when that is not positive.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpusvm.core.arrays import Array, joined_ranges, nonzero, offsets_of, pieces

_BY_VARIABLE = ("rows", "target", "lower", "upper", "start", "group")
_VARIABLES_IN_CACHE = 1 << 15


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
        """Lay batches end to end. All must have the same number of groups."""
        if len(batches) == 1:
            return batches[0]
        arrays = {
            name: np.concatenate([getattr(each, name) for each in batches]) for name in _BY_VARIABLE
        }
        offsets = offsets_of(np.concatenate([each.sizes for each in batches]))
        return Batch(offsets, **arrays, n_groups=batches[0].n_groups)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def span(self, problem: int) -> slice:
        return slice(int(self.offsets[problem]), int(self.offsets[problem + 1]))

    @cached_property
    def stretches(self) -> list[tuple[slice, slice]]:
        """Neighbouring problems whose variables fit the processor's cache, and those variables."""
        if self.offsets[-1] <= _VARIABLES_IN_CACHE:
            return [(slice(0, len(self)), slice(0, int(self.offsets[-1])))]
        return [
            (some, slice(int(self.offsets[some.start]), int(self.offsets[some.stop])))
            for some in pieces(self.sizes, _VARIABLES_IN_CACHE)
        ]

    def by_variable(self, values: Array, some: slice, span: slice) -> Array:
        """Repeat (problems, groups) values for each of the group's variables in one stretch."""
        first = np.repeat(values[some, 0], self.sizes[some])
        if self.n_groups == 1:
            return first
        return np.where(self.group[span], np.repeat(values[some, 1], self.sizes[some]), first)

    def counts_of(self, variables: Array) -> Array:
        """How many of these variables, which ascend, each problem has."""
        edges = variables.searchsorted(self.offsets)
        return edges[1:] - edges[:-1]

    def problems_of(self, variables: Array) -> Array:
        """The problem of each of these variables, which ascend."""
        return np.arange(len(self)).repeat(self.counts_of(variables))

    def variables_of(self, problems: Array) -> Array:
        return joined_ranges(self.offsets[problems], self.sizes[problems])

    def sums(self, beta: Array) -> Array:
        """Return the (problems, groups) sums of β."""
        groups = [beta] if self.n_groups == 1 else [beta * (self.group == g) for g in (0, 1)]
        return np.column_stack([np.add.reduceat(each, self.offsets[:-1]) for each in groups])

    def with_sums(self, beta: Array, sums: Array) -> Array:
        """β moved within its bounds to have the given (problems, groups) sums.

        Each variable in turn moves as far as it can, so that few of them change. Where the sums
        allow it, only variables that move towards zero are used.
        """
        beta = beta.copy()
        for group in range(self.n_groups):
            for outwards in (False, True):
                support = nonzero(beta)
                edges, values = np.searchsorted(support, self.offsets), beta[support]
                mine = self.group[support] == group
                missing = sums[:, group] - _sums_between(edges, values * mine)
                missing[np.abs(missing) < 1e-12 * _sums_between(edges, np.abs(values))] = 0
                if not missing.any():
                    break
                if outwards:
                    movers = nonzero(np.repeat(missing != 0, self.sizes) & (self.group == group))
                else:
                    movers = support[mine & (values * np.repeat(missing, np.diff(edges)) < 0)]
                edges = np.searchsorted(movers, self.offsets)
                wanted, now = np.repeat(missing, np.diff(edges)), beta[movers]
                bound = np.zeros(len(movers))
                if outwards:
                    bound = np.where(wanted > 0, self.upper[movers], self.lower[movers])
                room = np.minimum(np.abs(bound - now), np.abs(wanted))
                earlier = np.append(0, np.cumsum(room))
                earlier = earlier[:-1] - np.repeat(earlier[edges[:-1]], np.diff(edges))
                move = np.clip(np.abs(wanted) - earlier, 0, room)
                move[move < 1e-12 * np.abs(wanted)] = 0  # rounding must not make support vectors
                whole_way = (move > 0) & (move >= np.abs(bound - now) * (1 - 1e-12))
                beta[movers] = np.where(whole_way, bound, now + np.sign(wanted) * move)
        return beta


def _sums_between(edges: Array, values: Array) -> Array:
    """Added pairwise, which rounds less than a running sum. A stretch may be empty."""
    return np.add.reduceat(np.append(values, 0.0), edges[:-1]) * (edges[1:] > edges[:-1])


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
        """Return some consecutive problems, as views of these arrays."""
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

    def of_problems(self, problems: Array) -> "State":
        """A copy of these."""
        own = self.picked(self.batch.variables_of(problems))
        batch = replace(own.batch, offsets=offsets_of(self.batch.sizes[problems]))
        return replace(own, batch=batch, steps=self.steps[problems], errors=self.errors[problems])

    def picked(self, variables: Array) -> "State":
        """A copy of these, as one problem that has taken no steps."""
        own = {name: getattr(self.batch, name)[variables] for name in _BY_VARIABLE}
        batch = Batch(np.array([0, len(variables)]), **own, n_groups=self.batch.n_groups)
        beta, f, unapplied = (each[variables] for each in (self.beta, self.f, self.unapplied))
        return State(batch, beta, f, np.zeros(1, np.int64), unapplied, np.zeros(1))

    def extremes(self) -> tuple[Array, Array]:
        """``low`` and ``high``, each (problems, groups); infinite where nothing can move."""
        return self._extremes_of(self.beta < self.batch.upper, self.beta > self.batch.lower)

    def _extremes_of(self, rising: Array, falling: Array) -> tuple[Array, Array]:
        return self._by_group(rising, np.inf, np.minimum), self._by_group(
            falling, -np.inf, np.maximum
        )

    def gaps(self) -> Array:
        low, high = self.extremes()
        return np.maximum((high - low).max(axis=1), 0.0)

    def objectives(self) -> Array:
        support = nonzero(self.beta)
        terms = self.beta[support] * (self.f[support] - self.batch.target[support])
        return 0.5 * _sums_between(np.searchsorted(support, self.batch.offsets), terms)

    def thresholds(self) -> Array:
        """The multiplier of each sum, (problems, groups): LIBSVM's rho.

        It is the mean f of the free variables or, with none, the middle of the allowed range.
        """
        batch, beta, starts = self.batch, self.beta, self.batch.offsets[:-1]
        # Rounding can leave a variable just off its bound, where it would pin the threshold.
        peaks = np.maximum(np.maximum.reduceat(beta, starts), -np.minimum.reduceat(beta, starts))
        rising, falling = beta < batch.upper, beta > batch.lower
        inside = nonzero(rising & falling)
        problems, values = batch.problems_of(inside), beta[inside]
        dust = 1e-12 * peaks[problems]
        can_rise, can_fall = (
            values < batch.upper[inside] - dust,
            values > batch.lower[inside] + dust,
        )
        keys, free = problems * batch.n_groups + batch.group[inside], can_rise & can_fall
        count, total = (
            np.bincount(keys, each, len(batch) * batch.n_groups).reshape(len(batch), -1)
            for each in (free, self.f[inside] * free)
        )
        mean = total / np.maximum(count, 1.0)
        if count.all():
            return mean
        rising[inside], falling[inside] = can_rise, can_fall
        low, high = self._extremes_of(rising, falling)
        ends = np.array([np.where(np.isinf(low), high, low), np.where(np.isinf(high), low, high)])
        return np.where(count > 0, mean, np.where(np.isinf(ends), 0.0, ends).mean(axis=0))

    def _by_group(self, chosen: Array, neutral: float, combine: np.ufunc) -> Array:
        """The chosen variables' f, combined. A few problems at a time stay in the cache."""
        batch = self.batch
        result = np.empty((len(batch), batch.n_groups))
        for some, span in batch.stretches:
            for group in range(batch.n_groups):
                members = chosen[span]
                members = members if batch.n_groups == 1 else members & (batch.group[span] == group)
                masked = np.where(members, self.f[span], neutral)
                result[some, group] = combine.reduceat(masked, batch.offsets[some] - span.start)
        return result
