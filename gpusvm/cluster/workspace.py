"""The client's side of a problem that all workers solve together.

It only passes the solver's decisions on, and keeps a copy of β from the changes that come back. A
round and its report are one call to each worker. See part.py.
"""

from collections.abc import Sequence

import numpy as np

from gpusvm.backends.locality import Prices
from gpusvm.backends.protocol import Level, Report, Task
from gpusvm.cluster.rows import ShardedRows
from gpusvm.core.arrays import Precision
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State


class ClusterWorkspace:
    rounds_per_report = 1

    def __init__(
        self, X: ShardedRows, kernel: Kernel, precision: Precision, state: State, is_local: bool
    ) -> None:
        """``state`` is of the one problem."""
        self._X, self._state, self._first_steps = X, state, int(state.steps[0])
        self._homes = X.split(state.batch.rows)  # the variables that each worker has
        self._support = int(np.count_nonzero(state.beta))
        parts = [(kernel, precision, state.picked(own)) for own in self._homes]
        self._q = sum(X.ask_each("open_problem", parts))
        self._in_f = state.beta - state.unapplied  # the β that the client's own f belongs to
        n_workers = len(self._homes)
        prices = Prices(np.inf, n_workers, n_workers, self._q, least_active=self._q)
        self.prices = prices if is_local else None

    def working_set_size(self, active: int) -> int:
        return self._q

    def assign(self, tasks: Sequence[Task]) -> None:
        (self._task,) = tasks

    def select(self) -> None:
        """The workers take all four steps on hearing of ``solve``."""

    def gram(self) -> None:
        pass

    def solve(self) -> None:
        task = self._task
        method = "part.take_separate_round" if task.sweep else "part.take_joint_round"
        self._X.post(method, task.goal, task.step_limit - int(self._state.steps[0]))

    def update(self) -> None:
        pass

    def report(self) -> list[Report]:
        state, reports = self._state, []
        for own, (report, moved, beta) in zip(self._homes, self._X.ask("part.report"), strict=True):
            variables = own[moved]
            self._support += int(np.count_nonzero(beta) - np.count_nonzero(state.beta[variables]))
            state.beta[variables] = beta
            state.unapplied[variables] = beta - self._in_f[variables]
            reports.append(report)
        state.steps[0] = steps = self._first_steps + sum(each.steps for each in reports)
        within = np.sum([each.within for each in reports], axis=0)
        widest = max(reports, key=lambda each: each.gap)
        return [widest._replace(steps=steps, support=self._support, within=within)]

    def shrink(self, levels: Sequence[Level]) -> None:
        self._X.post("part.shrink", levels[0].band)

    def widen(self, levels: Sequence[Level]) -> None:
        self._X.post("part.widen")

    def finish(self) -> None:
        """β is up to date but for the round under way. f comes when the rounds are over."""

    def collect(self) -> None:
        """Bring f from the workers. Until then, ``unapplied`` lets any others take over."""
        for own, f in zip(self._homes, self._X.ask("part.finish"), strict=True):
            self._state.f[own] = f
        self._state.unapplied[:] = 0
