"""The steps of a round over shards.

The workers hold f and the order of their variables, and the client holds β. A round is one trip
that applies the last round's changes and brings back nominees, and one that counts the bands.
Since the nominees include the variables that set the gap, ``report`` does the selecting too.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from gpusvm.backends.cluster.crew import Call
from gpusvm.backends.cluster.terms import Courier, Terms
from gpusvm.backends.cluster.working_set import Block, extremes_of, state_of
from gpusvm.backends.cpu.selection import Variables
from gpusvm.backends.locality import Prices
from gpusvm.backends.protocol import (
    BANDS,
    BLOCK_REDUCTION,
    BLOCK_STEPS_PER_VARIABLE,
    Level,
    Report,
    Task,
)
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix, stacked
from gpusvm.core.problem import State

WORKING_SET = 4096


class ClusterWorkspace:
    rounds_per_report = 1
    prices: Prices | None = None

    def __init__(self, courier: Courier, state: State, problems: Array) -> None:
        self._courier, self._crew = courier, courier.X.crew
        self._block = Block(courier.kernel, courier.precision)
        self._problems = {
            problem: _Problem(courier, slot, state.part(slice(problem, problem + 1)))
            for slot, problem in enumerate(problems.tolist())
        }
        everyone = self._problems.values()
        for worker in range(len(self._crew)):
            parts = [each.variables_on(worker) for each in everyone]
            self._crew.post(Call(worker, None, "open_problems", (parts,)))
        courier.fetch_and_post([each.take_unapplied() for each in everyone])

    def working_set_size(self, active: int) -> int:
        return WORKING_SET

    def assign(self, tasks: Sequence[Task]) -> None:
        self._tasks = [(self._problems[task.problem], task) for task in tasks]

    def report(self) -> list[Report]:
        nominees = self._ask([each.calls_to_nominate(task) for each, task in self._tasks])
        for (each, task), replies in zip(self._tasks, nominees, strict=True):
            each.take_nominees(task, replies)
        counts = self._ask([each.calls_to_survey(task) for each, task in self._tasks])
        return [each.report(own) for (each, _), own in zip(self._tasks, counts, strict=True)]

    def select(self) -> None:
        """The last report has chosen the working sets."""

    def gram(self) -> None:
        """Left to ``solve``, so that the problems can take turns in one block."""

    def solve(self) -> None:
        for each, task in self._tasks:
            each.solve(task, self._block)

    def update(self) -> None:
        for each, _ in self._tasks:
            each.update()

    def shrink(self, levels: Sequence[Level]) -> None:
        for level in levels:
            self._problems[level.problem].shrink(level.band)

    def widen(self, levels: Sequence[Level]) -> None:
        for level in levels:
            self._problems[level.problem].widen()

    def finish(self) -> None:
        everyone = self._problems.values()
        parts = self._ask([each.calls("result") for each in everyone])
        for each, own in zip(everyone, parts, strict=True):
            each.take_f(own)

    def _ask(self, calls: list[list[Call]]) -> Iterator[list[Any]]:
        """The results of each problem's calls, all in one trip."""
        results = iter(self._crew.ask([call for some in calls for call in some]))
        return (list(islice(results, len(some))) for some in calls)


