"""One-against-one classification: a problem for each pair of classes, then a vote.

Pairs come in LIBSVM's order, (0, 1), (0, 2), ..., (1, 2), ..., and a positive value favours the
first class of its pair.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array, joined_ranges, offsets_of, pieces
from gpusvm.solver.solve import Solver
from gpusvm.training.formulations import c_classification

_VARIABLES_PER_BATCH = 1 << 22  # with many classes, all pairs at once would dwarf the data


@dataclass(frozen=True)
class PairwiseFit:
    support: Array  # (vectors,) rows of the data, sorted by class
    n_support: Array  # (classes,)
    dual_coef: Array  # (classes - 1, vectors), in LIBSVM's layout
    intercepts: Array  # (pairs,), like steps, gaps and objectives
    steps: Array
    gaps: Array
    objectives: Array


@lru_cache(maxsize=8)
def class_pairs(n_classes: int) -> tuple[Array, Array]:
    first, second = np.triu_indices(n_classes, 1)
    return first, second


def fit_pairs(solver: Solver, labels: Array, costs: Array, n_classes: int) -> PairwiseFit:
    """``labels`` count from 0. Rows whose cost is not positive take no part."""
    used = np.flatnonzero(costs > 0)
    by_class = used[np.argsort(labels[used], kind="stable")].astype(np.int32)
    counts = np.bincount(labels[used], minlength=n_classes)
    starts = offsets_of(counts)
    pairs = np.column_stack(class_pairs(n_classes))

    # A class with no rows loses to every class that has some.
    present = counts[pairs] > 0
    intercepts = present[:, 0] - present[:, 1].astype(float)
    steps, (gaps, objectives) = np.zeros(len(pairs), np.int64), np.zeros((2, len(pairs)))
    terms = []
    contested = np.flatnonzero(present.all(axis=1))
    for piece in pieces(counts[pairs[contested]].sum(axis=1), _VARIABLES_PER_BATCH):
        some = contested[piece]
        sides = pairs[some].ravel()
        places = joined_ranges(starts[sides], counts[sides])
        rows = by_class[places]
        signs = np.repeat(1.0 - 2.0 * (np.arange(len(sides)) % 2), counts[sides])
        batch = c_classification(offsets_of(counts[sides])[::2].copy(), rows, signs, costs[rows])
        state, gaps[some] = solver.solve(batch)
        intercepts[some] = -state.thresholds()[:, 0]
        steps[some], objectives[some] = state.steps, state.objectives()
        # A vector's coefficients are listed by the other class, skipping its own.
        lines = np.repeat((pairs[some, ::-1] - (1, 0)).ravel(), counts[sides])
        nonzero = np.flatnonzero(state.beta)
        terms.append((lines[nonzero], places[nonzero], state.beta[nonzero]))

    lines, places, values = map(np.concatenate, zip(*terms, strict=True))
    is_support = np.zeros(len(by_class), np.bool_)
    is_support[places] = True
    support = by_class[is_support]
    dual_coef = np.zeros((n_classes - 1, len(support)))
    dual_coef[lines, np.cumsum(is_support)[places] - 1] = values
    n_support = np.bincount(labels[support], minlength=n_classes).astype(np.int32)
    return PairwiseFit(support, n_support, dual_coef, intercepts, steps, gaps, objectives)


def pairwise_terms(dual_coef: Array, n_support: Array) -> tuple[Array, Array, Array]:
    """The nonzero coefficients as (vector, pair, value)."""
    n_classes = len(n_support)
    lines, vectors = np.nonzero(dual_coef)
    own = np.repeat(np.arange(n_classes), n_support)[vectors]
    other = lines + (lines >= own)
    first, second = np.minimum(own, other), np.maximum(own, other)
    pairs = first * (2 * n_classes - first - 3) // 2 + second - 1
    return vectors, pairs, dual_coef[lines, vectors]


def most_voted(values: Array, n_classes: int) -> Array:
    """Each row's winning class, the lowest in a tie."""
    return _votes(values > 0, n_classes).argmax(axis=1)


def one_vs_rest_scores(values: Array, n_classes: int) -> Array:
    """scikit-learn's scores: the votes, plus the summed values squashed into (-1/3, 1/3)."""
    confidence = values @ _incidence(n_classes)
    return _votes(values >= 0, n_classes) + confidence / (3 * (np.abs(confidence) + 1))


def _votes(first_wins: Array, n_classes: int) -> Array:
    # Class c is second in c pairs, and has those votes unless the first class takes them.
    return first_wins @ _incidence(n_classes) + np.arange(n_classes)


@lru_cache(maxsize=8)
def _incidence(n_classes: int) -> Array:
    """(pairs, classes): 1 for the first class of a pair and -1 for the second."""
    columns = np.column_stack(class_pairs(n_classes)).ravel()
    signs = np.tile([1.0, -1.0], len(columns) // 2)
    matrix = csr_array((signs, columns, np.arange(0, len(columns) + 1, 2)))
    return matrix.toarray() if n_classes <= 32 else matrix
