"""One worker's part of a problem that all solve together: the variables on its own rows.

They live in a workspace of the worker's backend, which selects, shrinks and holds f as in any fit.
A round is of one of two kinds:

* In a *joint* round, all nominees make one working set, which the first worker solves. This is how
  Σβ moves between shards.
* In a *separate* round, each worker solves blocks of its own rows, and their steps are joined as in
  reference.join. That pays if the shards hardly interact.

Either way, every worker then adds the changes of all to its own f.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusvm.backends.locality import CYCLE, sweep_for
from gpusvm.backends.protocol import (
    BANDS,
    BLOCK_REDUCTION,
    BLOCK_STEPS_PER_VARIABLE,
    GOAL_OVERSHOOT,
    LEAST_WHOLE_STEP,
    Level,
    Report,
    ShardMatrix,
    Task,
)
from gpusvm.cluster.known_rows import KnownRows
from gpusvm.core.arrays import Array, Precision, nonzero
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import Batch, State
from gpusvm.solver.rounds import SHRINK_RATIO, Rounds

_COLUMNS_AT_ONCE = 8192
_NO_LIMIT = 1 << 60


class Change(NamedTuple):
    """A change of β, by data row."""

    rows: Array
    delta: Array


class Part:
    def __init__(
        self,
        known: KnownRows,
        matrix: ShardMatrix,
        kernel: Kernel,
        precision: Precision,
        state: State,
        solve: Callable[[Kernel, Precision, State, Rounds], None],
    ) -> None:
        self._known, self._peers, self._solve = known, known.peers, solve
        self._kernel, self._precision, self._state = kernel, precision, state
        self._active = size = len(state.f)
        self._own = replace(
            state,
            batch=replace(state.batch, rows=known.places[state.batch.rows]),
            beta=state.beta.copy(),
            steps=np.zeros(1, np.int64),
            unapplied=np.zeros(size),
        )
        self._space = matrix.open_shard(self._own, precision, len(known.places)) if size else None
        self.working_set_size = self._space.working_set_size(_NO_LIMIT) if self._space else 0
        # For each level: this worker's own, unless it stayed as it was, and β on entering.
        self._levels: list[tuple[Level | None, Array]] = []
        self._moved: list[Array] = []  # variables, since the last report
        self._steps = self._turn = 0  # pair steps that this worker has taken; rounds of sweeps
        self._best_step, self._report = 1.0, Report(0.0, 0.0, 0, 0, np.zeros(BANDS, np.int64))
        moved = nonzero(state.unapplied)
        self._add(self._share(moved, state.unapplied[moved]), 0, size)

    def take_joint_round(self, goal: float, steps_left: int) -> None:
        members, f = self._select()
        own, is_whole = replace(self._state.picked(members), f=f), len(members) == self._active
        nominees, are_whole = zip(*self._known.share(own.batch.rows, (own, is_whole)), strict=True)
        joint, solution = _as_one(nominees), None
        if self._peers.rank == 0:
            solution = self._solve_joint(joint, goal, steps_left, all(are_whole))
        beta, steps = self._peers.all_gather(solution)[0]
        first = sum(len(each.f) for each in nominees[: self._peers.rank])
        self._steps, self._best_step = self._steps + (steps if solution else 0), 1.0
        self._move(members, beta[first : first + len(members)], steps)
        self._add([Change(joint.batch.rows, beta - joint.batch.start)], 0, self._active)

    def _solve_joint(
        self, joint: State, goal: float, steps_left: int, is_whole: bool
    ) -> tuple[Array, int]:
        size = len(joint.f)
        if not size or not (gap := float(joint.gaps()[0])) > goal:
            return joint.beta, 0
        goal = goal if is_whole else max(goal, BLOCK_REDUCTION / GOAL_OVERSHOOT * gap)
        limits = np.array([min(steps_left, BLOCK_STEPS_PER_VARIABLE * size)])
        rounds = Rounds(joint.batch.sizes, limits, np.array([goal]))
        self._solve(self._kernel, self._precision, joint, rounds)
        return joint.beta, int(joint.steps[0])

    def take_separate_round(self, goal: float, steps_left: int) -> None:
        space, limit = self._space, self._report.steps + steps_left // len(self._peers)
        members, f = self._select(goal, limit, True)
        before = after = self._state.beta[members]
        if space and len(members):
            space.gram()
            space.solve()
            space.update()
            after = space.read(members)[0]
        changes = self._share(members, delta := after - before)
        self._add(changes[: self._peers.rank] + changes[self._peers.rank + 1 :], 0, self._active)
        change = space.read(members)[1] - f if space and len(members) else f
        slope, curvature = np.sum(self._peers.all_gather((delta @ f, delta @ change)), axis=0)
        self._best_step = min(max(-slope / curvature, 0.0), 1.0) if curvature > 0 else 1.0
        if (fraction := self._best_step) < LEAST_WHOLE_STEP:
            after = before + fraction * delta
            self._add(
                [Change(rows, (fraction - 1) * each) for rows, each in changes], 0, self._active
            )
        self._move(members, after, 0)

    def report(self) -> tuple[Report, Array, Array]:
        """Return this part's report, which counts only the steps taken here, and then the variables
        that have moved since the last one and their β.
        """
        if self._space and self._active:
            self._assign()
            before, (self._report,) = self._report.steps, self._space.report(self._widest)
            self._steps += self._report.steps - before
        else:
            self._widest(np.full((self._state.batch.n_groups, 2), (np.inf, -np.inf)))
            self._report = self._report._replace(
                gap=0.0, magnitude=0.0, within=0 * self._report.within
            )
        moved, self._moved = np.concatenate([np.empty(0, np.int32), *self._moved]), []
        own = self._report._replace(steps=self._steps, best_step=self._best_step)
        return own, moved, self._state.beta[moved]

    def _widest(self, own: Array) -> Array:
        ends = np.array(self._peers.all_gather(own))
        return np.column_stack([ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)])

    def shrink(self, band: int) -> None:
        """A backend's level may keep only so much, so this one may stop at an earlier band."""
        within, level = self._report.within, None
        band = min(band, int(np.searchsorted(within, SHRINK_RATIO * self._active, "right")) - 1)
        if self._space and self._active and band >= 0:
            saved_at = sum(each.inner for each, _ in self._levels if each)
            level = Level(0, self._active, int(within[band]), band, saved_at)
            if level.inner:
                self._space.shrink([level])
            self._active = level.inner
        self._levels.append((level, self._state.beta.copy()))

    def widen(self) -> None:
        level, before = self._levels.pop()
        moved = nonzero(self._state.beta != before)
        changes = self._share(moved, self._state.beta[moved] - before[moved])
        if self._space and level:
            del changes[self._peers.rank]  # the workspace applies its own
            self._add(changes, level.inner, level.outer)
            if level.inner:
                self._space.widen([level])
            self._active = level.outer

    def finish(self) -> Array:
        """Return the f of this worker's variables."""
        if self._space:
            self._space.finish()
        return self._own.f

    def _assign(self, goal: float = 0.0, limit: int = _NO_LIMIT, sweeps: bool = False) -> None:
        assert self._space
        space, sweep = self._space, None
        if sweeps and space.prices:
            sweep = sweep_for(space.prices, self._active, self._report.gap, np.inf)
            # Joint rounds take the place of the ordinary one in each cycle.
            self._turn += 2 if self._turn % CYCLE == CYCLE - 2 else 1
        q = space.working_set_size(self._active)
        space.assign([Task(0, self._active, q, goal, limit, sweep and sweep.at(self._turn))])

    def _select(
        self, goal: float = 0.0, limit: int = _NO_LIMIT, sweeps: bool = False
    ) -> tuple[Array, Array]:
        """The working set, and its f."""
        if not (self._space and self._active):
            return np.empty(0, np.int32), np.empty(0)
        self._assign(goal, limit, sweeps)
        self._space.select()
        members = self._space.working_set()
        return members, self._space.read(members)[1]

    def _move(self, members: Array, beta: Array, steps: int) -> None:
        if self._space and len(members):
            self._space.move(members, beta, steps)  # which seed its choice of nominees
            self._report = self._report._replace(steps=self._report.steps + steps)
            self._moved.append(members[beta != self._state.beta[members]])
            self._state.beta[members] = beta

    def _share(self, variables: Array, delta: Array) -> list[Change]:
        """Every worker's change, whose rows are then known here."""
        own = Change(self._state.batch.rows[variables[delta != 0]], delta[delta != 0])
        return self._known.share(own.rows, own)

    def _add(self, changes: list[Change], start: int, stop: int) -> None:
        """Apply the changes to the f of this stretch of the workspace's order."""
        if not (self._space and changes and start < stop):
            return
        rows, delta = map(np.concatenate, zip(*changes, strict=True))
        rows, places = np.unique(rows[delta != 0], return_inverse=True)
        delta = np.bincount(places, delta[delta != 0])  # regression has two variables to a row
        if self._kernel.is_linear and len(rows):  # its terms can nearly cancel, so all go at once
            each = np.arange(len(rows))
            vectors = self._known[rows].astype(np.float64)
            w = Expansion(self._kernel, vectors, 1, each, 0 * each, delta).summed_vectors()
            self._space.add(w, None, np.ones(1), slice(start, stop))
            return
        for first in range(0, len(rows), _COLUMNS_AT_ONCE):
            some = slice(first, first + _COLUMNS_AT_ONCE)
            self._space.add(self._known[rows[some]], rows[some], delta[some], slice(start, stop))


def _as_one(parts: Sequence[State]) -> State:
    """Join the parts into one problem, which starts where they are."""
    batch = Batch.joined([each.batch for each in parts])
    beta, f = (
        np.concatenate([each.beta for each in parts]),
        np.concatenate([each.f for each in parts]),
    )
    batch = replace(batch, offsets=np.array([0, len(f)]), start=beta.copy())
    return State(batch, beta, f, np.zeros(1, np.int64), np.zeros(len(f)), np.zeros(1))
