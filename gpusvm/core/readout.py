"""From the decision values of class pairs to what a caller asked for.

Pairs come in LIBSVM's order, (0, 1), (0, 2), ..., (1, 2), ..., and a positive value favours the
first class of its pair. The NumPy formulas here are also the reference for the backends' own.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from gpusvm.core.arrays import Array
from gpusvm.core.library import NUMPY, Library

VALUES, WINNERS, SCORES, PROBABILITIES = range(4)
LEAST_PROBABILITY = 1e-7  # of one class of a pair


class Readout(NamedTuple):
    """Called on (rows, outputs) decision values, it gives one of these.

    VALUES          the same values
    WINNERS         (rows,): the class with most votes, the lowest in a tie
    SCORES          (rows, classes): the votes, plus the summed values squashed into (-1/3, 1/3)
    PROBABILITIES   (rows, classes), by the second coupling method of Wu, Lin and Weng (2004)
    """

    kind: int = VALUES
    n_classes: int = 0
    sigmoids: Array = np.empty((2, 0))  # Platt's A and B for each pair
    library: Library = NUMPY  # with any other, a GPU leaves its result on the device

    def __call__(self, values: Array) -> Array:
        if self.kind == WINNERS:
            return self._votes(values > 0).argmax(axis=1)
        if self.kind == SCORES:
            confidence = values @ _incidence(self.n_classes)
            return self._votes(values >= 0) + confidence / (3 * (np.abs(confidence) + 1))
        return self._probabilities(values) if self.kind == PROBABILITIES else values

    @property
    def over_many_pairs(self) -> bool:
        """Whether there is enough to do for a backend to take it on."""
        return self.kind != VALUES and self.n_classes > 2

    def _votes(self, first_wins: Array) -> Array:
        # Class c is second in c pairs, and has those votes unless the first class takes them.
        return first_wins @ _incidence(self.n_classes) + np.arange(self.n_classes)

    def _probabilities(self, values: Array) -> Array:
        """The p that best fits r[j, i] p[i] = r[i, j] p[j] over all pairs."""
        (A, B), n_classes = self.sigmoids, self.n_classes
        r = np.clip(expit(-(values * A + B)), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        if n_classes == 2:
            return np.column_stack([r, 1 - r])
        first, second = class_pairs(n_classes)
        beaten = np.zeros((len(values), n_classes, n_classes))  # [i, j]: that j beats i
        beaten[:, first, second], beaten[:, second, first] = 1 - r, r
        # Adding 1 everywhere makes the matrix regular, and leaves the minimiser on Σp = 1 as it is.
        system = 1 - beaten * beaten.transpose(0, 2, 1)
        np.einsum("rii->ri", system)[:] += np.square(beaten).sum(axis=2)
        ones = np.ones((len(values), n_classes, 1))
        p = np.maximum(np.linalg.solve(system, ones)[..., 0], 1e-300)
        return p / p.sum(axis=1, keepdims=True)


PLAIN = Readout()


class Reading(NamedTuple):
    """A readout of some rows."""

    result: Any  # a NumPy array, or one of the readout's library
    # (rows,): the square of the expansion's error bound, or 0 if it has none. It is NaN for a row
    # whose values are not finite.
    squared_errors: Array


def read_on_host(readout: Readout, values: Array, squared_errors: Array | None = None) -> Reading:
    if squared_errors is None:
        squared_errors = np.zeros(len(values))
    if np.count_nonzero(np.isfinite(values)) == values.size:  # sooner than all(), for one row
        return Reading(readout(values), squared_errors)
    finite = np.asarray(np.isfinite(values).all(axis=1))
    usable = values if readout.kind == VALUES else np.where(finite[:, None], values, 0.0)
    return Reading(readout(usable), np.where(finite, squared_errors, np.nan))


def joined(readings: list[Reading], library: Library = NUMPY) -> Reading:
    if len(readings) == 1:
        return readings[0]
    results, squared_errors = zip(*readings, strict=True)
    return Reading(library.joined(list(results)), np.concatenate(squared_errors))


@lru_cache(maxsize=8)
def class_pairs(n_classes: int) -> tuple[Array, Array]:
    first, second = np.triu_indices(n_classes, 1)
    return first, second


@lru_cache(maxsize=8)
def _incidence(n_classes: int) -> Array:
    """Return a (pairs, classes) matrix with 1 for the first class of a pair and -1 for
    the second.
    """
    columns = np.column_stack(class_pairs(n_classes)).ravel()
    signs = np.tile([1.0, -1.0], len(columns) // 2)
    matrix = csr_array((signs, columns, np.arange(0, len(columns) + 1, 2)))
    return matrix.toarray() if n_classes <= 32 else matrix
