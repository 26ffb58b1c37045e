"""The loop of rounds, and when to shrink.

Most variables settle at a bound long before the end. So a problem descends through *levels*: it
keeps active only the variables that violate the KKT conditions or nearly do, solves those well,
and then widens again, applying their net change to the others once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

import numpy as np

from gpusvm.backends.locality import CYCLE, Prices, Sweep, next_limit, sweep_for
from gpusvm.backends.protocol import Level, Report, Task, Workspace
from gpusvm.core.arrays import Array
from gpusvm.core.problem import Batch

SHRINK_RATIO = 0.5  # a level has at most this fraction of the one above; backends rely on it
_LEVEL_REDUCTION = 0.03  # a level is solved to this fraction of the gap at which it was entered
_BYSTANDERS = 0.15  # near-violators kept, as a fraction of the violators
_RESOLUTION = 16 * np.finfo(np.float64).eps  # f cannot show a smaller relative gap

# Told a problem's number, the gap of its active variables, and its count of support vectors.
Observer = Callable[[int, float, int], None]


class Checkpointer(Protocol):
    """Saves β now and then, and gives it back to a later fit."""

    def resume(self, batch: Batch) -> Batch:
        """The next batch, starting from its saved β if there is one."""

    def watch(self, beta: Array) -> None:
        """The array in which that batch is solved."""

    def is_due(self) -> bool: ...

    def save(self) -> None: ...


class Move(Enum):
    RUN = "run rounds"
    SHRINK = "enter the newest level, then run rounds"
    WIDEN = "leave the newest level"
    STOP = "stop"


@dataclass
class ProblemRun:
    """One problem's way down and up its levels."""

    problem: int
    size: int
    step_limit: int
    may_shrink: bool
    goals: list[float]  # the whole problem's, then each level's
    levels: list[Level] = field(default_factory=list)
    steps_before_rounds: int = -1
    stuck: bool = False
    sweep: Sweep | None = None  # of the rounds up to the next report
    most_stretches: float = np.inf

    @property
    def active(self) -> int:
        return self.levels[-1].inner if self.levels else self.size

    def task(self, workspace: Workspace, turn: int) -> Task:
        q, sweep = workspace.working_set_size(self.active), self.sweep and self.sweep.at(turn)
        return Task(self.problem, self.active, q, self.goals[-1], self.step_limit, sweep)

    def decide(self, report: Report, last: Task) -> Move:
        # Rounds that took no step would take none again: the precision has run out.
        self.stuck |= report.steps == self.steps_before_rounds and not last.sweep
        if self.steps_before_rounds >= 0:
            self.most_stretches = next_limit(self.most_stretches, self.sweep, report.best_step)
        self.sweep = None
        goal = max(self.goals[-1], _RESOLUTION * max(report.magnitude, 1.0))
        if self.stuck or report.steps >= self.step_limit or not goal < report.gap < np.inf:
            self.steps_before_rounds = -1
            return Move.WIDEN if self.levels else Move.STOP
        self.steps_before_rounds = report.steps
        level = self._smaller_level(report, last.q)
        if level is None:
            return Move.RUN
        self.levels.append(level)
        self.goals.append(max(goal, _LEVEL_REDUCTION * report.gap))
        return Move.SHRINK

    def plan(self, prices: Prices, gap: float) -> None:
        self.sweep = sweep_for(prices, self.active, gap, self.most_stretches)

    def leave_level(self) -> Level:
        self.goals.pop()
        return self.levels.pop()

    def _smaller_level(self, report: Report, q: int) -> Level | None:
        room = SHRINK_RATIO * self.active
        violators = int(report.within[0])
        if not self.may_shrink or self.active <= q or violators * (1 + _BYSTANDERS) > room:
            return None
        enough = np.searchsorted(report.within, max(violators * (1 + _BYSTANDERS), q))
        band = int(min(enough, np.searchsorted(report.within, room, side="right") - 1))
        saved_at = sum(level.inner for level in self.levels)
        return Level(self.problem, self.active, int(report.within[band]), band, saved_at)


@dataclass(frozen=True)
class Rounds:
    """The loop, with what it is to do for each problem of a batch."""

    sizes: Array
    step_limits: Array
    goals: Array
    shrinking: bool = True
    observe: Observer | None = None
    checkpointer: Checkpointer | None = None

    def __call__(self, workspace: Workspace, problems: Array) -> None:
        """Advance each problem until its gap is within its goal, or it can go no further."""
        runs = [
            ProblemRun(
                problem,
                int(self.sizes[problem]),
                int(self.step_limits[problem]),
                self.shrinking,
                [float(self.goals[problem])],
                most_stretches=workspace.prices.first_limit if workspace.prices else np.inf,
            )
            for problem in problems.tolist()
        ]
        turn = 0  # counts the rounds in which any problem goes by neighbourhood
        tasks = [run.task(workspace, turn) for run in runs]
        while runs:
            workspace.assign(tasks)
            by_move: dict[Move, list[ProblemRun]] = {move: [] for move in Move}
            for run, task, report in zip(runs, tasks, workspace.report(), strict=True):
                if self.observe:
                    self.observe(run.problem, report.gap, report.support)
                by_move[move := run.decide(report, task)].append(run)
                if workspace.prices and move in (Move.RUN, Move.SHRINK):
                    run.plan(workspace.prices, report.gap)

            if by_move[Move.SHRINK]:
                workspace.shrink([run.levels[-1] for run in by_move[Move.SHRINK]])
            if by_move[Move.WIDEN]:
                workspace.widen([run.leave_level() for run in by_move[Move.WIDEN]])
            running = by_move[Move.RUN] + by_move[Move.SHRINK]
            tasks, turn = _take_rounds(workspace, running, turn) if running else ([], turn)
            runs = running + by_move[Move.WIDEN]
            tasks = tasks + [run.task(workspace, turn) for run in by_move[Move.WIDEN]]
            if self.checkpointer and self.checkpointer.is_due():
                workspace.finish()
                self.checkpointer.save()
        workspace.finish()


def _take_rounds(workspace: Workspace, runs: list[ProblemRun], turn: int) -> tuple[list[Task], int]:
    """Take the rounds up to the next report.

    Returns the last round's tasks and the next round's turn.
    """
    sweeping, count = any(run.sweep for run in runs), workspace.rounds_per_report
    for number in range(min(count, CYCLE - turn % CYCLE) if sweeping else count):
        if sweeping or not number:
            workspace.assign(tasks := [run.task(workspace, turn) for run in runs])
        workspace.select()
        workspace.gram()
        workspace.solve()
        workspace.update()
        turn += sweeping
    return tasks, turn
