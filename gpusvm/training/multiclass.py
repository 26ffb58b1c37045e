"""The layout of one-against-one classification, and its vote.

Pairs come in LIBSVM's order, (0, 1), (0, 2), ..., (1, 2), ..., and a positive value favours the
first class of its pair.
"""

from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array

MOST_CLASSES = 4096  # eight million pairs


@lru_cache(maxsize=8)
def class_pairs(n_classes: int) -> tuple[Array, Array]:
    first, second = np.triu_indices(n_classes, 1)
    return first, second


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
