"""Training by an algorithm that takes one small step at a time, a class pair after another."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.training.fit import Fit
from gpusvm.training.pairs import Outcome, Pairs, Piece


class Standing(NamedTuple):
    """The model Σ β · K(row, x) + intercept, and how far training has come."""

    beta: Array
    intercept: float
    gap: float
    objective: float


class Learner(Protocol):
    def run(self) -> Iterator[None]:
        """Yields after each step."""

    def standing(self) -> Standing: ...


# From a pair's rows, their signs and weights, and its own random numbers.
MakeLearner = Callable[[Array, Array, Array, np.random.RandomState], Learner]
Stops = Callable[[], Iterable[int]]  # rising counts of steps


def fits_on_the_way(
    pairs: Pairs,
    make_learner: MakeLearner,
    random: np.random.RandomState,
    max_steps: int | None,
    stops: Stops,
) -> Iterator[Fit]:
    """The model at each stop, up to the end of the slowest pair. The last one is final."""
    courses = []
    for piece in pairs.pieces(1):
        own = np.random.RandomState(random.randint(2**31 - 1))
        courses.append(_course(piece, make_learner(*piece.variables[1:], own), max_steps, stops))
    for stage in range(max(map(len, courses))):
        yield pairs.joined([course[min(stage, len(course) - 1)] for course in courses])


def _course(piece: Piece, learner: Learner, max_steps: int | None, stops: Stops) -> list[Outcome]:
    course: list[Outcome] = []
    run, steps = islice(learner.run(), max_steps), 0
    for stop in stops():
        taken = sum(1 for _ in islice(run, stop - steps))
        if course and not taken:
            break
        steps += taken
        beta, intercept, gap, objective = learner.standing()
        course.append(piece.outcome(beta, intercept, steps, gap, objective))
    return course
