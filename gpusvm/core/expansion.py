"""A fitted model, in the form that prediction needs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from gpusvm.core.arrays import Array, Precision
from gpusvm.core.data import Matrix, peak
from gpusvm.core.kernel import LINEAR, Kernel

_CANCELLATION = 1e7  # of Σ|weight| · x²; below it, rounding moves a value by less than 1e-8


class Runs(NamedTuple):
    """An expansion's terms, grouped by block of vectors and then by output."""

    block_starts: Array  # (blocks + 1,) int64: the runs of each block
    outputs: Array  # (runs,) int32
    term_starts: Array  # (runs + 1,) int64: the terms of each run
    slots: Array  # (terms,) int32: the vector's place within its block
    weights: Array  # (terms,)


@dataclass(frozen=True)
class Expansion:
    """Several functions over shared vectors: out[o](x) = Σ weight · K(x, vectors[v]) + b[o].

    Only the nonzero terms (v, o, weight) are listed, since a support vector of a multiclass
    model takes part in few of the class pairs.
    """

    kernel: Kernel
    vectors: Matrix  # (vectors, features), on the host
    n_outputs: int
    term_vectors: Array  # (terms,) integer, like term_outputs
    term_outputs: Array
    term_weights: Array  # (terms,) float64
    intercepts: Array | None = None  # (outputs,)
    # (vectors, 2). A row x then also gets the square of a bound on its rounding error:
    # Σ (K(x, v) · (error_factors[v, 0] + error_factors[v, 1] · x's norm from the origin))².
    error_factors: Array | None = None

    def offsets(self) -> Array:
        return np.zeros(self.n_outputs) if self.intercepts is None else self.intercepts

    def summed_vectors(self) -> Matrix:
        """Return (outputs, features): each output's Σ weight · vector.

        On unscaled data the terms nearly cancel. Then the leading bits, whose sums are exact, are
        taken apart from the rest.
        """
        places = (self.term_outputs, self.term_vectors)
        weights = csr_array((self.term_weights, places), (self.n_outputs, self.vectors.shape[0]))
        if np.abs(self.term_weights).sum() * peak(self.vectors) ** 2 < _CANCELLATION:
            return weights @ self.vectors
        (coarse, fine), (high, low) = _split(weights), _split(self.vectors)
        return coarse @ high + (coarse @ low + fine @ self.vectors)

    def renumbered(self, order: Array) -> "Expansion":
        """Return it with the terms and error factors for vectors in this order.

        ``vectors`` stays as it is, since a backend reorders them as it prepares them.
        """
        factors = None if self.error_factors is None else self.error_factors[order]
        places = np.argsort(order)[self.term_vectors]
        return replace(self, term_vectors=places, error_factors=factors)

    def runs(self, block_size: int, precision: Precision) -> Runs:
        blocks, slots = np.divmod(self.term_vectors.astype(np.int64), block_size)
        keys = blocks * self.n_outputs + self.term_outputs
        order = np.argsort(keys, kind="stable")
        run_keys, term_starts = np.unique(keys[order], return_index=True)
        block_keys = np.arange(-(-self.vectors.shape[0] // block_size) + 1) * self.n_outputs
        return Runs(
            np.searchsorted(run_keys, block_keys).astype(np.int64),
            (run_keys % self.n_outputs).astype(np.int32),
            np.append(term_starts, len(keys)).astype(np.int64),
            slots[order].astype(np.int32),
            self.term_weights[order].astype(precision),
        )


def _split(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """The part on a grid of 2¹⁸ steps up to its peak, and the rest."""
    high = matrix.copy()
    values, step = high.data if issparse(high) else high, 2.0 ** (np.frexp(peak(high))[1] - 18)
    values[:] = np.rint(values / step) * step
    return high, matrix - high


def linear_expansion(weights: Array, intercepts: Array | None = None) -> Expansion:
    """x · weights[o] + intercepts[o], for (outputs, features) weights."""
    each, vectors = np.arange(len(weights)), np.ascontiguousarray(weights, np.float64)
    ones = np.ones(len(weights))
    return Expansion(Kernel(LINEAR), vectors, len(weights), each, each, ones, intercepts)
