"""Training several models on one kernel matrix, with their problems solved as one batch.

A *recipe* is a generator: it yields each batch that it needs solved, is sent the solution, and
returns a Fit. pairs.py has the recipe of the classifiers, and unpaired.py those of the other
models.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array, offsets_of
from gpusvm.core.problem import Batch, State
from gpusvm.solver.solve import Scale, Solver
from gpusvm.training.fit import Fit

VARIABLES_PER_BATCH = 1 << 22  # with many classes or targets, all at once would dwarf the data


class Request(NamedTuple):
    batch: Batch
    scale: Scale | None = None


class Setting(NamedTuple):
    """Where a recipe runs."""

    solver: Solver
    rows: Array | None = (
        None  # the matrix's row for each of the recipe's own; else the same numbers
    )
    start: Fit | None = None  # a fit to start from, right or wrong

    def in_matrix(self, rows: Array) -> Array:
        return rows if self.rows is None else self.rows[rows]


Solved = tuple[State, Array]  # and the gaps
Run = Generator[Request, Solved, Fit]
Recipe = Callable[[Setting], Run]


def train(solver: Solver, recipe: Recipe, start: Fit | None = None) -> Fit:
    return train_together(solver, [recipe(Setting(solver, None, start))])[0]


def drafts(
    solver: Solver, recipe: Recipe, start: Fit | None, limits: Iterable[int], final: Fit
) -> Iterator[Fit]:
    """What the recipe gives under each step limit that stops it short of ``final``.

    Each is solved afresh, since stopping to look would change the solver's path.
    """
    for limit in takewhile(lambda limit: limit < final.steps.max(), limits):
        settings = replace(solver.settings, max_steps=limit, verbose=False, checkpointer=None)
        yield train(replace(solver, settings=settings), recipe, start)


def train_together(solver: Solver, runs: Sequence[Run]) -> list[Fit]:
    """The runs are of one kind of model."""
    fits: dict[int, Fit] = {}
    requests = {k: next(run) for k, run in enumerate(runs)}
    while requests:
        for k, solved in zip(list(requests), _solve(solver, list(requests.values())), strict=True):
            try:
                requests[k] = runs[k].send(solved)
            except StopIteration as done:
                fits[k] = done.value
                del requests[k]
    return [fits[k] for k in range(len(runs))]


def _solve(solver: Solver, requests: list[Request]) -> list[Solved]:
    if len(requests) == 1:
        return [solver.solve(*requests[0])]
    edges = offsets_of([len(each.batch) for each in requests]).tolist()
    parts = list(map(slice, edges[:-1], edges[1:]))

    def scale(state: State, gaps: Array) -> Array:
        fractions = np.ones(len(gaps))
        for part, request in zip(parts, requests, strict=True):
            if request.scale:
                fractions[part] = request.scale(state.part(part), gaps[part])
        return fractions

    state, gaps = solver.solve(Batch.joined([each.batch for each in requests]), scale)
    return [(state.part(part), gaps[part]) for part in parts]
