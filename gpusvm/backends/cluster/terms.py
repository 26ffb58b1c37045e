"""Sending weighted rows to the workers, which add their kernel values to their own sums."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpusvm.backends.cluster.crew import Call
from gpusvm.backends.cluster.rows import ShardedRows
from gpusvm.core.arrays import Array, Precision, offsets_of, pieces
from gpusvm.core.data import Matrix
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel

ROWS_PER_TRIP = 4096


def loads(n_rows: int) -> list[slice]:
    """Stretches that each fit one trip."""
    return [slice(start, start + ROWS_PER_TRIP) for start in range(0, n_rows, ROWS_PER_TRIP)]


class Terms(NamedTuple):
    """Σ weight · K(·, row), to be added to the outputs of one slot on some workers."""

    slot: int
    workers: Array
    rows: Array
    weights: Array
    outputs: Array  # of each term
    n_outputs: int = 1

    def part(self, some: slice) -> "Terms":
        return self._replace(
            rows=self.rows[some], weights=self.weights[some], outputs=self.outputs[some]
        )


class Courier(NamedTuple):
    X: ShardedRows
    kernel: Kernel
    precision: Precision

    def post(self, terms: Terms, vectors: Matrix) -> None:
        """``vectors`` are the terms' rows."""
        kernel, n_outputs, each = self.kernel, terms.n_outputs, np.arange(len(terms.rows))
        expansion = Expansion(kernel, vectors, n_outputs, each, terms.outputs, terms.weights)
        if kernel.is_linear and n_outputs < len(each):
            summed, each = expansion.summed_vectors(), each[:n_outputs]
            expansion = Expansion(kernel, summed, n_outputs, each, each, np.ones(n_outputs))
        for worker in terms.workers.tolist():
            self.X.crew.post(Call(worker, terms.slot, "add", (expansion, self.precision)))

    def fetch_and_post(self, all_terms: Sequence[Terms]) -> None:
        """A trip fetches a bounded number of rows, and delivers those of the trip before.

        The linear kernel's terms can nearly cancel, so they are summed all at once.
        """
        parts = [each for each in all_terms if len(each.workers) and len(each.rows)]
        if not self.kernel.is_linear:
            parts = [each.part(some) for each in parts for some in loads(len(each.rows))]
        for trip in self.trips([each.rows for each in parts]):
            for index, vectors in trip:
                self.post(parts[index], vectors)

    def trips(self, lists: list[Array]) -> Iterator[list[tuple[int, Matrix]]]:
        """Fetch lists of rows, as many at a time as a trip holds. Each comes with its index."""
        for trip in pieces(np.array(list(map(len, lists)), int), ROWS_PER_TRIP):
            vectors = self.X[np.concatenate(lists[trip])]
            edges = offsets_of(list(map(len, lists[trip]))).tolist()
            yield list(enumerate((vectors[a:b] for a, b in pairwise(edges)), trip.start))
