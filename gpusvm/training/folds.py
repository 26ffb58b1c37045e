"""Cross-validated decision values, for calibration, from folds that start at the full model."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from gpusvm.backends.protocol import Product
from gpusvm.core.arrays import Array, joined_ranges, nonzero, offsets_of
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
    # A fold's variables are its problem's near ones, so each array is five copies of each stretch.
    kept = slice(None) if near.all() else np.flatnonzero(near)
    offsets = offsets_of(np.add.reduceat(near, variables.offsets[:-1], dtype=np.int64))
    spans, sizes = list(pairwise(offsets.tolist())), np.repeat(np.diff(offsets), FOLDS)

    def for_each_fold(values: Array) -> Array:
        values = values[kept]
        return np.concatenate([each for a, b in spans for each in [values[a:b]] * FOLDS])

    rows, signs, weights, beta, f = map(for_each_fold, (*variables[1:], whole.beta, whole.f))
    fold_offsets = offsets_of(sizes)
    fold_problems = np.repeat(FOLDS * np.arange(len(whole.batch)), whole.batch.sizes) + folds
    held_out = fold_offsets[fold_problems[kept]] + joined_ranges(0 * offsets[1:], np.diff(offsets))
    weights[held_out] = 0
    fold_variables = Variables(fold_offsets, rows, signs, weights)
    state, margins = _solve_folds(solver, penalty, fold_variables, whole, (beta, f))

    f = whole.f.copy()
    f[kept] = state.f[held_out]
    _update_far_rows(solver, f, np.flatnonzero(~near), fold_problems, variables, state, beta)

    thresholds = state.thresholds().mean(axis=1)
    values = (f + whole.batch.target - thresholds[fold_problems]) / margins[fold_problems]
    # As in LIBSVM, a fold that has lost a whole class gives the label of the other.
    starts, trained_on = fold_offsets[:-1], weights > 0
    first, second = (
        np.logical_or.reduceat(trained_on & side, starts) for side in (signs > 0, signs < 0)
    )
    return np.where((first & second)[fold_problems], values, (1.0 * first - second)[fold_problems])


def _near_the_margin(whole: State, signs: Array) -> Array:
    """The support vectors and the rows most likely to take their place; or all, if that is most."""
    near = np.ones(len(signs), np.bool_)
    n_support = whole.batch.counts_of(nonzero(whole.beta))
    wanted = (1 + _RESERVES) * n_support
    thinned = np.flatnonzero((n_support >= _LEAST_SUPPORT) & (wanted < 0.6 * whole.batch.sizes))
    thresholds = whole.thresholds()[:, 0] if len(thinned) else np.empty(0)
    for problem in thinned.tolist():
        span, count = whole.batch.span(problem), wanted[problem]
        slack = (whole.f[span] - thresholds[problem]) * signs[span]
        slack[whole.beta[span] != 0] = -np.inf
        near[span.start + np.argpartition(slack, count)[count:]] = False
    return near


def _solve_folds(
    solver: Solver, penalty: Penalty, variables: Variables, whole: State, known: tuple[Array, Array]
) -> tuple[State, Array]:
    """The folds' state and margins. ``known`` has their variables' β and f in ``whole``."""
    batch = penalty.batch(variables)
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
