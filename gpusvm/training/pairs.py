"""One problem for each pair of classes: their layout, and the recipe of a classifier."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array, distinct, joined_ranges, nonzero, offsets_of, pieces
from gpusvm.core.readout import class_pairs
from gpusvm.runtime.memory import ALWAYS_THERE, require_room
from gpusvm.training.fit import Fit
from gpusvm.training.folds import FOLDS, draw_folds, held_out_values
from gpusvm.training.penalty import Penalty, Variables
from gpusvm.training.probability import CERTAIN, fit_sigmoids
from gpusvm.training.recipes import VARIABLES_PER_BATCH, Recipe, Request, Run, Setting
from gpusvm.training.warm_start import started_from

_BYTES_PER_VARIABLE = 200  # of a batch that is being solved
_BYTES_PER_TERM = 80  # of a nonzero coefficient, while the model is joined and prepared


class Outcome(NamedTuple):
    """The models of some pairs."""

    problems: Array  # their places among all pairs
    figures: tuple[Array | float, ...]  # intercepts, steps, gaps and objectives
    terms: tuple[Array, Array, Array]  # the nonzero coefficients, as coef_rows, places and values


class Piece(NamedTuple):
    """Some pairs, with their variables laid end to end."""

    problems: Array
    variables: Variables
    coef_rows: (
        Array  # of dual_coef: a vector's coefficients go by the other class, skipping its own
    )
    places: Array  # among the rows sorted by class

    def outcome(self, beta: Array, *figures: Array | float) -> Outcome:
        kept = nonzero(beta)
        return Outcome(
            self.problems, figures, (self.coef_rows[kept], self.places[kept], beta[kept])
        )


class Pairs:
    """Cuts a training set into class pairs, and joins their models in LIBSVM's layout."""

    def __init__(self, labels: Array, weights: Array, n_classes: int) -> None:
        self._labels, self._weights, used = labels, weights, np.flatnonzero(weights)
        short = labels[used].astype(np.int16)  # which NumPy sorts in linear time
        self.by_class = used[np.argsort(short, kind="stable")].astype(np.int32)
        self.counts = np.bincount(labels[used], minlength=n_classes)
        self._pairs = np.column_stack(class_pairs(n_classes))
        self._present = self.counts[self._pairs] > 0

    def __len__(self) -> int:
        return len(self._pairs)

    def require_room(self, outcomes: list[Outcome]) -> None:
        """Refuse a model that memory could not hold, supposing that the pairs to come are like
        those solved so far.
        """
        n_variables = (int(np.count_nonzero(self.counts)) - 1) * len(self.by_class)
        if n_variables * (_BYTES_PER_VARIABLE + _BYTES_PER_TERM) < ALWAYS_THERE:
            return
        solved = sum(int(self.counts[self._pairs[each.problems]].sum()) for each in outcomes)
        terms = sum(len(each.terms[0]) for each in outcomes)
        expected = terms * n_variables / solved if solved else 2 * len(self)
        # A row that is a vector in any of its pairs takes a whole column of dual_coef.
        coefficient_bytes = 8 * (len(self.counts) - 1) * min(len(self.by_class), expected)
        batch = _BYTES_PER_VARIABLE * min(n_variables - solved, VARIABLES_PER_BATCH)
        require_room(
            coefficient_bytes + _BYTES_PER_TERM * expected + batch,
            f"A fit of {len(self.counts):,} classes on {len(self.by_class):,} rows",
            "Use fewer classes or rows, or LinearSVC.",
        )

    def pieces(self, limit: int) -> Iterator[Piece]:
        """The pairs with rows on both sides. A piece is one pair, or within ``limit`` variables."""
        counts, pairs, starts = self.counts, self._pairs, offsets_of(self.counts)
        weights = self._weights[self.by_class]
        contested = np.flatnonzero(self._present.all(axis=1))
        for stretch in pieces(counts[pairs[contested]].sum(axis=1), limit):
            some = contested[stretch]
            sides = pairs[some].ravel()
            places = joined_ranges(starts[sides], counts[sides])
            rows = self.by_class[places]
            signs = np.repeat(1.0 - 2.0 * (np.arange(len(sides)) % 2), counts[sides])
            offsets = offsets_of(counts[sides])[::2].copy()
            coef_rows = np.repeat((pairs[some, ::-1] - (1, 0)).ravel(), counts[sides])
            yield Piece(some, Variables(offsets, rows, signs, weights[places]), coef_rows, places)

    def joined(self, outcomes: list[Outcome]) -> Fit:
        # A class with no rows loses to every class that has some.
        intercepts = self._present[:, 0] - self._present[:, 1].astype(float)
        steps, (gaps, objectives) = np.zeros(len(self), np.int64), np.zeros((2, len(self)))
        for some, figures, _ in outcomes:
            intercepts[some], steps[some], gaps[some], objectives[some] = figures

        terms = zip(*(each.terms for each in outcomes), strict=True)
        coef_rows, places, values = map(np.concatenate, terms)
        support_places, columns = distinct(places)
        support, n_classes = self.by_class[support_places], len(self.counts)
        dual_coef = np.zeros((n_classes - 1, len(support)))
        dual_coef[coef_rows, columns] = values
        n_support = np.bincount(self._labels[support], minlength=n_classes).astype(np.int32)
        return Fit(support, n_support, dual_coef, intercepts, steps, gaps, objectives)


def classification(
    penalty: Penalty,
    labels: Array,
    weights: Array,
    n_classes: int,
    random: np.random.RandomState | None = None,
) -> Recipe:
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
    pairs, outcomes = Pairs(labels, weights, n_classes), list[Outcome]()
    folds = None if random is None else draw_folds(labels[pairs.by_class], random)
    sigmoids = np.outer(CERTAIN, np.ones(0 if folds is None else len(pairs)))
    for piece in pairs.pieces(VARIABLES_PER_BATCH // (1 if folds is None else FOLDS)):
        pairs.require_room(outcomes)
        rows = piece.variables.rows
        variables = piece.variables._replace(rows=setting.in_matrix(rows))
        batch = penalty.batch(variables)
        if start is not None and len(start.n_support) == n_classes:
            batch = started_from(start, batch, rows, piece.coef_rows)
        state, raw_gaps = yield Request(batch, penalty.scale)
        margins, gaps = penalty.margins(state, raw_gaps)
        beta = state.beta / np.repeat(margins, state.batch.sizes) if penalty.nu else state.beta
        intercepts = -state.thresholds().mean(axis=1) / margins
        objectives = state.objectives() / margins**2
        outcomes.append(piece.outcome(beta, intercepts, state.steps, gaps, objectives))
        if folds is not None:
            values = held_out_values(solver, penalty, variables, state, folds[piece.places])
            first = variables.signs > 0
            sigmoids[:, piece.problems] = fit_sigmoids(
                variables.offsets, values, first, solver.logistic_pass
            )
    return replace(pairs.joined(outcomes), sigmoids=sigmoids)
