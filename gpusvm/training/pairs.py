"""Training a classifier: one problem for each pair of classes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array, distinct, joined_ranges, offsets_of, pieces
from gpusvm.core.problem import Batch, State
from gpusvm.solver.precision import ERROR_SAFETY
from gpusvm.solver.solve import Solver
from gpusvm.training import formulations
from gpusvm.training.fit import Fit
from gpusvm.training.multiclass import class_pairs
from gpusvm.training.probability import CERTAIN, fit_sigmoids

_VARIABLES_PER_BATCH = 1 << 22  # with many classes, all pairs at once would dwarf the data
FOLDS = 5
# Held-out values this accurate move a probability far less than the draw of the folds does.
_FOLD_TOL = 0.05


class Variables(NamedTuple):
    """The arguments that the classification formulations share."""

    offsets: Array
    rows: Array
    signs: Array
    weights: Array


@dataclass(frozen=True)
class Penalty:
    """C-classification, or ν-classification if ``nu`` is given."""

    C: float = 1.0
    nu: float | None = None

    def batch(self, variables: Variables) -> Batch:
        if self.nu is None:
            return formulations.c_classification(*variables, self.C)
        return formulations.nu_classification(*variables, self.nu)

    def solve(
        self, solver: Solver, batch: Batch, known: tuple[Array, Array] | None = None
    ) -> tuple[State, Array, Array]:
        """The state, and the gaps and margins of its problems."""
        if self.nu is None:
            return *solver.solve(batch, None, known), np.ones(len(batch))
        state, gaps = solver.solve(
            batch, lambda *now: np.minimum(formulations.margins(*now), 1), known
        )
        return state, gaps, formulations.margins(state, gaps)


def fit_pairs(
    solver: Solver,
    penalty: Penalty,
    labels: Array,
    weights: Array,
    n_classes: int,
    random: np.random.RandomState | None = None,
) -> Fit:
    """``labels`` count from 0, and rows of weight zero take no part.

    With ``random``, which draws the folds, the pairs are also calibrated.
    """
    used = np.flatnonzero(weights)
    by_class = used[np.argsort(labels[used], kind="stable")].astype(np.int32)
    counts = np.bincount(labels[used], minlength=n_classes)
    starts, pairs = offsets_of(counts), np.column_stack(class_pairs(n_classes))
    folds = None if random is None else _draw_folds(labels[by_class], random)

    # A class with no rows loses to every class that has some.
    present = counts[pairs] > 0
    intercepts = present[:, 0] - present[:, 1].astype(float)
    sigmoids = np.outer(CERTAIN, np.ones(0 if folds is None else len(pairs)))
    steps, (gaps, objectives) = np.zeros(len(pairs), np.int64), np.zeros((2, len(pairs)))
    terms = []
    contested = np.flatnonzero(present.all(axis=1))
    limit = _VARIABLES_PER_BATCH // (1 if folds is None else FOLDS)
    for piece in pieces(counts[pairs[contested]].sum(axis=1), limit):
        some = contested[piece]
        sides = pairs[some].ravel()
        places = joined_ranges(starts[sides], counts[sides])
        rows = by_class[places]
        signs = np.repeat(1.0 - 2.0 * (np.arange(len(sides)) % 2), counts[sides])
        variables = Variables(offsets_of(counts[sides])[::2].copy(), rows, signs, weights[rows])
        state, raw_gaps, margins = penalty.solve(solver, penalty.batch(variables))
        intercepts[some], gaps[some] = (
            -state.thresholds().mean(axis=1) / margins,
            raw_gaps / margins,
        )
        steps[some], objectives[some] = state.steps, state.objectives() / margins**2
        if folds is not None:
            values = _held_out_values(solver, penalty, variables, state, folds[places])
            sigmoids[:, some] = fit_sigmoids(variables.offsets, values, signs > 0)
        # A vector's coefficients are listed by the other class, skipping its own.
        lines = np.repeat((pairs[some, ::-1] - (1, 0)).ravel(), counts[sides])
        beta, nonzero = (
            state.beta / np.repeat(margins, state.batch.sizes),
            np.flatnonzero(state.beta),
        )
        terms.append((lines[nonzero], places[nonzero], beta[nonzero]))

    lines, places, values = map(np.concatenate, zip(*terms, strict=True))
    support_places, columns = distinct(places)
    support = by_class[support_places]
    dual_coef = np.zeros((n_classes - 1, len(support)))
    dual_coef[lines, columns] = values
    n_support = np.bincount(labels[support], minlength=n_classes).astype(np.int32)
    return Fit(support, n_support, dual_coef, intercepts, steps, gaps, objectives, sigmoids)


def _draw_folds(labels: Array, random: np.random.RandomState) -> Array:
    """A fold for each row, each class dealt out evenly."""
    folds = np.empty(len(labels), np.int8)
    folds[np.lexsort((random.random_sample(len(labels)), labels))] = np.arange(len(labels)) % FOLDS
    return folds


def _held_out_values(
    solver: Solver, penalty: Penalty, variables: Variables, whole: State, folds: Array
) -> Array:
    """Each variable's decision value under the model that was trained without its fold.

    A fold keeps every variable and pins its own at zero. So it has the rows, and the cached
    kernel values, of the whole problem, and its f already holds the held-out values.
    """
    sizes = np.repeat(whole.batch.sizes, FOLDS)
    source = joined_ranges(np.repeat(variables.offsets[:-1], FOLDS), sizes)
    held_out = folds[source] == np.repeat(np.arange(len(sizes)) % FOLDS, sizes)
    rows, signs, weights = (each[source] for each in variables[1:])
    batch = penalty.batch(Variables(offsets_of(sizes), rows, signs, weights * ~held_out))

    known = whole.beta[source], whole.f[source]
    groups = range(batch.n_groups)
    sums = [np.add.reduceat(batch.start * (batch.group == g), batch.offsets[:-1]) for g in groups]
    start = formulations.with_sums(batch, known[0] * ~held_out, np.column_stack(sums))
    tol = max(solver.settings.tol, _FOLD_TOL)
    checked = penalty.nu is not None or 4 * ERROR_SAFETY * whole.errors.max() > tol
    rough = replace(solver, settings=replace(solver.settings, tol=tol, checked=checked))
    state, _, margins = penalty.solve(rough, replace(batch, start=start), known)

    thresholds = np.repeat(state.thresholds().mean(axis=1), sizes)
    fold_values = (state.f + batch.target - thresholds) / np.repeat(margins, sizes)
    # As in LIBSVM, a fold that has lost a whole class gives the label of the other.
    sides = [
        np.maximum.reduceat(side * signs * ~held_out, batch.offsets[:-1]) > 0 for side in (1, -1)
    ]
    one_sided = np.repeat(~(sides[0] & sides[1]), sizes)
    fold_values[one_sided] = np.repeat(sides[0] * 1.0 - sides[1], sizes)[one_sided]
    values = np.empty(len(folds))
    values[source[held_out]] = fold_values[held_out]
    return values
