"""Sending weighted rows to the workers, which add their kernel values to their own sums."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpusvm.backends.cluster.crew import Call
from gpusvm.backends.cluster.rows import ShardedRows
from gpusvm.core.arrays import Array, Precision, pieces
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import LINEAR, Kernel

ROWS_PER_TRIP = 4096


class Terms(NamedTuple):
    """Σ weight · K(·, row), to be added to the outputs of one slot on some workers."""

    slot: int
    workers: Array
    rows: Array
    weights: Array
    outputs: Array  # of each term
    n_outputs: int = 1

    def part(self, start: int) -> "Terms":
        some = slice(start, start + ROWS_PER_TRIP)
        return self._replace(
            rows=self.rows[some], weights=self.weights[some], outputs=self.outputs[some]
        )


class Courier(NamedTuple):
    X: ShardedRows
    kernel: Kernel
    precision: Precision

    def post(self, terms: Terms, vectors: Matrix) -> None:
        """``vectors`` are the terms' rows."""
        count, n_outputs, precision = len(terms.rows), terms.n_outputs, self.precision
        expansion = Expansion(
            self.kernel, vectors, n_outputs, np.arange(count), terms.outputs, terms.weights
        )
        if self.kernel.kind == LINEAR and n_outputs < count:
            each, precision = np.arange(n_outputs), np.float64
            summed = expansion.summed_vectors()
            expansion = Expansion(self.kernel, summed, n_outputs, each, each, np.ones(n_outputs))
        for worker in terms.workers.tolist():
            self.X.crew.post(Call(worker, terms.slot, "add", (expansion, precision)))

    def fetch_and_post(self, all_terms: Sequence[Terms]) -> None:
        """A trip fetches a bounded number of rows, and delivers those of the trip before."""
        parts = [
            terms.part(start)
            for terms in all_terms
            if len(terms.workers)
            for start in range(0, len(terms.rows), ROWS_PER_TRIP)
        ]
        for trip in pieces(np.array([len(each.rows) for each in parts], int), ROWS_PER_TRIP):
            vectors, start = self.X[np.concatenate([each.rows for each in parts[trip]])], 0
            for terms in parts[trip]:
                self.post(terms, vectors[start : start + len(terms.rows)])
                start += len(terms.rows)
