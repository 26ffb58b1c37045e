"""The rows that one worker has: its own, and those that its peers have sent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpusvm.cluster.peers import Peers
from gpusvm.core.arrays import Array, offsets_of
from gpusvm.core.data import Matrix, stacked


class KnownRows:
    """Rows go by their numbers in the whole data set. None is sent to a worker twice."""

    def __init__(self, peers: Peers, X: Matrix, rows: Array, n_rows: int) -> None:
        """X holds ``rows``, which ascend, of ``n_rows`` in all."""
        self.peers, self.X, self.rows = peers, X, rows
        self.places = np.full(n_rows, -1, np.int32)  # within the parts, laid end to end
        self.places[rows] = np.arange(len(rows))
        self._parts = [X]
        self._sent = np.zeros((len(peers), len(rows)), np.bool_)
        self._sent[peers.rank] = True

    def __getitem__(self, rows: Array) -> Matrix:
        places, edges = self.places[rows], offsets_of([part.shape[0] for part in self._parts])
        homes = np.searchsorted(edges, places, side="right") - 1
        parts = [part[places[homes == k] - edges[k]] for k, part in enumerate(self._parts)]
        return stacked(parts)[np.argsort(np.argsort(homes, kind="stable"))]

    def share(self, rows: Array, message: Any = None) -> list[Any]:
        """Give all peers those of ``rows`` that are this worker's. Returns everyone's message."""
        return self.exchange([rows] * len(self.peers), message)

    def exchange(self, wanted: Sequence[Array], message: Any = None) -> list[Any]:
        """Give each worker the rows that it wants of this one's. Returns everyone's message."""
        outgoing = []
        for sent, rows in zip(self._sent, wanted, strict=True):
            places = self.places[rows]
            places = places[(places >= 0) & (places < len(sent))]
            sent[new := np.unique(places[~sent[places]])] = True
            outgoing.append((self.rows[new], self.X[new], message))
        incoming = self.peers.exchange(outgoing)
        for rows, vectors, _ in incoming:
            if len(rows):
                self._add(rows, vectors)
        return [message for _, _, message in incoming]

    def _add(self, rows: Array, vectors: Matrix) -> None:
        """Parts of like size are joined, so that there are few and no row is copied often."""
        parts = self._parts
        self.places[rows] = sum(part.shape[0] for part in parts) + np.arange(len(rows))
        parts.append(vectors)
        while len(parts) > 2 and 2 * parts[-1].shape[0] > parts[-2].shape[0]:
            parts[-2:] = [stacked(parts[-2:])]
