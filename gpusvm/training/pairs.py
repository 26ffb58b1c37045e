"""The job of a classifier: one problem for each pair of classes."""

import numpy as np

from gpusvm.core.arrays import Array, distinct, joined_ranges, offsets_of, pieces
from gpusvm.training.fit import Fit
from gpusvm.training.folds import FOLDS, draw_folds, held_out_values
from gpusvm.training.jobs import VARIABLES_PER_BATCH, Job, Request, Run, Setting
from gpusvm.training.multiclass import class_pairs
from gpusvm.training.penalty import Penalty, Variables
from gpusvm.training.probability import CERTAIN, fit_sigmoids
from gpusvm.training.warm_start import started_from


def classification(
    penalty: Penalty,
    labels: Array,
    weights: Array,
    n_classes: int,
    random: np.random.RandomState | None = None,
) -> Job:
    """``labels`` count from 0, and rows of weight zero take no part.

    With ``random``, which draws the folds, the pairs are also calibrated.
    """
    penalty.check(np.bincount(labels, weights))
    return lambda setting: _fit_pairs(setting, penalty, labels, weights, n_classes, random)


def _fit_pairs(
    setting: Setting,
    penalty: Penalty,
    labels: Array,
    weights: Array,
    n_classes: int,
    random: np.random.RandomState | None,
) -> Run:
    solver, _, start = setting
    used = np.flatnonzero(weights)
    by_class = used[np.argsort(labels[used], kind="stable")].astype(np.int32)
    counts = np.bincount(labels[used], minlength=n_classes)
    starts, pairs = offsets_of(counts), np.column_stack(class_pairs(n_classes))
    folds = None if random is None else draw_folds(labels[by_class], random)

    # A class with no rows loses to every class that has some.
    present = counts[pairs] > 0
    intercepts = present[:, 0] - present[:, 1].astype(float)
    sigmoids = np.outer(CERTAIN, np.ones(0 if folds is None else len(pairs)))
    steps, (gaps, objectives) = np.zeros(len(pairs), np.int64), np.zeros((2, len(pairs)))
    terms = []
    contested = np.flatnonzero(present.all(axis=1))
    limit = VARIABLES_PER_BATCH // (1 if folds is None else FOLDS)
    for piece in pieces(counts[pairs[contested]].sum(axis=1), limit):
        some = contested[piece]
        sides = pairs[some].ravel()
        places = joined_ranges(starts[sides], counts[sides])
        rows = by_class[places]
        signs = np.repeat(1.0 - 2.0 * (np.arange(len(sides)) % 2), counts[sides])
        offsets = offsets_of(counts[sides])[::2].copy()
        variables = Variables(offsets, setting.in_matrix(rows), signs, weights[rows])
        # A vector's coefficients are listed by the other class, skipping its own.
        lines = np.repeat((pairs[some, ::-1] - (1, 0)).ravel(), counts[sides])
        batch = penalty.batch(variables)
        if start is not None and len(start.n_support) == n_classes:
            batch = started_from(start, batch, some, rows, lines)
        state, raw_gaps = yield Request(batch, penalty.scale)
        margins, gaps[some] = penalty.margins(state, raw_gaps)
        intercepts[some] = -state.thresholds().mean(axis=1) / margins
        steps[some], objectives[some] = state.steps, state.objectives() / margins**2
        if folds is not None:
            values = held_out_values(solver, penalty, variables, state, folds[places])
            sigmoids[:, some] = fit_sigmoids(variables.offsets, values, signs > 0)
        beta = state.beta / np.repeat(margins, state.batch.sizes)
        nonzero = np.flatnonzero(state.beta)
        terms.append((lines[nonzero], places[nonzero], beta[nonzero]))

    lines, places, values = map(np.concatenate, zip(*terms, strict=True))
    support_places, columns = distinct(places)
    support = by_class[support_places]
    dual_coef = np.zeros((n_classes - 1, len(support)))
    dual_coef[lines, columns] = values
    n_support = np.bincount(labels[support], minlength=n_classes).astype(np.int32)
    return Fit(support, n_support, dual_coef, intercepts, steps, gaps, objectives, sigmoids)
