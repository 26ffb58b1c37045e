"""A workspace for a worker's part of a problem, whose f also follows other workers' rows."""

from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.cpu.loops.points import Points
from gpusvm.backends.cpu.neighbours import near_visitors
from gpusvm.backends.cpu.rows import PreparedRows
from gpusvm.backends.cpu.scratch import Scratch
from gpusvm.backends.cpu.store import StoredValues
from gpusvm.backends.cpu.sweeps import Sweeper
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.backends.cpu.workspace import CpuWorkspace
from gpusvm.core.arrays import Array, distinct
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import Kernel
from gpusvm.core.problem import State


class CpuShard(CpuWorkspace):
    """The CPU's implementation of protocol.ShardWorkspace."""

    def __init__(
        self,
        scratch: Scratch,
        state: State,
        sweeper: Sweeper | None,
        prepared: PreparedRows,
        kernel: Kernel,
    ) -> None:
        super().__init__(scratch, state, 0, sweeper)
        self._prepared, self._kernel = prepared, kernel

    def working_set(self) -> Array:
        return self.members.copy()

    def read(self, variables: Array) -> tuple[Array, Array]:
        return self._variables.beta[variables], self._variables.f[variables]

    def move(self, variables: Array, beta: Array, steps: int) -> None:
        self._variables.beta[variables] = beta
        self._steps[0] += steps

    def add(self, vectors: Matrix, keys: Array | None, weights: Array, targets: slice) -> None:
        rows, back = distinct(self._variables.rows[self.order[targets]])
        own, visitors = self._prepared.facing(vectors, self._values.dtype.type)
        direct, each = KernelValues(self._kernel, own), np.arange(len(weights), dtype=np.int32)
        if self._sweeper:
            in_float32 = self._prepared.facing(vectors, np.float32)
            near = near_visitors(direct, self._sweeper.neighbourhoods, visitors, *in_float32)
            change = near.multiply(rows, each, weights)
        elif isinstance(stored := self._values, StoredValues) and keys is not None:
            keys = keys + stored.store.first_visitor
            through = stored._replace(direct=_VisitorValues(direct, visitors, keys))
            change = through.multiply(rows, keys, weights)
        else:
            change = direct.multiply(rows, each, weights, visitors)
        self._variables.f[self.order[targets]] += change[back]


class _VisitorValues(NamedTuple):
    """Kernel values whose columns are visitors, known by their keys, which ascend."""

    own: KernelValues
    visitors: Points
    keys: Array

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)

    def store(self, rows: Array, columns: Array, out: Array, at: Array) -> None:
        self.own.store(rows, self._places(columns), out, at, self.visitors)

    def multiply(self, rows: Array, columns: Array, weights: Array) -> Array:
        return self.own.multiply(rows, self._places(columns), weights, self.visitors)

    def _places(self, columns: Array) -> Array:
        return np.searchsorted(self.keys, columns).astype(np.int32)
