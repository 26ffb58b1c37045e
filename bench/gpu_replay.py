"""Fits on the CPU backend with a GPU's settings, to count the work that a GPU would do."""

from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.cases import Data
from gpusvm import SVC
from gpusvm.backends.cpu import matrix, workspace
from gpusvm.backends.cpu.scratch import Scratch
from gpusvm.backends.cpu.selection import extremes
from gpusvm.backends.cpu.workspace import CpuWorkspace
from gpusvm.backends.cuda.tuning import BLOCK_REDUCTION
from gpusvm.backends.cuda.workspace import CudaWorkspace


@dataclass
class Replay:
    steps: int = 0
    support: int = 0
    rows: set[int] = field(default_factory=set)  # that a row cache with room for them computes


def replay(data: Data, params: dict[str, Any], working_set: int) -> Replay:
    """Of a binary classifier."""
    result = Replay()

    class AsOnGpu(CpuWorkspace):
        rounds_per_report = CudaWorkspace.rounds_per_report

        def solve(self) -> None:
            low, high = extremes(self._variables, self.members, 0)
            if high - low <= self._task.goal:  # a round that was queued in vain
                self._delta = np.zeros(len(self.members))
                return
            super().solve()
            result.rows.update(self._variables.rows[self.members[self._delta != 0]].tolist())

    with (
        patch.object(matrix, "CpuWorkspace", AsOnGpu),
        patch.object(workspace, "BLOCK_REDUCTION", BLOCK_REDUCTION),
        patch.object(Scratch, "_wanted_sizes", lambda *_: (working_set, working_set)),
    ):
        model: Any = SVC(device="cpu", **params).fit(*data)
    result.steps, result.support = int(model.n_iter_.sum()), len(model.support_)
    return result


def like_a9a() -> Data:
    """As many rows of 14 skewed categories in 123 columns, and about as many support vectors."""
    random, n_rows = np.random.default_rng(0), 32_561
    levels = [5, 8, 5, 16, 5, 7, 14, 6, 5, 2, 2, 2, 5, 41]
    X = np.hstack(
        [np.eye(k)[random.choice(k, n_rows, p=random.dirichlet(np.full(k, 0.5)))] for k in levels]
    )
    score = X @ random.normal(size=X.shape[1])
    score = 2.2 * score / score.std() + random.logistic(size=n_rows)
    return X, score > np.quantile(score, 0.76)


def like_ijcnn1() -> Data:
    """As many rows of one category and 12 numbers, a tenth of them in a curved, rare class."""
    random, n_rows = np.random.default_rng(0), 49_990
    numbers = random.normal(size=(n_rows, 6)) @ random.normal(size=(6, 12)) * 0.06
    numbers += 0.02 * random.normal(size=numbers.shape)
    score = np.sin(4.5 * numbers[:, :4]).sum(axis=1) + 0.12 * random.normal(size=n_rows)
    return np.c_[np.eye(10)[np.arange(n_rows) % 10], numbers], score > np.quantile(score, 0.9)
