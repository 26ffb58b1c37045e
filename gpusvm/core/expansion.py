"""A fitted model, in the form that prediction needs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array, Precision
from gpusvm.core.kernel import Kernel


class Runs(NamedTuple):
    """An expansion's terms, grouped by block of vectors and then by output."""

    block_starts: Array  # (blocks + 1,) int64: the runs of each block
    outputs: Array  # (runs,) int32
    term_starts: Array  # (runs + 1,) int64: the terms of each run
    slots: Array  # (terms,) int32: the vector's place within its block
    weights: Array  # (terms,)


@dataclass(frozen=True)
class Expansion:
    """Several functions over shared vectors: out[o](x) = Σ weight · K(x, vectors[v]).

    Only the nonzero terms (v, o, weight) are listed, since a support vector of a multiclass
    model takes part in few of the class pairs.
    """

    kernel: Kernel
    vectors: Array  # (vectors, features) float64
    n_outputs: int
    term_vectors: Array  # (terms,) integer, like term_outputs
    term_outputs: Array
    term_weights: Array  # (terms,) float64

    def runs(self, block_size: int, precision: Precision) -> Runs:
        blocks, slots = np.divmod(self.term_vectors.astype(np.int64), block_size)
        keys = blocks * self.n_outputs + self.term_outputs
        order = np.argsort(keys, kind="stable")
        run_keys, term_starts = np.unique(keys[order], return_index=True)
        block_keys = np.arange(-(-len(self.vectors) // block_size) + 1) * self.n_outputs
        return Runs(
            np.searchsorted(run_keys, block_keys).astype(np.int64),
            (run_keys % self.n_outputs).astype(np.int32),
            np.append(term_starts, len(keys)).astype(np.int64),
            slots[order].astype(np.int32),
            self.term_weights[order].astype(precision),
        )