class _Problem:
    """The client's side of one problem. Its lists and counts have an entry for each worker."""

    def __init__(self, courier: Courier, slot: int, state: State) -> None:
        self._courier, self._slot, self._state = courier, slot, state
        self._homes = courier.X.split(state.batch.rows)  # the variables that each worker has
        self._active = np.array(list(map(len, self._homes)))
        self._levels: list[tuple[Array, Array]] = []  # the active counts and β before each
        self._support = int(np.count_nonzero(state.beta))
        self._kept: list[list[Matrix]] = [[] for _ in self._homes]  # rows that need not come again

    def calls(self, method: str, *arguments: Any) -> list[Call]:
        return [Call(k, self._slot, method, arguments) for k in range(len(self._homes))]

    def variables_on(self, worker: int) -> Variables:
        state, batch, own = self._state, self._state.batch, self._homes[worker]
        beta, f, lower, upper, group = (
            each[own] for each in (state.beta, state.f, batch.lower, batch.upper, batch.group)
        )
        rows = self._courier.X.places[batch.rows[own]]
        return Variables(rows, beta, f, lower, upper, group, np.empty(0), batch.n_groups)

    def take_unapplied(self) -> Terms:
        unapplied = self._state.unapplied.copy()
        self._state.unapplied[:] = 0
        return self._terms(self._active, self._state.batch.rows, unapplied)

    def calls_to_nominate(self, task: Task) -> list[Call]:
        """Half of the places go by active variables, and half evenly, since a small shard may
        have all of one class."""
        seed, active = int(self._state.steps[0]), self._active
        if task.active <= task.q:
            return self.calls("nominate", None, seed)
        shares = (active / active.sum() + (active > 0) / np.count_nonzero(active)) / 2
        grain = 2 * self._state.batch.n_groups  # a pair for each group
        counts = np.maximum(shares * (task.q // 2 // grain), 1).astype(int) * grain
        return [Call(k, self._slot, "nominate", (int(n), seed)) for k, n in enumerate(counts)]

    def take_nominees(self, task: Task, replies: list[tuple[Array, Array, Matrix]]) -> None:
        self._places, f, fresh = zip(*replies, strict=True)
        rows = [[*kept, new] for kept, new in zip(self._kept, fresh, strict=True)]
        self._vectors = stacked([part for own in rows for part in own])
        self._is_whole = task.active <= task.q
        self._kept = rows if self._is_whole else [[new] for new in fresh]
        self._members = np.concatenate(list(map(np.take, self._homes, self._places)))
        self._working = state_of(self._state, self._members, np.concatenate(f))
        self._extremes = extremes_of(self._working)
        low, high = max(self._extremes, key=lambda pair: pair[1] - pair[0])
        self._gap: float = max(high - low, 0.0)
        self._magnitude: float = max(abs(low), abs(high)) if self._gap else 0.0

    def calls_to_survey(self, task: Task) -> list[Call]:
        """None where there can be no shrinking."""
        if self._is_whole or not task.goal < self._gap < np.inf:
            return []
        return self.calls("survey", self._extremes[0], self._extremes[-1])

    def report(self, counts: list[Array]) -> Report:
        self._within = np.array(counts) if counts else np.outer(self._active, np.ones(BANDS, int))
        steps = int(self._state.steps[0])
        return Report(self._gap, self._magnitude, steps, self._support, self._within.sum(axis=0))

    def solve(self, task: Task, block: Block) -> None:
        working, steps = self._working, int(self._state.steps[0])
        allowed = min(BLOCK_STEPS_PER_VARIABLE * len(self._members), task.step_limit - steps)
        block.fill(self._vectors)
        block.solve(working, task.goal, 0.0 if self._is_whole else BLOCK_REDUCTION, allowed)
        self._state.beta[self._members] = working.beta
        self._support += int(np.count_nonzero(working.beta) - np.count_nonzero(working.batch.start))

    def update(self) -> None:
        beta, crew = self._working.beta, self._courier.X.crew
        delta, start = beta - self._working.batch.start, 0
        for worker, places in enumerate(self._places):
            own = slice(start, start := start + len(places))
            moved = delta[own] != 0
            crew.post(Call(worker, self._slot, "move", (places[moved], beta[own][moved])))
        if delta.any():
            terms = self._terms(self._active, self._state.batch.rows[self._members], delta)
            self._courier.post(terms, self._vectors[np.flatnonzero(delta)])

    def shrink(self, band: int) -> None:
        self._levels.append((self._active, self._state.beta.copy()))
        self._active = self._within[:, band]
        for call in self.calls("shrink", band):
            self._courier.X.crew.post(call)

    def widen(self) -> None:
        inner, (outer, before) = self._active, self._levels.pop()
        self._aim(inner, outer)
        terms = self._terms(outer - inner, self._state.batch.rows, self._state.beta - before)
        self._courier.fetch_and_post([terms])
        self._aim(0 * outer, outer)
        self._active = outer

    def take_f(self, parts: list[Array]) -> None:
        for own, f in zip(self._homes, parts, strict=True):
            self._state.f[own] = f

    def _aim(self, starts: Array, stops: Array) -> None:
        for worker, stretch in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
            self._courier.X.crew.post(Call(worker, self._slot, "aim", stretch))

    def _terms(self, targets: Array, rows: Array, delta: Array) -> Terms:
        """The change to f, for the workers that have targets."""
        moved = np.flatnonzero(delta)
        workers, outputs = np.flatnonzero(targets), np.zeros(len(moved), np.int8)
        return Terms(self._slot, workers, rows[moved], delta[moved], outputs)
