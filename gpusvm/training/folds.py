"""Cross-validated decision values, for calibration, from folds that start at the full model."""

from dataclasses import replace

import numpy as np

from gpusvm.backends.protocol import Product
from gpusvm.core.arrays import Array, joined_ranges, offsets_of
from gpusvm.core.problem import State
from gpusvm.solver.precision import ERROR_SAFETY
from gpusvm.solver.solve import Check, Solver
from gpusvm.training.penalty import Penalty, Variables

FOLDS = 5

# Folds are solved roughly, and without the rows far outside the margin. Neither moves a
# probability by much more than another draw of the folds does.
_FOLD_TOL = 0.05
_RESERVES = 4  # rows kept nearest the margin, for each support vector
_LEAST_SUPPORT = 256  # with fewer vectors, losing one can move the boundary past the reserves


def draw_folds(labels: Array, random: np.random.RandomState) -> Array:
    """A fold for each row, each class dealt out evenly."""
    folds = np.empty(len(labels), np.int8)
    folds[np.lexsort((random.random_sample(len(labels)), labels))] = np.arange(len(labels)) % FOLDS
    return folds


def held_out_values(
    solver: Solver, penalty: Penalty, variables: Variables, whole: State, folds: Array
) -> Array:
    """Each variable's decision value under the model that was trained without its fold.

    A fold pins its own variables at zero instead of dropping them. So the folds have the same
    rows, and share kernel values, and their f already holds the held-out values.
    """
    near = np.ones(len(folds), np.bool_) if penalty.nu else _near_the_margin(whole, variables.signs)
    taking_part = np.flatnonzero(near)
    offsets = np.searchsorted(taking_part, variables.offsets)
    sizes = np.repeat(np.diff(offsets), FOLDS)
    source = taking_part[joined_ranges(np.repeat(offsets[:-1], FOLDS), sizes)]
    held_out = folds[source] == np.repeat((np.arange(len(sizes)) % FOLDS).astype(np.int8), sizes)
    rows, signs, weights = (each[source] for each in variables[1:])
    fold_variables = Variables(offsets_of(sizes), rows, signs, weights * ~held_out)
    state, margins = _solve_folds(solver, penalty, fold_variables, whole, source)

    f = whole.f.copy()
    f[source[held_out]] = state.f[held_out]
    first_folds = np.repeat(FOLDS * np.arange(len(whole.batch)), whole.batch.sizes)
    fold_problems = first_folds + folds
    _update_far_rows(
        solver, f, np.flatnonzero(~near), fold_problems, variables, state, whole.beta[source]
    )

    thresholds = state.thresholds().mean(axis=1)
    values = (f + whole.batch.target - thresholds[fold_problems]) / margins[fold_problems]
    # As in LIBSVM, a fold that has lost a whole class gives the label of the other.
    starts = state.batch.offsets[:-1]
    first, second = (
        np.logical_or.reduceat(~held_out & (signs == side), starts) for side in (1, -1)
    )
    return np.where((first & second)[fold_problems], values, (1.0 * first - second)[fold_problems])


def _near_the_margin(whole: State, signs: Array) -> Array:
    """The support vectors and the rows most likely to take their place; or all, if that is most."""
    near = np.ones(len(signs), np.bool_)
    for problem, threshold in enumerate(whole.thresholds()[:, 0]):
        span = whole.batch.span(problem)
        n_support = np.count_nonzero(whole.beta[span])
        wanted = (1 + _RESERVES) * n_support
        if n_support >= _LEAST_SUPPORT and wanted < 0.6 * (span.stop - span.start):
            slack = np.where(
                whole.beta[span] != 0, -np.inf, (whole.f[span] - threshold) * signs[span]
            )
            near[span.start + np.argpartition(slack, wanted)[wanted:]] = False
    return near


def _solve_folds(
    solver: Solver, penalty: Penalty, variables: Variables, whole: State, source: Array
) -> tuple[State, Array]:
    """The folds' state and margins. ``source`` is each variable's place in ``whole``."""
    batch, known = penalty.batch(variables), (whole.beta[source], whole.f[source])
    start = batch.with_sums(known[0] * (variables.weights > 0), batch.sums(batch.start))
    tol = max(solver.settings.tol, _FOLD_TOL)
    doubtful = penalty.nu is not None or 4 * ERROR_SAFETY * whole.errors.max() > tol
    check = Check.EACH if doubtful else Check.NONE
    rough = replace(solver, settings=replace(solver.settings, tol=tol, check=check))
    state, gaps = rough.solve(replace(batch, start=start), penalty.scale, known)
    return state, penalty.margins(state, gaps)[0]


def _update_far_rows(
    solver: Solver,
    f: Array,
    far: Array,
    fold_problems: Array,
    variables: Variables,
    state: State,
    before: Array,
) -> None:
    """Apply each fold's change of β to the f of its own far rows."""
    if not len(far):
        return
    far = far[np.argsort(fold_problems[far], kind="stable")]
    problems, edges = np.unique(fold_problems[far], return_index=True)
    products, delta = [], state.beta - before
    for span, targets in zip(
        map(state.batch.span, problems), np.split(far, edges[1:]), strict=True
    ):
        moved = span.start + np.flatnonzero(delta[span])
        products.append(Product(variables.rows[targets], state.batch.rows[moved], delta[moved]))
    f[far] += np.concatenate(solver.matrix.multiply(products))
